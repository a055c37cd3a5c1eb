"""Fills the gaps in a snapshot's history, so that each block has all three of its events.

PyTorch can skip any kind of event (`skip_actions`), and a history can be paused.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterator

from lowtide.traces.assumptions import ADDRESS_REUSED, Assumptions
from lowtide.traces.snapshot_records import DeviceRecords, Entry

_NO_REQUEST = (
    "`free_requested` events are missing. A block is taken as live until its `free_completed`: "
    "{blocks}."
)
_NO_COMPLETION = (
    "`free_completed` events are missing. A free is taken as complete at once: {blocks}."
)
_NO_ALLOCATION = (
    "`alloc` events are missing. A block is taken as allocated just before its free, so the peak "
    "may be too low: {blocks}."
)
_NEVER_FREED = (
    "Frees are missing. A block that is gone at the end is taken as live until then, so the peak "
    "may be too high: {blocks}."
)
_NO_RELEASE = (
    "`segment_free` events are missing. A segment is taken as released when its address is used "
    "again, or at the end: {size} in all."
)


class _Ranges:
    """Blocks or segments that do not overlap."""

    def __init__(self) -> None:
        self.by_address: dict[int, Entry] = {}
        self._starts: list[int] = []

    def add(self, entry: Entry) -> None:
        if entry.address not in self.by_address:
            insort(self._starts, entry.address)
        self.by_address[entry.address] = entry

    def take_overlapping(self, entry: Entry) -> list[Entry]:
        if not self._starts:
            return []
        first = bisect_left(self._starts, entry.address)
        last = bisect_left(self._starts, entry.address + max(entry.size, 1))
        if first:
            before = self.by_address[self._starts[first - 1]]
            first -= before.address + before.size > entry.address
        taken = [self.by_address.pop(start) for start in self._starts[first:last]]
        del self._starts[first:last]
        return taken


def fill(records: DeviceRecords, assumed: Assumptions) -> None:
    for step in (_requests, _allocations, _frees, _completions, _releases):
        records.events = list(step(records, assumed))


def _like(event: Entry, action: str, now: Entry) -> Entry:
    return event._replace(action=action, time=now.time)


def _requests(records: DeviceRecords, assumed: Assumptions) -> Iterator[Entry]:
    # Otherwise, a completion with no earlier event is that of a block that was pending already.
    skipped = all(each.action != "free_requested" for each in records.events)
    unseen = "alloc" if skipped else "free_requested"
    last: dict[int, str] = {}
    for event in records.events:
        if event.action == "free_completed" and last.get(event.address, unseen) != "free_requested":
            assumed.add(_NO_REQUEST, event.size)
            yield _like(event, "free_requested", event)
        if event.action in ("alloc", "free_requested", "free_completed"):
            last[event.address] = event.action
        yield event
    for block in records.pending:
        if last.get(block.address) == "alloc":
            assumed.add(_NO_REQUEST, block.size)
            yield _like(block, "free_requested", records.events[-1])


def _allocations(records: DeviceRecords, assumed: Assumptions) -> Iterator[Entry]:
    """A free with no allocation is of a block from before, unless its place has been used since."""
    live: dict[int, bool] = {}
    earlier = _Ranges()
    for event in records.events:
        if event.action == "free_requested" and not live.get(event.address):
            if earlier.take_overlapping(event) or event.address in live:
                assumed.add(_NO_ALLOCATION, event.size)
                yield _like(event, "alloc", event)
            earlier.add(event)
        if event.action in ("alloc", "free_requested"):
            live[event.address] = event.action == "alloc"
        yield event


def _unended(events: list[Entry], begin: str, end: str, lasting: list[Entry]) -> set[int]:
    """The indices of the `begin` events that have no `end`, and are not among the `lasting`."""
    ended = dict.fromkeys((each.address for each in lasting), True)
    found = set()
    for index in reversed(range(len(events))):
        event = events[index]
        if event.action == begin and not ended.get(event.address):
            found.add(index)
        if event.action in (begin, end):
            ended[event.address] = event.action == end
    return found


def _frees(records: DeviceRecords, assumed: Assumptions) -> Iterator[Entry]:
    unfreed = _unended(records.events, "alloc", "free_requested", records.live)
    lost = _Ranges()
    for index, event in enumerate(records.events):
        if event.action in ("alloc", "segment_free"):
            for block in lost.take_overlapping(event):
                assumed.add(ADDRESS_REUSED, block.size)
                yield _like(block, "free_requested", event)
                yield _like(block, "free_completed", event)
        if index in unfreed:
            lost.add(event)
        yield event
    for block in lost.by_address.values():
        assumed.add(_NEVER_FREED, block.size)


def _completions(records: DeviceRecords, assumed: Assumptions) -> Iterator[Entry]:
    unfinished = _unended(records.events, "free_requested", "free_completed", records.pending)
    for index, event in enumerate(records.events):
        yield event
        if index in unfinished:
            assumed.add(_NO_COMPLETION, event.size)
            yield _like(event, "free_completed", event)


def _releases(records: DeviceRecords, assumed: Assumptions) -> Iterator[Entry]:
    unreleased = _unended(records.events, "segment_alloc", "segment_free", records.segments)
    lost = _Ranges()

    def release(segments: list[Entry], now: Entry) -> Iterator[Entry]:
        for segment in segments:
            assumed.add(_NO_RELEASE, segment.size)
            yield _like(segment, "segment_free", now)

    for index, event in enumerate(records.events):
        if event.action == "segment_alloc":
            yield from release(lost.take_overlapping(event), event)
        if index in unreleased:
            lost.add(event)
        yield event
    if lost.by_address:
        yield from release([*lost.by_address.values()], records.events[-1])
