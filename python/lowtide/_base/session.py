"""The prompt or notebook, if any, at which a person is typing. It never imports IPython."""

from __future__ import annotations

import sys
from types import TracebackType


def ipython_shell() -> object | None:
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython() if get_ipython else None


def last_errors() -> list[BaseException]:
    """What a prompt keeps for its debugger."""
    # IPython's printer keeps a traceback of its own, which outlasts a later syntax error.
    printed = getattr(getattr(ipython_shell(), "InteractiveTB", None), "tb", None)
    kept = [getattr(sys, name, None) for name in ("last_exc", "last_value")]
    if isinstance(printed, TracebackType):
        kept.append(BaseException().with_traceback(printed))
    return [error for error in kept if isinstance(error, BaseException)]


def is_interactive() -> bool:
    """Python's prompt and IPython both set `sys.ps1`. With `python -i`, the prompt is to come."""
    return hasattr(sys, "ps1") or bool(sys.flags.inspect)
