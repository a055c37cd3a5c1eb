"""Gives each process of a job its trace file.

The name that the user gave goes to the main process or, under a command, to the first process
that uses the pool. A rank adds its number to that name, and every other process its id.
"""

from __future__ import annotations

import atexit
import os

from lowtide import _core
from lowtide._measure import recording

_PATH = _core.TRACE_VARIABLE
_CALL_SITES = "_LOWTIDE_CALL_SITES"
# Imports alone make a few small tensors and arrays.
_LAUNCHERS_MOST = 1 << 20


def request(path: str | None, call_sites: bool) -> None:
    """Checks that `path` is writable, removes it, and passes it to the job. Raises TraceError."""
    if path is None:
        return
    os.environ[_PATH] = os.path.realpath(path) if os.path.islink(path) else os.path.abspath(path)
    base = os.environ[_PATH]
    # Opening a pipe twice would end its reader.
    if first := os.fsdecode(_core.prepare_trace_paths(os.fsencode(base))):
        recording.record(first, call_sites=call_sites).stop()
        if os.path.isfile(first):
            os.unlink(first)
    os.environ[_CALL_SITES] = "1" if call_sites else ""


def join() -> None:
    """Starts this process's recording, if the job has asked for one."""
    if (path := os.environ.get(_PATH)) is None or recording.running():
        return
    call_sites = bool(os.environ.get(_CALL_SITES))
    own = os.fsdecode(_core.claim_trace_path(os.fsencode(path)))
    (recording.start if own == path else recording.start_as_child)(own, path, call_sites)
    if own == path:
        atexit.register(_remove_if_launcher, path, os.getpid())


def _has_ranks(path: str) -> bool:
    prefix = os.fsencode(f"{os.path.splitext(path)[0]}.rank")
    return any(each.startswith(prefix) for each in _core.other_trace_paths(os.fsencode(path)))


def _remove_if_launcher(path: str, owner: int) -> None:
    """Under the job's name, the trace of a process that only started ranks would mislead."""
    running = recording.running()
    if os.getpid() != owner or not running or running.path != path or not _has_ranks(path):
        return
    running.stop()
    try:
        if os.path.getsize(path) < _LAUNCHERS_MOST:
            devices = _core.Trace.open(os.fsencode(path)).devices
            if all(each.peak_live < _LAUNCHERS_MOST for each in devices):
                os.unlink(path)
    except (OSError, _core.TraceError):
        pass  # The job has moved or removed it.


def next_steps(fullest_child: int | None) -> list[str]:
    """The summary's last lines. They name a job of ranks, or else its fullest process's trace."""
    if (path := os.environ.get(_PATH)) is None:
        return []
    import shlex

    if _has_ranks(path):
        return [f"to see the trace of each rank: lowtide report {shlex.quote(path)}"]
    stem, suffix = os.path.splitext(path)
    for candidate in (f"{stem}.{fullest_child}{suffix}", path):
        if os.path.isfile(candidate):
            return [f"to see the trace: lowtide report {shlex.quote(candidate)}"]
    return []
