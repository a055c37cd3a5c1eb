"""`Device`: what the rest of the package may ask of a device, whether managed or observed."""

from __future__ import annotations

from lowtide.accelerators.table import ALLOCATED, PEAK, PEAK_RESERVED, RESERVED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Protocol, TypeAlias

    from lowtide._core import CacheAdvisor, SettingState
    from lowtide.accelerators.table import Counters

    class FrameworkDevice(Protocol):
        """An object such as `torch.device`, whose text is the device's name."""

        @property
        def type(self) -> str: ...

    DeviceName: TypeAlias = str | FrameworkDevice
    Advisors: TypeAlias = dict[str, CacheAdvisor]
else:
    Protocol = object  # Importing `typing` would slow the start of every job.

_PEAK_OF = {ALLOCATED: PEAK, RESERVED: PEAK_RESERVED}


class Device(Protocol):
    """The default methods suit a device that has no cache and no settings."""

    name: str  # Such as "cuda:1".
    kind: str  # Such as "cuda".
    managed: bool = False  # Whether lowtide is its allocator.
    exact: bool = False  # Whether it counts its peaks. If not, a stage samples it.

    def stats(self) -> Counters:
        """Allocated and reserved bytes, with their peaks since `reset_peaks`."""
        raise NotImplementedError

    def all_stats(self) -> Counters:
        """`stats`, and every other counter that the device has."""
        return self.stats()

    def lifetime_stats(self) -> Counters:
        """`stats`, with the peaks since the device's first use."""
        return self.stats()

    def reset_peaks(self) -> None:
        return

    def fullness(self) -> dict[str, Any]:
        """Any of `used`, `capacity`, `source`, `driver` and `recommended_max`."""
        return {}

    def capacity(self) -> int:
        """Of an observed device, or 0. Unlike `fullness`, it is safe on any thread at any time."""
        return 0

    def settings(self) -> list[SettingState]:
        return []

    def empty_cache(self) -> int:
        """Returns the bytes released."""
        return 0

    def relieve_pressure(self, advisors: Advisors, collect_garbage: Callable[[], object]) -> int:
        """If the device is under pressure and can spare cache, collects garbage and releases it.

        Returns the bytes released. The caller keeps `advisors`, which remember earlier calls.
        """
        return 0

    def open_watch(self, *, from_first_use: bool) -> Watch:
        """Starts to measure an interval, from now or from the device's first use."""
        return Watch(self.stats(), exact=False)

    def update_watches(self) -> None:
        """Brings the open watches up to date."""
        return

    def close_watch(self, watch: Watch) -> None:
        watch.note(self.stats())


class Watch:
    """A device's counters at the start and end of an interval, and its peaks in between."""

    def __init__(self, start: Counters, *, exact: bool) -> None:
        self.start = self.end = start
        self.peaks = {peak: start[now] for now, peak in _PEAK_OF.items() if now in start}
        self.exact = exact

    def note(self, counters: Counters) -> None:
        self.end = counters
        for now, peak in _PEAK_OF.items():
            if now in counters:
                seen = counters.get(peak if self.exact else now, counters[now])
                self.peaks[peak] = max(self.peaks.get(peak, 0), seen)


class Unused(Device):
    """An accelerator on which this process has had no memory. Asking about it must not start it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.kind = name.partition(":")[0]

    def stats(self) -> Counters:
        return dict.fromkeys((ALLOCATED, PEAK, RESERVED, PEAK_RESERVED), 0)
