"""Gives each process of a job its trace file.

The name that the user gave goes to the main process or, under a command, to the first Python that
imports a framework. Every other process adds its id to that name.
"""

from __future__ import annotations

import os

from lowtide._measure import recording

_PATH = "_LOWTIDE_TRACE"
_CALL_SITES = "_LOWTIDE_CALL_SITES"


def request(path: str | None, call_sites: bool) -> None:
    """Checks that `path` is writable, removes it, and passes it to the job. Raises TraceError."""
    if path is None:
        return
    if not recording.is_special_file(path):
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
    if recording.is_special_file(path) or _claim(path):
        recording.start(path, path, call_sites)
    else:
        recording.start_as_child(path, call_sites)


def _claim(path: str) -> bool:
    try:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o666))
    except OSError:
        return False
    return True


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
