"""What the trace of one process shows, as plain data. Every form of a report presents this."""

from __future__ import annotations

from typing import Any

from lowtide._core import Trace, TraceDevice, analyse, format_bytes
from lowtide.accelerators.table import HOST
from lowtide.report.sites import site_rows
from lowtide.traces.jobs import TraceFile

# For all devices together.
_MAX_ROWS = 40
_FIGURES = {
    "peak_live": "Peak live",
    "peak_reserved": "Peak reserved",
    "mapped_files": "Mapped files, outside the pool",
    "other_memory": "Other memory outside it",
    "limit": "Limit",
    "capacity": "Capacity",
    "spilled": "Spilled",
}
_COUNTS = {"allocations": "Allocations", "pressure_events": "Under pressure", "refused": "Refused"}
SITE_TABLES = {"grown": "Grew and stayed", "at_peak": "Live at the peak"}

Device = dict[str, Any]


class Process:
    def __init__(self, trace: Trace, file: TraceFile) -> None:
        self.trace = trace
        self.file = file
        self.analysis = analyse(trace)
        pairs = zip(trace.devices, self.analysis["devices"], strict=True)
        self.devices = [self._device(*pair) for pair in pairs]

    @property
    def label(self) -> str:
        path, rank, pid = self.file
        numbers = {"rank": rank, "process": pid}
        return ", ".join(f"{k} {n}" for k, n in numbers.items() if n is not None) or path

    @property
    def origin(self) -> str:
        source = self.trace.source
        return f"From a {'lowtide trace' if source == 'lowtide' else source}."

    @property
    def is_empty(self) -> bool:
        return not any(each["peak_live"] or each["refused"] for each in self.devices)

    def to_dict(self) -> dict[str, Any]:
        path, rank, pid = self.file
        return {
            "file": path or None,
            "rank": rank,
            "pid": pid,
            "source": self.trace.source,
            "complete": self.trace.complete,
            "assumptions": self.trace.assumptions,
            "devices": self.devices,
        }

    def _device(self, device: TraceDevice, found: dict[str, Any]) -> Device:
        outside = self.trace.outside_pool if device.name == HOST else None
        rows = max(3, _MAX_ROWS // len(self.analysis["devices"]))
        return {
            "name": device.name,
            "verdict": found["cause"],
            "explanation": found["explanation"],
            "peak_live": device.peak_live,
            "peak_reserved": device.peak_reserved,
            "mapped_files": outside.mapped_files if outside else None,
            "other_memory": outside.other if outside else None,
            "limit": found["peak"]["limit"] or None,
            "capacity": found["peak"]["capacity"] or None,
            "spilled": device.spilled or None,
            "stalled_seconds": device.stalled_seconds if device.spilled else None,
            "allocations": device.allocations,
            "pressure_events": found["pressure_events"],
            "refused": found["failures"],
            "fatal_request": device.fatal_request or None,
            **{key: site_rows(self.trace, found[key], rows) for key in SITE_TABLES},
        }


def figures(device: Device) -> list[tuple[str, str, int | None]]:
    """Each one's label, its text and, if it is a size, its bytes."""
    sizes = [(label, device[key]) for key, label in _FIGURES.items() if device[key] is not None]
    counts = [(label, device[key]) for key, label in _COUNTS.items()]
    stalls = [device["stalled_seconds"]] if device["spilled"] else []
    return [
        *((label, format_bytes(size), size) for label, size in sizes),
        *(("Stalled by it", f"{seconds:,.2f} s", None) for seconds in stalls),
        *((label, f"{n:,}", None) for label, n in counts if n or label == "Allocations"),
    ]


def overview(processes: list[Process]) -> list[list[str]]:
    """A table with a row for each device of each process, under its heading."""
    rows = [["process", "device", "peak live", "peak reserved", "refused", "verdict"]]
    for process in processes:
        for each in process.devices:
            reserved = each["peak_reserved"]
            sizes = [format_bytes(each["peak_live"]), format_bytes(reserved) if reserved else ""]
            refused = f"{each['refused']:,}" if each["refused"] else ""
            rows.append([process.label, each["name"], *sizes, refused, each["verdict"]])
    return rows


def worst(processes: list[Process]) -> Process:
    """The one to look at first: one that was refused, or grows, or else the fullest."""

    def gravity(device: Device) -> tuple[bool, bool, bool, int]:
        growing = "growth" in device["verdict"]
        return device["refused"] > 0, growing, device["name"] != HOST, device["peak_live"]

    return max(processes, key=lambda each: max(map(gravity, each.devices), default=()))
