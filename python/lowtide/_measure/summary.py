"""Formats a device's figures and settings as text."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from lowtide import accelerators
from lowtide._base.tables import table_lines
from lowtide._core import format_bytes
from lowtide._measure.state import DeviceState, state_of
from lowtide.accelerators.protocol import Device, Unused
from lowtide.accelerators.table import HOST

if TYPE_CHECKING:
    from lowtide.accelerators.protocol import DeviceName

_POOL_ROWS = (
    "reserved",
    "  allocated",
    "  pending",
    "  held",
    "  cached",
    "  stranded",
    "requested",
)
_IN_POOL_TABLE = ("allocated", "peak", "reserved")


class Text(str):
    """A notebook shows it as `print` would."""

    __slots__ = ()

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))


def memory_summary(device: DeviceName | None = None) -> str:
    """The figures and settings of one device, or of all in use, as text tables."""
    devices = accelerators.all_in_use() if device is None else [accelerators.find(device)]
    return Text("\n\n".join(map(_describe, devices)))


def _describe(device: Device) -> str:
    if isinstance(device, Unused):
        return f"lowtide: {device.name} is not in use"
    state = state_of(device)
    sizes = state.sizes()
    if state.managed:
        stats = device.all_stats()
        lines = _pool_table(device.name, stats)
        sizes = {label: size for label, size in sizes.items() if label not in _IN_POOL_TABLE}
        advice = _advice(state, stats["cached_bytes.all.current"])
    else:
        lines = [f"lowtide: {device.name} (observed)"]
        advice = None
    lines += _table([[label, format_bytes(size)] for label, size in sizes.items()])
    if fullness := state.fullness():
        lines.append(f"{fullness} ({state.source})")
    lines += [f"{each.name} = {each.value} ({each.source})" for each in device.settings()]
    return "\n".join([*lines, advice] if advice else lines)


def _pool_table(name: str, stats: dict[str, int]) -> list[str]:
    def values(counter: str) -> list[int]:
        return [stats[f"{counter}.all.{figure}"] for figure in ("current", "peak", "allocated")]

    rows = [
        [f"lowtide: {name}", "current", "peak", "total"],
        *([row, *map(format_bytes, values(f"{row.strip()}_bytes"))] for row in _POOL_ROWS),
        ["blocks", *(f"{count:,}" for count in values("allocation"))],
    ]
    return [
        *_table(rows),
        f"hits {stats['num_hits']:,}, misses {stats['num_misses']:,}, "
        f"failures {stats['num_ooms']:,}, system calls {stats['num_system_calls']:,}, "
        f"moved {format_bytes(stats['moved_bytes'])}",
    ]


def _advice(device: DeviceState, cached: int) -> str | None:
    """A hint, if the cache or the memory outside the pool is the largest share."""
    outside = device.outside or 0
    largest = max(device.allocated or 0, cached, outside)
    if outside == largest > 0 and device.name != HOST:
        return (
            f"The largest share, {format_bytes(outside)}, is outside the pool: the driver, "
            "libraries and other processes."
        )
    if outside == largest > 0:
        return (
            f"The largest share, {format_bytes(outside)}, is in this process but outside the pool: "
            "code, Python objects and plain malloc. If it keeps growing, look there for a leak."
        )
    if cached == largest > 0:
        return f"The largest share, {format_bytes(cached)}, is idle: empty_cache() gives it back."
    return None


def _table(rows: list[list[str]]) -> list[str]:
    """The widths are fixed so that the tables of a summary line up."""
    return table_lines(rows, align="<>>>", widths=(16, 12, 12, 12))
