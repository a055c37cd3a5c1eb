"""An observed accelerator: lowtide reads its figures from the framework that allocates on it."""

from __future__ import annotations

import _thread

from lowtide import _core
from lowtide.accelerators import mps
from lowtide.accelerators.protocol import Device, Watch
from lowtide.accelerators.table import ALLOCATED, RESERVED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from lowtide.accelerators.protocol import Advisors
    from lowtide.accelerators.table import Counters, Library

_warned: set[str] = set()


def warn_once(name: str, error: Exception) -> None:
    """A driver's failure must not stop the program that is being measured, so it only warns."""
    import warnings

    if name not in _warned:
        _warned.add(name)
        warnings.warn(f"lowtide cannot read {name}: {error!r}", RuntimeWarning, stacklevel=2)


class Accelerator(Device):
    """Gives nested stages their own peaks, although the framework has only one peak counter.

    Each new watch reads that counter and then resets it. Every reading is passed to all of the open
    watches, which each keep the highest. Two watches are always open: they hold the peaks since the
    user's last reset and since the first use.
    """

    def __init__(self, library: Library, index: int) -> None:
        self.library = library
        self.index = index
        self.name = library.name(index)
        self.kind = library.kind
        self.exact = library.can_reset_peaks()
        self._lock = _thread.RLock()  # A finaliser may close a stage at any moment.
        self._since_reset = Watch({}, exact=True)
        self._since_first_use = Watch({}, exact=True)
        self._watches = [self._since_reset, self._since_first_use]

    def read(self) -> Counters:
        """The framework's own counters, whose peaks are those since the last watch opened."""
        with self._lock:
            counters = self.library.counters(self.index)
            for watch in [*self._watches]:
                watch.note(counters)
            return counters

    def stats(self) -> Counters:
        return self._read_with(self._since_reset)

    def lifetime_stats(self) -> Counters:
        return self._read_with(self._since_first_use)

    def reset_peaks(self) -> None:
        with self._lock:
            if self.exact:
                self._restart_counter()
                self._since_reset.peaks.clear()

    def fullness(self) -> dict[str, Any]:
        return self.library.fullness(self.index)

    def capacity(self) -> int:
        return self.library.capacity(self.index)

    def empty_cache(self) -> int:
        before = self.read().get(RESERVED, 0)
        self.library.empty_cache(self.index)
        return max(0, before - self.read().get(RESERVED, 0))

    def relieve_pressure(self, advisors: Advisors, collect_garbage: Callable[[], object]) -> int:
        counters, fullness = self.stats(), self.fullness()
        if "capacity" not in fullness or not {ALLOCATED, RESERVED} <= counters.keys():
            return 0
        if self.name not in advisors:
            settings = mps.advisor_settings() if self.name == mps.NAME else {}
            advisors[self.name] = _core.CacheAdvisor(self.name, settings)
        used = fullness.get("used", counters[RESERVED])
        cached = max(0, counters[RESERVED] - counters[ALLOCATED])
        if not advisors[self.name].should_empty(fullness["capacity"], used, cached):
            return 0
        collect_garbage()
        return self.empty_cache()

    def open_watch(self, *, from_first_use: bool) -> Watch:
        with self._lock:
            if from_first_use:
                counters = self.lifetime_stats()
                watch = Watch(dict.fromkeys(counters, 0), exact=self.exact)
                watch.note(counters)
            else:
                start = self._restart_counter() if self.exact else self.read()
                watch = Watch(start, exact=self.exact)
            self._watches.append(watch)
            return watch

    def update_watches(self) -> None:
        self.read()

    def close_watch(self, watch: Watch) -> None:
        with self._lock:
            try:
                self.read()
            finally:
                self._watches.remove(watch)

    def _read_with(self, watch: Watch) -> Counters:
        """The counters, with `watch`'s peaks in place of any that the framework gives."""
        with self._lock:
            counters = self.read()
            return counters | {key: peak for key, peak in watch.peaks.items() if key in counters}

    def _restart_counter(self) -> Counters:
        counters = self.read()
        self.library.reset_peaks(self.index)
        return counters


def empty_caches(devices: Sequence[Device]) -> int:
    """Returns the bytes released. Emptying one device may empty the others of its kind."""
    before = sum(device.stats().get(RESERVED, 0) for device in devices)
    for device in devices:
        device.empty_cache()
    return max(0, before - sum(device.stats().get(RESERVED, 0) for device in devices))
