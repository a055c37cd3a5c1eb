"""The figures of `lowtide top`, for Prometheus."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator

from prometheus_client import registry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from lowtide import _core
from lowtide._base.text import printable
from lowtide._live.figures import Figures, look
from lowtide.accelerators.table import HOST

__all__ = ["Collector"]

_LABELS = ("pid", "rank", "device")
_GAUGES = {
    "allocated": "Live tensors",
    "reserved": "Live tensors and cache",
    "cached": "Cache that could be released now",
    "peak_allocated": "The most that has been allocated",
    "peak_reserved": "The most that has been reserved",
    "limit": "The limit of this process's pool",
    "budget": "The budget that this process shares with its job",
    "capacity": "The size of the card, the container or the machine",
    "rss": "Resident memory, with shared pages counted in full",
    "tensors": "The account: resident memory in pools",
    "shared": "The account: shared memory, such as batches",
    "mapped": "The account: mapped files, such as weights",
    "other": "The account: malloc, Python's objects and stacks",
    "code": "The account: programs and libraries",
    "job_used": "What a budget counts, for the whole of this process's job",
}
_COUNTERS = {
    "hits": "Allocations from the cache",
    "misses": "Allocations that the cache could not serve",
    "failures": "Out-of-memory errors",
    "spilled": "Bytes written to the level below",
    "stalled": "Seconds that the program has waited for spilling",
}
_UNITS = {"spilled": "_bytes", "stalled": "_seconds"}


class Collector(registry.Collector):
    """Gives every process of this user's jobs in each scrape, or with `own_job`, of this one."""

    def __init__(self, *, own_job: bool = False) -> None:
        self._own_job = own_job
        self._viewers: dict[int, tuple[_core.Viewer, threading.Lock]] = {}

    def describe(self) -> Iterator[Metric]:
        """Registering then looks at no job."""
        return _families([])

    def collect(self) -> Iterator[Metric]:
        pid = os.getpid()  # A server may fork its workers at any time, and each needs its own.
        fresh = _core.Viewer(pid if self._own_job else None), threading.Lock()
        viewer, lock = self._viewers.setdefault(pid, fresh)
        with lock:
            figures = look(viewer)
        return _families([*_series(figures)])


def _series(figures: Figures) -> Iterator[tuple[list[str], Figures]]:
    """The labels and the figures of each device of each process."""
    jobs = {job["pid"]: job for job in figures["jobs"]}
    for process in figures["processes"]:
        job = jobs[process["job"]]
        host = {"rss": process["rss"], "job_used": job["used"], "budget": job["budget"]}
        devices = {device["name"]: device for device in process["devices"]}
        devices[HOST] = devices.get(HOST, {}) | process["account"] | host
        rank = "" if process["rank"] is None else str(process["rank"])
        for name, device in devices.items():
            yield [str(process["pid"]), rank, name], device | {"stage": process["stage"]}


def _families(series: list[tuple[list[str], Figures]]) -> Iterator[Metric]:
    for name, meaning in (_GAUGES | _COUNTERS).items():
        family = (
            GaugeMetricFamily(f"lowtide_{name}_bytes", meaning, labels=_LABELS)
            if name in _GAUGES
            else CounterMetricFamily(
                f"lowtide_{name}{_UNITS.get(name, '')}_total", meaning, labels=_LABELS
            )
        )
        for labels, figures in series:
            if figures.get(name) is not None:
                family.add_metric(labels, figures[name])
        yield family

    staged = GaugeMetricFamily(
        "lowtide_stage_allocated_bytes",
        "Live tensors, under the name of the stage that is open",
        labels=(*_LABELS, "stage"),
    )
    for labels, figures in series:
        if figures["stage"] and "allocated" in figures:
            staged.add_metric([*labels, printable(figures["stage"])], figures["allocated"])
    yield staged
