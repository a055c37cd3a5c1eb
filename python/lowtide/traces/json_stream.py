"""Streams the items of a JSON file of any size, in bounded memory.

ijson parses them. It accepts only standard JSON and has no limits, so each chunk of text is first
checked against the limits, and rid of the departures from the standard that profilers write.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from itertools import accumulate
from types import SimpleNamespace

from lowtide._core import TraceError
from lowtide.traces import json_names
from lowtide.traces.source import MAX_NESTING

MAX_VALUE = 8 << 20
MAX_DIGITS = 4300  # Python refuses to convert a longer integer, and that crashes ijson.

# A control character or a path's backslash, which the profiler leaves raw, or escaped surrogates.
_BAD_IN_STRINGS = re.compile(
    rb"[\x00-\x1f]|\\u(?i:d[89a-f][0-9a-f]{2})(?:\\u(?i:d[c-f][0-9a-f]{2}))?"
    rb"|\\(?![/bfnrt]|u[0-9a-fA-F]{4})"
)
_TRAILING_COMMA = re.compile(rb",(?=\s*[]}])")
_NOT_A_NUMBER = re.compile(rb"NaN|-?Infinity")
# A chunk that ends in these may have been cut inside a number, or after a trailing comma.
_UNFINISHED = b", \t\r\n0123456789.eE+-NaInfity"
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_DEPTH_CHANGE = dict(zip(b"[{]}", (1, 1, -1, -1), strict=True))


def items(text: Iterable[str], key: str | None, also: str) -> Iterator[object]:
    """The items of the arrays under `key` and `also`. With no `key`, the file is one array."""
    import ijson

    parts = _split_at_quotes(json_names.escaped(text))
    chunks = map(_standardised, _within_limits(parts, 2 if key else 1))
    # ijson follows one key in a pass, so the other is renamed to match.
    other, renamed = re.compile(rf'"{also}"(?=\s*:)'.encode()), f'"{key}"'.encode()
    content = (other.sub(renamed, chunk) for chunk in chunks if chunk)
    file = SimpleNamespace(read=lambda size: next(content, b"") if size else b"")
    try:
        yield from ijson.items(file, f"{key}.item" if key else "item")
    except (ijson.JSONError, ArithmeticError) as error:
        cause = " ".join(str(error).partition("(right here)")[0].split())[:200]
        if "premature EOF" in cause:
            raise TraceError("it is truncated: the JSON ends early") from None
        raise TraceError(
            f"the JSON is damaged: {cause!a}. Some releases of PyTorch's profiler leave a quote "
            "unescaped in an event's name or arguments"
        ) from None


def _split_at_quotes(text: Iterable[str]) -> Iterator[list[bytes]]:
    """Splits each chunk so that its odd parts are the strings, and its even parts all the rest.

    A string or number that a chunk leaves unfinished is carried over to the next.
    """
    rest = b""
    for chunk in text:
        data = (rest + chunk.encode()).replace(b"\\\\", rb"\u005c").replace(b'\\"', rb"\u0022")
        parts = data.split(b'"')
        if len(parts) > 2 and len(parts) % 2 and not parts[-1].strip():
            parts[-2:] = [b'"'.join(parts[-2:])]  # A key stays with its colon.
        if len(parts) % 2 == 0:
            rest = b'"' + parts.pop()
        else:
            finished = parts[-1].rstrip(_UNFINISHED)
            parts[-1], rest = finished, parts[-1][len(finished) :]
        _check_size(len(rest))
        yield parts
    yield rest.split(b'"')


def _within_limits(chunks: Iterable[list[bytes]], item_depth: int) -> Iterator[list[bytes]]:
    depth = item_size = 0
    for parts in chunks:
        structure = b'"'.join(parts[::2])
        brackets = structure.translate(None, delete=_NOT_BRACKETS)
        depths = [*accumulate(map(_DEPTH_CHANGE.__getitem__, brackets), initial=depth)]
        depth = depths[-1]
        if max(depths) > item_depth + MAX_NESTING:
            raise TraceError(f"it is nested more than {MAX_NESTING} deep, the limit")
        item_size = item_size + sum(map(len, parts)) if min(depths) > item_depth else 0
        _check_size(item_size)
        if b"0" * (MAX_DIGITS + 1) in structure.translate(_DIGITS_AS_ZEROS):
            raise TraceError(f"the JSON has a number of more than {MAX_DIGITS:,} digits")
        yield parts


def _check_size(size: int) -> None:
    if size > MAX_VALUE:
        raise TraceError(f"one JSON value is longer than {MAX_VALUE >> 20} MiB, the limit")


def _standardised(parts: list[bytes]) -> bytes:
    structure, strings = b'"'.join(parts[::2]), b'"'.join(parts[1::2])
    tokens = structure.translate(None, delete=b" \t\r\n")
    if any(sign in tokens for sign in (b",]", b",}", b"N", b"I")):
        parts[::2] = _NOT_A_NUMBER.sub(b"null", _TRAILING_COMMA.sub(b"", structure)).split(b'"')
    if _BAD_IN_STRINGS.search(strings):
        parts[1::2] = _BAD_IN_STRINGS.sub(_escape, strings).split(b'"')
    return b'"'.join(parts)


def _escape(match: re.Match[bytes]) -> bytes:
    """Escapes a raw character, and turns half of a surrogate pair into a question mark."""
    if match[0] == b"\\":
        return rb"\u005c"
    text = json.loads(f'"{match[0].decode()}"', strict=False)
    return json.dumps(text.encode(errors="replace").decode())[1:-1].encode()
