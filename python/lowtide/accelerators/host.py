"""The host's memory: observed through the RSS until lowtide is installed, and managed from then."""

from __future__ import annotations

import sys

from lowtide import _core
from lowtide.accelerators.pooled import Pooled
from lowtide.accelerators.protocol import Device
from lowtide.accelerators.table import ALLOCATED, HOST, PEAK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from lowtide.accelerators.table import Counters


class ManagedHost(Pooled):
    def __init__(self) -> None:
        super().__init__(_core.shared_pool(HOST))
        self._since_first_use = _core.PeakScope(self.pool).figures

    def fullness(self) -> dict[str, Any]:
        return super().fullness() | _system_figures()


class ObservedHost(Device):
    """Its one counter is the RSS, which it gives as the allocated bytes."""

    name = kind = HOST
    _since_reset: _core.StageTimer | None = None

    def stats(self) -> Counters:
        """After `reset_peaks` the peak is a lower bound, until the RSS passes its all-time high."""
        if (rss := _core.sample_rss()) == 0:
            return {}
        peak = self._since_reset.read(False).rss.peak if self._since_reset else _peak_rss()
        return {ALLOCATED: rss, PEAK: max(rss, peak)}

    def reset_peaks(self) -> None:
        self._since_reset = _core.StageTimer()

    def fullness(self) -> dict[str, Any]:
        return _system_figures()

    def settings(self) -> list[_core.SettingState]:
        """The settings that the host pool would have if lowtide were installed."""
        return _core.shared_pool(HOST).settings()


_observed = ObservedHost()
_managed: ManagedHost | None = None


def device() -> Device:
    return _managed if is_managed() and _managed else _observed


def manage() -> None:
    global _managed
    _managed = _managed or ManagedHost()


def is_managed() -> bool:
    """True once lowtide is installed, or native code has used the pool."""
    if _managed is None and (
        _core.serves_malloc()
        or any(pool.device == HOST and pool.stats().blocks.total for pool in _core.shared_pools())
    ):
        manage()
    return _managed is not None


def _system_figures() -> dict[str, Any]:
    usage = _core.shared_pool(HOST).usage()
    rss = _core.sample_rss() or None
    return {"driver": rss, "used": usage.used, "capacity": usage.capacity, "source": usage.source}


def _peak_rss() -> int:
    """On Linux, getrusage's peak may be inherited from the parent process. VmHWM is not."""
    if sys.platform == "darwin":
        return _core.resident_record()
    with open("/proc/self/status", "rb") as status:
        return next((int(line.split()[1]) * 1024 for line in status if b"VmHWM:" in line), 0)
