"""Each device's live memory over time, in a bounded number of points."""

from __future__ import annotations

import sys
import threading
import time
from dataclasses import dataclass, field

from lowtide import accelerators
from lowtide._stages.sampler import INTERVAL, sampler
from lowtide.accelerators.device import warn_once
from lowtide.accelerators.pooled import Pooled
from lowtide.accelerators.protocol import Device, Watch
from lowtide.accelerators.table import ALLOCATED, HOST, KINDS, PEAK

_MOST_STEPS = 240


@dataclass
class Series:
    """Each step has the time at which it ends, and the most that was live during it."""

    label: str
    start: float = 0.0
    limit: int | None = None
    steps: list[tuple[float, int]] = field(default_factory=list)
    _resolution: float = INTERVAL / 2

    def add(self, seconds: float, size: int) -> None:
        if self.steps and self.steps[-1][0] // self._resolution == seconds // self._resolution:
            size = max(size, self.steps.pop()[1])
        self.steps.append((seconds, size))
        if len(self.steps) > _MOST_STEPS:
            self._resolution *= 2
            finer, self.steps = self.steps, []
            for step in finer:
                self.add(*step)


class Timeline:
    """Samples until `close`. A managed device gives its peak between samples, so none is missed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._devices = accelerators.all_in_use()
        self._series: dict[Device, Series] = {}
        self._watches: dict[Device, Watch] = {}
        self._closed = False
        self._start = time.monotonic()
        self._sample()
        sampler.add(self, self._sample)

    def close(self) -> list[Series]:
        sampler.remove(self)
        self._sample(last=True)
        for device, series in self._series.items():
            if isinstance(device, Pooled):
                series.limit = device.pool.usage().limit or None
        # The host's RSS gives way to its tensors if the cell installs lowtide.
        return [*{device.name: series for device, series in self._series.items()}.values()]

    def _sample(self, *, last: bool = False) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = last
            if not _framework_is_importing():
                self._devices = accelerators.all_in_use()
            seconds = time.monotonic() - self._start
            for device in self._devices:
                try:
                    self._add(device, seconds, self._read(device))
                except Exception as error:
                    warn_once(device.name, error)

    def _read(self, device: Device) -> int | None:
        if not device.managed:  # A watch would reset the framework's own peak.
            return device.stats().get(ALLOCATED)
        ended = self._watches.pop(device, None)
        if not self._closed:
            self._watches[device] = device.open_watch(from_first_use=False)
        if ended is None:
            return device.stats()[ALLOCATED]
        device.close_watch(ended)
        return ended.peaks[PEAK]

    def _add(self, device: Device, seconds: float, size: int | None) -> None:
        if size is None:
            return
        if device not in self._series:
            what = "RSS" if device.name == HOST and not device.managed else "live tensors"
            self._series[device] = Series(f"{device.name}, {what}", start=seconds)
        self._series[device].add(seconds, size)


def _framework_is_importing() -> bool:
    """Half of a framework cannot be asked for its devices."""
    packages = {module.partition(".")[0] for module, _ in KINDS.values()}
    specs = (getattr(sys.modules.get(package), "__spec__", None) for package in packages)
    return any(getattr(spec, "_initializing", False) for spec in specs)
