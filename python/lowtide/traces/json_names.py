"""Escapes the names that PyTorch's profiler has written with raw quotes or backslashes."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator

_KEY = '"name"'
_LONGEST = 1 << 14
_VALID = r'[^"\\]*(?:\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})[^"\\]*)*"\s*(?:,\s*"[^"]*"\s*:|,?\s*})'
# Such a name ends where the profiler's next key begins.
_RAW_NAME = re.compile(
    rf'({_KEY}\s*:\s*)"(?!{_VALID})((?:(?!{_KEY}\s*:).){{0,{_LONGEST}}}?)"'
    r'(?=\s*,\s*"(?:pid|tid|ph|cat|ts|dur|args)"\s*:)',
    re.DOTALL,
)


def escaped(text: Iterable[str]) -> Iterator[str]:
    rest = ""
    for chunk in text:
        rest += chunk
        # The last name may go on in the next chunk, and its key may too.
        cut = rest.rfind(_KEY, -_LONGEST)
        cut = cut if cut >= 0 else max(len(rest) - len(_KEY), 0)
        yield _RAW_NAME.sub(_escape, rest[:cut])
        rest = rest[cut:]
    yield _RAW_NAME.sub(_escape, rest)


def _escape(match: re.Match[str]) -> str:
    return match[1] + json.dumps(match[2])
