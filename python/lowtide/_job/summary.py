"""The summary that is printed when a job ends."""

from __future__ import annotations

import os
import sys

from lowtide import accelerators
from lowtide._core import format_bytes
from lowtide._job import tracing
from lowtide._job.journal import Figures, Journal
from lowtide._stages.stage import has_stages, stages
from lowtide.accelerators import host, mps
from lowtide.accelerators.device import warn_once
from lowtide.accelerators.table import ALLOCATED, PEAK, PEAK_RESERVED, RESERVED


def own_figures() -> Figures:
    """The peaks of each managed device and of MPS, or the current figures if it counts no peaks."""
    pool = host.device().all_stats()
    figures = {"pid": os.getpid(), "hits": pool["num_hits"], "misses": pool["num_misses"]}
    for device in accelerators.all_in_use():
        if not device.managed and device.kind != mps.NAME:
            continue
        try:
            stats = device.lifetime_stats()
        except Exception as error:
            warn_once(device.name, error)
            continue
        figures |= {
            f"{device.name}_exact": int(device.exact),
            f"{device.name}_allocated": stats[PEAK if device.exact else ALLOCATED],
            f"{device.name}_reserved": stats[PEAK_RESERVED if device.exact else RESERVED],
        }
    return figures


def _all_reserved(figures: Figures) -> int:
    return sum(size for key, size in figures.items() if key.endswith("_reserved"))


def print_summary(main: Figures | None, journal: Journal) -> None:
    """`main` is None unless this process is the job's main one, and was managed."""
    try:
        started, ended = journal.collect()
        lines = _lines(main, started, ended)
        if has_stages():
            lines += str(stages()).splitlines()
        fullest = max([*ended, main or {}], key=_all_reserved)
        lines += tracing.next_steps(fullest.get("pid"))
        text = "".join(f"lowtide: {line}\n" for line in lines)
        # The job may have replaced sys.stderr.
        if sys.__stderr__ is not None:
            sys.__stderr__.write(text)
            sys.__stderr__.flush()
    except (OSError, ValueError):
        pass  # The job closed its stderr, which must not change its exit status.


def _lines(main: Figures | None, started: int, ended: list[Figures]) -> list[str]:
    lines = []
    if main is not None:
        lines.append(f"main process: {_describe(main)}")
    if ended:
        fullest = max(ended, key=_all_reserved)
        which = "child process" if len(ended) == 1 else f"fullest of {_children(len(ended))}"
        lines.append(f"{which}: {_describe(fullest)}")
    if started > len(ended):
        lines.append(
            f"no figures from {_children(started - len(ended))} (forked, killed or still running)"
        )
    return lines or ["nothing to report: no process was seen to run PyTorch on lowtide"]


def _describe(figures: Figures) -> str:
    names = [key.removesuffix("_reserved") for key in figures if key.endswith("_reserved")]
    parts = [
        f"{name} {'peak' if figures[f'{name}_exact'] else 'at exit'} "
        f"{format_bytes(figures[f'{name}_allocated'])} allocated, "
        f"{format_bytes(figures[f'{name}_reserved'])} reserved"
        for name in names
    ]
    requests = figures["hits"] + figures["misses"]
    parts.insert(1, f"{figures['hits']:,} of {requests:,} allocations from the cache")
    return "; ".join(parts)


def _children(count: int) -> str:
    return "1 child process" if count == 1 else f"{count:,} child processes"
