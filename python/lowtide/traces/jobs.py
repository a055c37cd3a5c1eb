"""Finds the files of a job's ranks and children from the name that its trace was given."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from lowtide import _core

_RANK = re.compile(r"(?<![a-z])rank[-_]?([0-9]{1,9})", re.IGNORECASE)
_PID = re.compile(r"(?:.*\.rank[0-9]+)\.([0-9]{1,9})(?:\.[^.]*)?")


class TraceFile(NamedTuple):
    path: str
    rank: int | None = None
    pid: int | None = None  # Only a child's name has it.


def named(path: str) -> TraceFile:
    """Any tool's file has a rank if its name says so."""
    name = os.path.basename(path)
    ranks, pid = _RANK.findall(name), _PID.fullmatch(name)
    return TraceFile(path, int(ranks[-1]) if ranks else None, int(pid[1]) if pid else None)


def beside(path: str) -> list[TraceFile]:
    """The files of the other processes of the job that recorded to `path`, which need not exist."""
    if os.path.exists(path) and not _is_recording(path):
        return []
    stem, suffix = os.path.splitext(os.path.basename(path))
    files = []
    for other in map(os.fsdecode, _core.other_trace_paths(os.fsencode(path))):
        added = os.path.basename(other).removeprefix(stem).removesuffix(suffix)
        last = added.rpartition(".")[2]
        files.append(named(other)._replace(pid=int(last) if last.isdecimal() else None))
    return sorted(files, key=by_rank)


def by_rank(file: TraceFile) -> tuple[int, int]:
    return -1 if file.rank is None else file.rank, file.pid or 0


def _is_recording(path: str) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):  # A pipe can be read only once.
        return False
    with open(path, "rb") as file:
        return file.read(len(_core.Trace.magic)) == _core.Trace.magic
