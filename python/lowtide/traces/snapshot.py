"""Reads a PyTorch memory snapshot.

A snapshot holds the state at its end and the latest events before that. The state at the start is
worked out from the two.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any

from lowtide._core import Trace, TraceBuilder, TraceError, format_bytes
from lowtide.traces import snapshot_gaps
from lowtide.traces.assumptions import BEFORE_THE_START, Assumptions
from lowtide.traces.segments import Segments
from lowtide.traces.snapshot_records import GROWTH, Annotation, DeviceRecords, Entry, Records
from lowtide.traces.values import EARLIER

_Step = tuple[int, Callable[[], None]]

_NO_HISTORY = "The snapshot has no history. Its one state stands for the peak, which may be higher."
_UNRECORDED = (
    "`alloc` events are missing. A block that is live at the end is taken as allocated then: "
    "{blocks}."
)
_EARLIER_SEGMENTS = (
    "The history does not show all segments being reserved. They are taken as reserved from its "
    "start: {size}."
)
_SEGMENTS_DISAGREE = "Segment events are missing, so the reserved memory is not exact."


def read(snapshot: Any, size: int) -> Trace:
    """`size` is that of the pickle that held `snapshot`."""
    builder = TraceBuilder("PyTorch snapshot")
    records = Records(snapshot, size, builder)
    if not records.devices:
        raise TraceError("it is a PyTorch snapshot with no segments and no events")
    devices = [_Device(builder, index, records.devices[index]) for index in sorted(records.devices)]
    times = [each.time for device in records.devices.values() for each in device.events]
    known = [time for time in times if time]
    start = now = min(known, default=0)
    timelines = [device.steps() for device in devices]
    if known:
        timelines.append(_stage_steps(builder, records.annotations, start))
        builder.at(0)
    for time, step in heapq.merge(*timelines, key=itemgetter(0)):
        if time > now:
            now = time
            builder.at(now - start)
        step()
    for device in devices:
        device.assumed.state(builder, device.name)
    if records.has_host_memory:
        builder.assume("The snapshot's pinned host memory is left out.")
    return builder.finish()


def _stage_steps(builder: TraceBuilder, notes: list[Annotation], start: int) -> Iterator[_Step]:
    # Annotations reach further back than the events. Those that end before `start` are left out.
    begun: dict[str, list[int]] = defaultdict(list)
    kept: list[tuple[int, int]] = []
    for index, note in enumerate(notes):
        if note.begins:
            begun[note.name].append(index)
        elif begun[note.name]:
            first = begun[note.name].pop()
            if note.time >= start:
                kept += (first, first), (index, first)
    kept += ((index, index) for indices in begun.values() for index in indices)
    stages: dict[int, int] = {}

    def apply(index: int, first: int) -> None:
        if index == first:
            stages[first] = builder.begin_stage(notes[first].name)
        else:
            builder.end_stage(stages.pop(first))

    return ((notes[index].time, partial(apply, index, first)) for index, first in sorted(kept))


class _Device:
    def __init__(self, builder: TraceBuilder, index: int, records: DeviceRecords) -> None:
        self._builder = builder
        self.name = f"cuda:{index}"
        self.assumed = Assumptions()
        if not records.events:
            self.assumed.add(_NO_HISTORY)
        snapshot_gaps.fill(records, self.assumed)
        self._id = builder.device(self.name, addresses=True)
        self._records = records
        self._segments = Segments()
        self._live: dict[int, int] = {}
        self._pending: dict[int, int] = {}
        self._pending_bytes = 0
        self._reserved = 0
        self._restore_segments()
        self._restore_blocks()
        if records.events and self._reserved and (not self._live or self._only_releases()):
            self.assumed.add(_EARLIER_SEGMENTS, self._reserved)
        self._report()

    def steps(self) -> Iterator[_Step]:
        events = self._records.events
        for index, event in enumerate(events):
            following = events[index + 1].action if index + 1 < len(events) else None
            yield event.time or 0, partial(self._apply, event, following)
        yield (events[-1].time or 0) if events else 0, self._add_unrecorded_blocks

    def _only_releases(self) -> bool:
        return {GROWTH.get(each.action) for each in self._records.events} - {None} == {-1}

    def _restore_segments(self) -> None:
        segments = {each.address: each for each in self._records.segments}
        # Older events do not name their pool, but a segment that lasts to the end does.
        self._final_pools = {each.address: each.pool for each in self._records.segments}
        self._reserved = sum(each.size for each in self._records.segments)
        for event in reversed(self._records.events):
            self._reserved -= GROWTH.get(event.action, 0) * event.size
            if event.action == "segment_alloc":
                segments.pop(event.address, None)
            elif event.action == "segment_free":
                segments[event.address] = event
        if self._reserved < 0:
            self.assumed.add(_SEGMENTS_DISAGREE)
            self._reserved = 0
        for address in sorted(segments):
            self._segments.add(address, segments[address].size, segments[address].pool)

    def _restore_blocks(self) -> None:
        """A block was there from the start if the first event at its address is not `alloc`."""
        records = self._records
        first = {each.address: each._replace(action="free_completed") for each in records.pending}
        first |= {each.address: each._replace(action="free_requested") for each in records.live}
        for event in reversed(records.events):
            if event.action in ("alloc", "free_requested", "free_completed"):
                first[event.address] = event
        for block in first.values():
            if block.action == "free_completed":
                self._segments.use(block.address, block.size)
                self._pending[block.address] = block.size
                self._pending_bytes += block.size
            elif block.action == "free_requested":
                site = block.site or (self._builder.site(EARLIER) if records.events else 0)
                if records.events:
                    self.assumed.add(BEFORE_THE_START, block.size)
                self._occupy(block)
                self._builder.live_from_start(
                    self._id, block.address, block.size, block.stream, self._pool_of(block), site
                )

    def _apply(self, event: Entry, following: str | None) -> None:
        if event.action == "alloc":
            self._allocate(event)
        elif event.action == "free_requested":
            self._free(event.address)
            if following != "free_completed":
                self._report()
        elif event.action == "free_completed":
            self._complete(event.address)
            self._report()
        elif event.action == "oom":
            self._fail(event)
        else:
            self._reserved = max(self._reserved + GROWTH[event.action] * event.size, 0)
            if event.action == "segment_alloc":
                pool = event.pool or self._final_pools.get(event.address, 0)
                self._segments.add(event.address, event.size, pool)
            elif event.action == "segment_free":
                self._segments.remove(event.address)
            self._report()

    def _add_unrecorded_blocks(self) -> None:
        """Adds the final live blocks that were allocated while the history was off."""
        for block in self._records.live:
            if block.address not in self._live:
                self.assumed.add(_UNRECORDED, block.size)
                self._allocate(block)

    def _allocate(self, block: Entry) -> None:
        self._complete(block.address)
        self._occupy(block)
        self._builder.allocate(
            self._id, block.address, block.size, block.stream, self._pool_of(block), block.site
        )
        self._report()

    def _occupy(self, block: Entry) -> None:
        self._live[block.address] = block.size
        self._segments.use(block.address, block.size)

    def _free(self, address: int) -> None:
        if (size := self._live.pop(address, None)) is not None:
            self._builder.free(self._id, address)
            self._pending[address] = size
            self._pending_bytes += size

    def _complete(self, address: int) -> None:
        if size := self._pending.pop(address, 0):
            self._pending_bytes -= size
            self._segments.use(address, -size)

    def _fail(self, event: Entry) -> None:
        message = ""
        if event.device_free is not None:
            message = f"The device had {format_bytes(event.device_free)} free."
            self._builder.bounds(self._id, self._reserved + event.device_free)
        self._builder.failure(self._id, event.size, message)

    def _pool_of(self, block: Entry) -> int:
        return block.pool or self._segments.pool_of(block.address)

    def _report(self) -> None:
        # An expandable segment gives back single pages, whose size the snapshot does not record.
        whole = not self._records.expandable
        held, cached = (self._segments.held, self._segments.cached) if whole else (0, None)
        self._builder.state(self._id, self._reserved, self._pending_bytes, held, cached)
