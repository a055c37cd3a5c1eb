"""Follows up a refused request, as its framework makes the exception for it.

That happens in Python, with no pool's lock held, and so is safe whichever thread allocated.
"""

from __future__ import annotations

import _thread
import sys

from lowtide import _core
from lowtide._control import stored_errors
from lowtide._control.held_tensors import bytes_held_by
from lowtide._control.tracebacks import chain_of, ended_frames

_VERDICT = " is out of memory. "
# An exception that holds less of the live memory than this is not why the request failed.
_LEAST_SHARE = 0.1

_this_thread = _thread._local()


def on_error(error: BaseException, message: str) -> str | None:
    """Returns the message in full, or None if it is not that of a request just refused."""
    head, verdict, details = message.partition(_VERDICT)
    device = head.rpartition("lowtide: ")[2]
    pool = next((pool for pool in _core.shared_pools() if pool.device == device), None)
    if pool is None or not _has_refused_anew(pool):
        return None
    try:
        stored_errors.track(error)
        return head + verdict + _blame_handled_exception(pool) + details
    except Exception:  # Memory is short, and nothing may take the place of the error.
        return message


def _has_refused_anew(pool: _core.Pool) -> bool:
    """Errors are also copied, unpickled, and made from the text of others."""
    seen, failures = vars(_this_thread), pool.stats().failures
    before, seen[pool.device] = seen.get(pool.device, 0), failures
    return bool(failures != before)


def _blame_handled_exception(pool: _core.Pool) -> str:
    if (handled := sys.exc_info()[1]) is None:
        return ""
    held = bytes_held_by(ended_frames(chain_of([handled])), pool.device)
    live = pool.stats().allocated.current
    if min(held, live) <= _LEAST_SHARE * live:
        return ""
    return (
        f"The exception being handled holds {_core.format_bytes(min(held, live))} of tensors, "
        "through its traceback: retry after the `except` block, not inside it. "
    )
