"""Gives each process of a job its trace file.

The name that the user gave goes to the main process or, under a command, to the first process
that uses the pool. Every other process adds its id to that name.
"""

from __future__ import annotations

import os

from lowtide import _core
from lowtide._measure import recording

_PATH = _core.TRACE_VARIABLE
_CALL_SITES = "_LOWTIDE_CALL_SITES"


def request(path: str | None, call_sites: bool) -> None:
    """Checks that `path` is writable, removes it, and passes it to the job. Raises TraceError."""
    if path is None:
        return
    if recording.child_path(path):  # Opening a pipe twice would end its reader.
        recording.record(path, call_sites=call_sites).stop()
    if os.path.isfile(path):
        os.unlink(path := os.path.realpath(path))
    os.environ[_PATH] = os.path.abspath(path)
    os.environ[_CALL_SITES] = "1" if call_sites else ""


def join() -> None:
    """Starts this process's recording, if the job has asked for one."""
    if (path := os.environ.get(_PATH)) is None or recording.running():
        return
    call_sites = bool(os.environ.get(_CALL_SITES))
    own = os.fsdecode(_core.claim_trace_path(os.fsencode(path)))
    (recording.start if own == path else recording.start_as_child)(own, path, call_sites)


def next_steps(fullest_child: int | None) -> list[str]:
    """The summary's last lines. They name the fullest process's trace, or else the first one's."""
    if (path := os.environ.get(_PATH)) is None:
        return []
    import shlex

    stem, suffix = os.path.splitext(path)
    for candidate in (f"{stem}.{fullest_child}{suffix}", path):
        if os.path.isfile(candidate):
            return [f"to see the trace: lowtide report {shlex.quote(candidate)}"]
    return []
