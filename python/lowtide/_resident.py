"""The host as an observed device: until lowtide is installed, its one counter is the RSS."""

from __future__ import annotations

import sys

from lowtide import _core
from lowtide.accelerators.table import ALLOCATED, PEAK

_since_reset: _core.StageTimer | None = None


def stats() -> dict[str, int]:
    """After `reset_peak` the peak is a lower bound, until the process sets a new record."""
    rss = _core.sample_rss()
    if rss == 0:
        return {}
    peak = _record() if _since_reset is None else _since_reset.read(False).rss.peak
    return {ALLOCATED: rss, PEAK: max(rss, peak)}


def reset_peak() -> None:
    global _since_reset
    _since_reset = _core.StageTimer()


def _record() -> int:
    """Unlike getrusage's, this mark owes nothing to the program that started the process."""
    if sys.platform == "darwin":
        return _core.resident_record()
    with open("/proc/self/status", "rb") as status:
        return next((int(line.split()[1]) * 1024 for line in status if b"VmHWM:" in line), 0)
