"""Takes back the memory that stored exceptions hold.

An exception keeps the variables of every call that it ended, and one that says "out of memory" has
ended calls with a lot of it. A prompt, a future, a task, a log record or a reference cycle may keep
that exception for good. So once it is no longer being handled, those variables are dropped: when
a request needs the room, and otherwise after a moment. At a prompt only need counts, as the user
may want a debugger.
"""

from __future__ import annotations

import _thread
import atexit
import gc
import os
import sys
import time
import weakref

from lowtide import _core
from lowtide._base.session import is_interactive, last_errors
from lowtide._control import pressure
from lowtide._control.garbage import collect_garbage
from lowtide._control.tracebacks import chain_of, clear, ended_frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

# Long enough for a framework to report the error with its variables.
_GRACE_SECONDS = 1.0
# An error gains frames for as long as handlers pass it on, so it is looked at again for this long.
_SWEEP_SECONDS = 60.0
_WAIT_AT_EXIT_SECONDS = 10.0

# The errors of refused requests that are still alive, and when each was raised.
_errors: dict[weakref.ref[BaseException], float] = {}
_callbacks: dict[str, pressure.PressureHandle] = {}
_sweeping = _thread.allocate_lock()  # Held while there is a thread for that. Nobody waits for it.
_may_free = _thread.allocate_lock()


def track(error: BaseException) -> None:
    _errors[weakref.ref(error, lambda dead: _errors.pop(dead, None))] = time.monotonic()
    clear_before_failing()
    if not is_interactive() and _sweeping.acquire(blocking=False):
        try:
            _thread.start_new_thread(_sweep, ())
        except RuntimeError:  # At exit, or out of threads.
            _sweeping.release()


def clear_before_failing() -> None:
    """Subscribes afresh, since a pool stops calling a callback that has lately freed nothing.

    That also puts it after the garbage collector, which costs the user nothing.
    """
    for device in pressure.devices_with_last_resort():
        fresh = pressure.PressureHandle(device, _make_room, last_resort=True)
        outdated, _callbacks[device] = _callbacks.get(device), fresh
        if outdated is not None:
            outdated.remove()


def _make_room(_size: int) -> None:
    """The prompt's last error is spared if the others give enough."""
    before = _live_bytes()
    at_prompt = chain_of(last_errors())
    spared = {error.__traceback__ for error in at_prompt}
    if _clear([error for error in _older_than(0) if error.__traceback__ not in spared]):
        collect_garbage()
    if (remaining := _live_bytes()) < before or not _clear(at_prompt):
        return  # It is called again if that was too little.
    collect_garbage()
    if (freed := remaining - _live_bytes()) > 0:
        print(
            f"lowtide: note: the last traceback held {_core.format_bytes(freed)}, which is needed "
            "now. A debugger will find no variables in it.",
            file=sys.stderr,
        )


def _sweep() -> None:
    """An idle program makes no request, and no garbage that would start Python's collector."""
    _core.trim_stack()
    while True:
        time.sleep(_GRACE_SECONDS)
        try:
            with _may_free:
                if _clear(_older_than(_GRACE_SECONDS)) and gc.isenabled():
                    collect_garbage()
        finally:
            _sweeping.release()
        recent = any(
            time.monotonic() - raised < _SWEEP_SECONDS for raised in _errors.copy().values()
        )
        if not (recent and _sweeping.acquire(blocking=False)):
            return


def _older_than(seconds: float) -> list[BaseException]:
    now = time.monotonic()
    errors = (weak() for weak, raised in _errors.copy().items() if now - raised >= seconds)
    return [error for error in errors if error is not None]


def _clear(errors: list[BaseException]) -> bool:
    """Spares those that a thread is handling or debugging. Returns whether it dropped anything."""
    if not errors or any(map(_is_in_debugger, sys._current_frames().values())):
        return False
    current = sys._current_exceptions().values()  # Before 3.12, tuples as from `sys.exc_info`.
    handled = chain_of(each[1] if isinstance(each, tuple) else each for each in current)
    return clear(ended_frames(chain_of(errors)) - ended_frames(handled))


def _is_in_debugger(frame: FrameType | None) -> bool:
    while frame is not None:
        if frame.f_code.co_name == "interaction" and frame.f_globals.get("__name__") == "pdb":
            return True
        frame = frame.f_back
    return False


def _live_bytes() -> int:
    return sum(pool.stats().allocated.current for pool in _core.shared_pools())


def _forget_thread() -> None:
    global _sweeping, _may_free
    _sweeping, _may_free = _thread.allocate_lock(), _thread.allocate_lock()


def _stop_sweeping() -> None:
    """PyTorch aborts if Python shuts down while another thread is freeing a tensor."""
    _may_free.acquire(timeout=_WAIT_AT_EXIT_SECONDS)


atexit.register(_stop_sweeping)
os.register_at_fork(after_in_child=_forget_thread)
