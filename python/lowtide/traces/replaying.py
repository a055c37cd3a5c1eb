"""Replays each device of a trace through the real pool, on a simulated device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from lowtide import _core
from lowtide.traces.values import device_numbers

MAX_REPETITIONS = 1000


@dataclass(frozen=True)
class Replay:
    """What one device's events did. Sizes are in bytes."""

    device: int
    name: str
    peak_live: int
    peak_reserved: int
    recorded_peak_reserved: int | None
    fatal_request: int | None
    driver_calls: int
    driver_calls_by_repetition: list[int]
    driver_seconds: float
    capacity: int
    out_of_memory: bool
    failure: str | None
    smallest_capacity: int
    # The host's memory outside the pool, if the trace says. The figures above leave it out.
    mapped_files: int | None = None
    other_memory: int | None = None
    fits: bool | None = False  # With that memory too. None if the trace cannot tell.
    may_need_more: str | None = None  # Why the figures are only lower bounds, if they are.


def replay(
    trace: _core.Trace,
    model: str = "cuda",
    capacity: int | str | None = None,
    repetitions: int = 1,
    progress: Callable[[str, int, float], object] | None = None,
) -> list[Replay]:
    """Without a capacity the job has room to spare. A job that does not fit is a result.

    `progress` gets the device's name, the pass under way, and the fraction of it that is done.
    """
    size = 0 if capacity is None else _core.parse_capacity(str(capacity))
    if not 0 < repetitions <= MAX_REPETITIONS:
        raise ValueError(f"the repetitions cannot be {repetitions}: use 1 to {MAX_REPETITIONS}")
    devices = trace.devices
    replays = []
    for index, (number, device) in enumerate(zip(device_numbers(trace), devices, strict=True)):
        report = partial(progress, device.name) if progress else None
        result = _core.replay(trace, index, model, size, repetitions, report)
        outside = result.outside_pool
        replays.append(
            Replay(
                device=number,
                name=device.name,
                peak_live=device.peak_live,
                peak_reserved=result.peak_reserved,
                recorded_peak_reserved=device.peak_reserved,
                fatal_request=device.fatal_request or None,
                driver_calls=result.driver_calls,
                driver_calls_by_repetition=result.calls_by_repetition,
                driver_seconds=result.driver_seconds,
                capacity=result.capacity,
                out_of_memory=result.failure is not None,
                failure=result.failure,
                smallest_capacity=result.smallest_capacity,
                mapped_files=outside.mapped_files if outside else None,
                other_memory=outside.other if outside else None,
                fits=None if result.trace_fits and not result.fits else result.fits,
                may_need_more=result.may_need_more,
            )
        )
    return replays
