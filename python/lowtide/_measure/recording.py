"""Records this process's pools and stages in a trace file."""

from __future__ import annotations

import atexit
import os

from lowtide import _core
from lowtide._base.switch import is_disabled

_running: Recording | None = None


class Recording:
    """Runs until `stop()`, the end of a `with` block, or the end of the process."""

    __module__ = "lowtide"

    def __init__(self, path: str, family: str, call_sites: bool) -> None:
        self.path = path
        self._family = family
        self._call_sites = call_sites

    def stop(self) -> None:
        """Completes the file. Stopping again changes nothing."""
        if _running is self:
            _stop()

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def record(path: str | os.PathLike[str], *, call_sites: bool = False) -> Recording:
    """Starts a trace of every managed device, with the Python stack of each block on request.

    A forked child goes on in a file of its own, with its process id before the suffix. Raises
    `TraceError` if the file cannot be made, or exists and is not a trace.
    """
    if _running is not None:
        raise RuntimeError(
            f"this process is recording to {_running.path} already. Stop that first."
        )
    path = os.path.abspath(path)
    return start(path, path, call_sites)


def start(path: str, family: str, call_sites: bool) -> Recording:
    """`family` is the path that the files of children are named after."""
    global _running
    recording = Recording(path, family, call_sites)
    if not is_disabled():
        _core.start_recording(os.fsencode(path), call_sites)
        _running = recording
    return recording


def start_as_child(family: str, call_sites: bool) -> None:
    """A child that cannot record must run all the same."""
    if is_device(family):
        return
    stem, suffix = os.path.splitext(family)
    try:
        start(f"{stem}.{os.getpid()}{suffix}", family, call_sites)
    except _core.TraceError as error:
        import warnings

        warnings.warn(f"lowtide: {error}", RuntimeWarning, stacklevel=1)


def is_device(path: str) -> bool:
    """Such as /dev/null, which can have no files beside it."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def running() -> Recording | None:
    return _running


def _stop() -> None:
    global _running
    _running = None
    _core.stop_recording()


def _after_fork() -> None:
    if inherited := _running:
        _stop()
        start_as_child(inherited._family, inherited._call_sites)


atexit.register(_stop)
os.register_at_fork(after_in_child=_after_fork)
