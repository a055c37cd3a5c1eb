"""The results of one run of a stage, or of many. Sizes are in bytes, and None where unknown."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from lowtide._core import StageTotals, format_bytes
from lowtide.accelerators import table
from lowtide.accelerators.table import HOST

if TYPE_CHECKING:
    from lowtide.accelerators.protocol import DeviceName, Watch


@dataclass(frozen=True)
class Rss:
    """The process's resident memory. Unless `exact`, `peak` is only a lower bound."""

    start: int | None
    end: int | None
    peak: int | None
    exact: bool


@dataclass(frozen=True)
class Figures:
    """A device's live memory. Unless `exact`, the peaks are sampled and so only lower bounds."""

    start: int | None
    end: int | None
    peak: int | None
    allocated: int | None
    freed: int | None
    peak_reserved: int | None
    exact: bool

    @classmethod
    def of_watch(cls, watch: Watch) -> Figures:
        def growth(key: str) -> int | None:
            return watch.end[key] - watch.start[key] if key in watch.start else None

        return cls(
            start=watch.start.get(table.ALLOCATED),
            end=watch.end.get(table.ALLOCATED),
            peak=watch.peaks.get(table.PEAK),
            allocated=growth(table.EVER_ALLOCATED),
            freed=growth(table.EVER_FREED),
            peak_reserved=watch.peaks.get(table.PEAK_RESERVED),
            exact=watch.exact,
        )

    def merged_with(self, later: Figures) -> Figures:
        return Figures(
            start=self.start,
            end=later.end,
            peak=_both(max, self.peak, later.peak),
            allocated=_both(int.__add__, self.allocated, later.allocated),
            freed=_both(int.__add__, self.freed, later.freed),
            peak_reserved=_both(max, self.peak_reserved, later.peak_reserved),
            exact=self.exact and later.exact,
        )


@dataclass(frozen=True)
class Result:
    """For many runs: the first start, the last end, the highest peaks, and the sums of the rest."""

    name: str
    count: int
    seconds: float
    devices: dict[str, Figures]
    rss: Rss
    spilled: int = 0
    stalled: float = 0.0

    @classmethod
    def of(cls, name: str, host: StageTotals, accelerators: dict[str, Figures]) -> Result:
        pool, resident = host.pool, host.rss
        if resident.peak == 0:
            rss = Rss(None, None, None, exact=False)
        else:
            rss = Rss(
                resident.start, resident.end, resident.peak, resident.peak >= resident.upper_bound
            )
        if host.managed:
            cpu = Figures(
                pool.start,
                pool.end,
                pool.peak,
                pool.allocated,
                pool.freed,
                pool.peak_reserved,
                True,
            )
        else:
            cpu = Figures(rss.start, rss.end, rss.peak, None, None, None, exact=False)
        devices = {HOST: cpu, **accelerators}
        return cls(
            name, host.count, host.seconds, devices, rss, host.spilled, host.stalled_ns / 1e9
        )

    def __getitem__(self, device: DeviceName) -> Figures:
        """Also accepts "cuda" for the only CUDA device, and "cpu:0" for "cpu"."""
        name = str(device)
        matches = [each for each in self.devices if name in (each, f"{each}:0", each.split(":")[0])]
        if len(matches) != 1:
            raise KeyError(
                f"stage {self.name!r} has no device {name!r}; it has: {', '.join(self.devices)}"
            )
        return self.devices[matches[0]]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def describe(self) -> str:
        parts = [
            f"{name} peak {peak_text(each.peak, each.exact)}, change {change_text(each)}"
            for name, each in self.devices.items()
        ]
        if self.spilled or self.stalled:
            parts.append(f"spilled {size_text(self.spilled)}, stalled {seconds_text(self.stalled)}")
        return f"{seconds_text(self.seconds)}: {'; '.join(parts)}"


def size_text(size: int | None) -> str:
    return "-" if size is None else format_bytes(size)


def peak_text(size: int | None, exact: bool) -> str:
    return size_text(size) if exact or size is None else f">= {size_text(size)}"


def change_text(figures: Figures | Rss) -> str:
    if figures.start is None or figures.end is None:
        return "-"
    change = figures.end - figures.start
    return f"{'-' if change < 0 else '+'}{format_bytes(abs(change))}"


def seconds_text(seconds: float) -> str:
    return f"{seconds:,.2f} s" if seconds >= 1 else f"{seconds * 1000:.2f} ms"


def _both(combine: Callable[[int, int], int], first: int | None, second: int | None) -> int | None:
    return None if first is None or second is None else combine(first, second)
