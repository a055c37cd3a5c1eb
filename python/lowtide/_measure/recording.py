"""Records this process's pools and stages in a trace file."""

from __future__ import annotations

import atexit
import os
import sys

from lowtide import _core
from lowtide._base.switch import is_disabled

_running: Recording | None = None


class Recording:
    """Runs until `stop()`, the end of a `with` block, or the end of the process."""

    __module__ = "lowtide"

    def __init__(self, path: str, family: str, call_sites: bool) -> None:
        self.path = path
        self._base_path = family
        self._call_sites = call_sites

    def stop(self) -> None:
        """Completes the file. Stopping again changes nothing."""
        if _running is self:
            _stop()

    def __repr__(self) -> str:
        return f"<recording to {self.path!r}{'' if _running is self else ', stopped'}>"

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


def start(path: str, base_path: str, call_sites: bool) -> Recording:
    """A child's file is named `base_path` with its process id before the suffix."""
    global _running
    recording = Recording(path, base_path, call_sites)
    if not is_disabled():
        _core.start_recording(os.fsencode(path), call_sites)
        _running = recording
    return recording


def start_as_child(path: str, base_path: str, call_sites: bool) -> None:
    """Only warns on failure, because a child that cannot record must still run."""
    try:
        start(path, base_path, call_sites)
    except _core.TraceError as error:
        import warnings

        warnings.warn(f"lowtide: {error}", RuntimeWarning, stacklevel=1)


def child_path(base_path: str) -> str:
    """Empty for a special file, such as /dev/null or a pipe."""
    return os.fsdecode(_core.child_trace_path(os.fsencode(base_path)))


def running() -> Recording | None:
    return _running


def _stop() -> None:
    global _running
    _running = None
    _core.stop_recording()


def _after_fork() -> None:
    if inherited := _running:
        _stop()
        if path := child_path(inherited._base_path):
            start_as_child(path, inherited._base_path, inherited._call_sites)
        # A child of multiprocessing, such as a loader's worker, runs only that module's handlers.
        if _running and (util := sys.modules.get("multiprocessing.util")):
            util.register_after_fork(
                _running, lambda own: util.Finalize(None, own.stop, exitpriority=-sys.maxsize)
            )


atexit.register(_stop)
os.register_at_fork(after_in_child=_after_fork)
