"""Tells the job's summary about a device that has no pool to do it."""

from __future__ import annotations

from lowtide import _core, accelerators
from lowtide.accelerators import mps
from lowtide.accelerators.device import warn_once
from lowtide.accelerators.table import ALLOCATED, PEAK, PEAK_RESERVED, RESERVED


def report_observed_devices() -> None:
    """Puts the peaks of MPS on the board, or its current figures if it counts no peaks."""
    for device in accelerators.in_use():
        if device.kind != mps.NAME:
            continue
        try:
            stats = device.lifetime_stats()
        except Exception as error:
            warn_once(device.name, error)
            continue
        figures = _core.PoolFigures()
        figures.device, figures.exact = device.name, device.exact
        figures.peak_allocated = stats[PEAK if device.exact else ALLOCATED]
        figures.peak_reserved = stats[PEAK_RESERVED if device.exact else RESERVED]
        _core.report_observed_device(figures)
