"""A device that lowtide manages. Its figures come from its pool."""

from __future__ import annotations

import _thread
import sys

from lowtide import _core
from lowtide.accelerators.protocol import Device, Watch
from lowtide.accelerators.table import (
    ALLOCATED,
    CUDA,
    EVER_ALLOCATED,
    EVER_FREED,
    PEAK,
    PEAK_RESERVED,
    PINNED,
    RESERVED,
    Library,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from lowtide.accelerators.protocol import Advisors
    from lowtide.accelerators.table import Counters


class Pools(Library):
    """Names the managed CUDA devices, or pinned memory, as a framework's module would."""

    def __init__(self, pool: _core.Pool) -> None:
        super().__init__(pool.device.partition(":")[0], pool)

    def _start_test(self) -> Callable[[], bool | None]:
        return lambda: True

    def indices(self) -> Sequence[int]:
        return range(1 if self.kind == PINNED else _core.cuda_device_count())

    def current(self) -> int:
        if self.kind == PINNED:
            return 0
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            return int(torch.cuda.current_device())
        if cupy := sys.modules.get("cupy"):
            return int(cupy.cuda.runtime.getDevice())
        return 0

    def name(self, index: int) -> str:
        return PINNED if self.kind == PINNED else f"{CUDA}:{index}"


class Pooled(Device):
    """Each watch is a peak scope of the pool, so none disturbs the peaks that the program reads."""

    managed = exact = True

    def __init__(self, pool: _core.Pool) -> None:
        self.pool = pool
        self.name = pool.device
        self.kind = self.name.partition(":")[0]
        self._lock = _thread.RLock()  # A finaliser may close a stage at any moment.
        self._scopes: dict[Watch, Callable[[], _core.ScopeFigures]] = {}
        self._since_first_use: Callable[[], _core.ScopeFigures]
        self._since_first_use = lambda: _core.figures_since_start(pool)

    def stats(self) -> Counters:
        stats = self.pool.stats()
        allocated, reserved = stats.allocated, stats.reserved
        return {
            ALLOCATED: allocated.current,
            PEAK: allocated.peak,
            RESERVED: reserved.current,
            PEAK_RESERVED: reserved.peak,
        }

    def all_stats(self) -> Counters:
        stats = self.pool.stats()
        return {
            **_entries("allocation", stats.blocks),
            **_entries("requested_bytes", stats.requested),
            **_entries("allocated_bytes", stats.allocated),
            **_entries("reserved_bytes", stats.reserved),
            **_entries("inactive_split_bytes", stats.stranded),
            "num_alloc_retries": stats.retries,
            "num_ooms": stats.failures,
            # PyTorch has no names for the rest.
            **_entries("pending_bytes", stats.pending),
            **_entries("held_bytes", stats.held),
            **_entries("cached_bytes", stats.cached),
            **_entries("stranded_bytes", stats.stranded),
            "num_hits": stats.hits,
            "num_misses": stats.misses,
            "num_system_calls": stats.system_calls,
            "moved_bytes": stats.moved,
            "spilled_bytes": stats.spilled,
            "spill_stall_ns": stats.stalled_ns,
        }

    def lifetime_stats(self) -> Counters:
        figures = self._since_first_use()
        return self.stats() | {PEAK: figures.peak, PEAK_RESERVED: figures.peak_reserved}

    def reset_peaks(self) -> None:
        self.pool.reset_peaks()

    def fullness(self) -> dict[str, Any]:
        if self.kind == PINNED:
            return {}  # The host's figures cover it.
        usage = self.pool.usage()
        limit = usage.limit or None
        return {"used": usage.used, "capacity": usage.capacity, "recommended_max": limit}

    def settings(self) -> list[_core.SettingState]:
        return self.pool.settings()

    def empty_cache(self) -> int:
        return self.pool.empty_cache()

    def relieve_pressure(self, advisors: Advisors, collect_garbage: Callable[[], object]) -> int:
        # Only running the pool's collector shows whether any cache can be spared. If some could,
        # it runs again once the garbage is freed.
        if not (released := self._collect()):
            return 0
        collect_garbage()
        return released + self._collect()

    def open_watch(self, *, from_first_use: bool) -> Watch:
        figures = self._since_first_use if from_first_use else _core.PeakScope(self.pool).figures
        first = figures()
        start = {ALLOCATED: first.start, RESERVED: 0, EVER_ALLOCATED: 0, EVER_FREED: 0}
        watch = Watch(start, exact=True)
        watch.note(_counters(first))
        with self._lock:
            self._scopes[watch] = figures
        return watch

    def update_watches(self) -> None:
        with self._lock:
            for watch, figures in [*self._scopes.items()]:
                watch.note(_counters(figures()))

    def close_watch(self, watch: Watch) -> None:
        with self._lock:
            watch.note(_counters(self._scopes.pop(watch)()))

    def _collect(self) -> int:
        return self.pool.collect() if self.pool.under_pressure() else 0


def _entries(name: str, counter: _core.Counter) -> Counters:
    return {
        f"{name}.all.current": counter.current,
        f"{name}.all.peak": counter.peak,
        f"{name}.all.allocated": counter.total,
        f"{name}.all.freed": counter.total - counter.current,
    }


def _counters(figures: _core.ScopeFigures) -> Counters:
    return {
        ALLOCATED: figures.end,
        PEAK: figures.peak,
        EVER_ALLOCATED: figures.allocated,
        EVER_FREED: figures.freed,
        RESERVED: figures.peak_reserved,  # A watch keeps only the peak of this one.
        PEAK_RESERVED: figures.peak_reserved,
    }
