"""Chooses and reads the files that one report covers."""

from __future__ import annotations

import os

from lowtide._core import TraceError
from lowtide.report.process import Process
from lowtide.traces import jobs, load

_MAX_NAMES = 5


def read_processes(paths: list[str]) -> tuple[list[Process], list[str]]:
    """The processes in order of rank, and a note on each thing that was left out."""
    asked_for = {os.path.realpath(path) for path in paths}
    found: dict[str, Process] = {}
    notes: list[str] = []
    for path in paths:
        if os.path.realpath(path) in found:
            continue
        others = [each for each in jobs.beside(path) if os.path.realpath(each.path) not in found]
        job = [_read(jobs.named(path))] if os.path.exists(path) or not others else []
        for file in others:
            try:
                job.append(_read(file))
            except TraceError as error:
                if os.path.realpath(file.path) in asked_for or (not job and file is others[-1]):
                    raise
                notes.append(f"Left out {error}.")
        earlier = [each for each in _from_earlier_runs(job) if _key(each) not in asked_for]
        notes += _left_out(earlier, "older than this run")
        found |= {_key(each): each for each in job if each not in earlier}
    processes = sorted(found.values(), key=lambda each: jobs.by_rank(each.file))
    # A launcher's or a helper's, beside those of the processes that did the work.
    empty = [each for each in processes if each.is_empty]
    if len(empty) == len(processes):
        return processes, notes
    return [each for each in processes if not each.is_empty], notes + _left_out(empty, "no blocks")


def _read(file: jobs.TraceFile) -> Process:
    return Process(load(file.path), file)


def _key(process: Process) -> str:
    return os.path.realpath(process.file.path)


def _from_earlier_runs(job: list[Process]) -> list[Process]:
    """A job replaces the files of its main process and ranks, but not those named by an id."""
    if len(job) == 1:
        return []
    ends = {each: os.path.getmtime(each.file.path) for each in job}
    starts = [ends[each] - each.analysis["end"] / 1e6 for each in job if each.file.pid is None]
    start = min(starts, default=0)
    return [each for each in job if ends[each] < start]


def _left_out(processes: list[Process], reason: str) -> list[str]:
    names = [os.path.basename(each.file.path) for each in processes]
    more = f" and {len(names) - _MAX_NAMES} more" if len(names) > _MAX_NAMES else ""
    return [f"Left out {', '.join(names[:_MAX_NAMES])}{more}: {reason}."] if names else []
