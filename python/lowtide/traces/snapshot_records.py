"""Turns the dictionaries of a PyTorch snapshot, from any release, into checked records."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lowtide._core import TraceBuilder, TraceError
from lowtide.traces.values import (
    MAX_ADDRESS,
    MAX_BLOCK,
    MAX_DEVICES,
    MAX_FRAMES,
    MAX_TIME,
    Frame,
    expect,
    line_of,
    name_of,
    whole,
)

GROWTH = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}

_ACTIONS = {"alloc", "free_requested", "free_completed", "oom", *GROWTH}
_PENDING = ("active_pending_free", "active_awaiting_free")
_ALLOCATOR_FRAMES = ("torch::unwind", "torch::Captured", "torch::cuda::", "c10::", "gather")


class Entry(NamedTuple):
    """An event, or the event that would have made a segment or block of the final state."""

    action: str
    address: int
    size: int
    stream: int = 0
    pool: int = 0
    site: int = 0
    time: int | None = None
    device_free: int | None = None


class Annotation(NamedTuple):
    time: int
    name: str
    begins: bool


@dataclass
class DeviceRecords:
    """The history, then the state at its end."""

    events: list[Entry] = field(default_factory=list)
    segments: list[Entry] = field(default_factory=list)
    live: list[Entry] = field(default_factory=list)
    pending: list[Entry] = field(default_factory=list)
    expandable: bool = False


class Records:
    def __init__(self, snapshot: Any, size: int, builder: TraceBuilder) -> None:
        """`size` is the pickle's. Call sites are entered in `builder`."""
        self.devices: dict[int, DeviceRecords] = defaultdict(DeviceRecords)
        self.annotations: list[Annotation] = []
        self._builder = builder
        self._items_left = size
        self._streams = {0: 0}
        self._pools = {(0, 0): 0}
        self._sites_by_list: dict[int, int] = {}
        self._sites_by_frames: dict[tuple[int, ...], int] = {}

        if isinstance(snapshot, list) and all(_is_segment(each) for each in snapshot[:1]):
            snapshot = {"segments": snapshot}
        if not isinstance(snapshot, dict) or "segments" not in snapshot:
            raise TraceError("it is a pickle, but not a PyTorch memory snapshot")
        self.has_host_memory = bool(snapshot.get("host_segments") or snapshot.get("host_traces"))
        for segment in self._items(snapshot["segments"], "`segments`"):
            self._add_segment(expect(segment, dict, "a segment"))
        histories = self._items(snapshot.get("device_traces", []), "`device_traces`")
        for index, events in enumerate(histories):
            for event in self._items(events, "a device's history"):
                self._add_event(index, expect(event, dict, "an event"))
        for note in self._items(snapshot.get("external_annotations", []), "the annotations"):
            time = whole(expect(note, dict, "an annotation").get("time_us"), "a time", MAX_TIME)
            begins = note.get("stage") == "START"
            self.annotations.append(Annotation(time, name_of(note.get("name")), begins))

    def _items(self, value: Any, what: str) -> list[Any]:
        # A pickle can name one long list many times over, at two bytes a time.
        items = expect(value, list, what)
        self._items_left -= len(items)
        if self._items_left < 0:
            raise TraceError("it repeats its own content, as no snapshot does")
        return items

    def _device(self, index: Any) -> DeviceRecords:
        return self.devices[whole(index, "a device's number", MAX_DEVICES - 1)]

    def _add_segment(self, segment: dict[str, Any]) -> None:
        device = self._device(segment.get("device", 0))
        address = whole(segment.get("address"), "a segment's address", MAX_ADDRESS)
        size = whole(segment.get("total_size"), "a segment's size", MAX_BLOCK)
        stream, pool = self._stream(segment), self._pool(segment.get("segment_pool_id"))
        device.segments.append(Entry("segment_alloc", address, size, stream, pool))
        device.expandable |= segment.get("is_expandable") is True
        for block in self._items(segment.get("blocks"), "a segment's `blocks`"):
            size = whole(expect(block, dict, "a block").get("size"), "a block's size", MAX_BLOCK)
            address = whole(block.get("address", address), "a block's address", MAX_ADDRESS)
            state = block.get("state")
            if state == "active_allocated" or state in _PENDING:
                origin = block
                if history := block.get("history"):
                    origin = expect(expect(history, list, "a history")[0], dict, "a history's item")
                asked = block.get("requested_size") or origin.get("real_size") or size
                asked = whole(asked, "a block's requested size", MAX_BLOCK)
                entry = Entry("alloc", address, asked, stream, pool, self._site(origin))
                (device.pending if state in _PENDING else device.live).append(entry)
            address += size

    def _add_event(self, index: int, event: dict[str, Any]) -> None:
        action = expect(event.get("action"), str, "an event's action")
        if action not in _ACTIONS:
            return
        failed = action == "oom"
        time, free = event.get("time_us"), event.get("device_free")
        entry = Entry(
            action,
            0 if failed else whole(event.get("addr"), "an event's address", MAX_ADDRESS),
            whole(event.get("size"), "an event's size", MAX_ADDRESS if failed else MAX_BLOCK),
            self._stream(event),
            self._pool(event.get("pool_id")),
            self._site(event) if action == "alloc" else 0,
            None if time is None else whole(time, "a time", MAX_TIME),
            None if free is None else whole(free, "a device's free memory", MAX_BLOCK),
        )
        device = self._device(index)
        device.events.append(entry)
        device.expandable |= action in ("segment_map", "segment_unmap")

    def _stream(self, record: dict[str, Any]) -> int:
        handle = whole(record.get("stream", 0), "a stream", 1 << 64, -1 << 63)
        return self._streams.setdefault(handle, len(self._streams))

    def _pool(self, pair: Any) -> int:
        if pair is None:
            return 0
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TraceError("a pool's id is not a pair")
        key = whole(pair[0], "a pool's id", 1 << 64), whole(pair[1], "a pool's id", 1 << 64)
        return self._pools.setdefault(key, len(self._pools))

    def _site(self, record: dict[str, Any]) -> int:
        # Frames are compared by identity: the snapshot shares equal ones, and keeps them alive.
        frames = record.get("frames")
        if not frames:
            return 0
        if id(frames) not in self._sites_by_list:
            key = tuple(map(id, expect(frames, list, "a stack")))
            if key not in self._sites_by_frames:
                self._sites_by_frames[key] = self._builder.site(_relevant_frames(frames))
            self._sites_by_list[id(frames)] = self._sites_by_frames[key]
        return self._sites_by_list[id(frames)]


def _is_segment(value: Any) -> bool:
    return isinstance(value, dict) and "total_size" in value


def _relevant_frames(stack: list[Any]) -> list[Frame]:
    """The Python frames or, as the backward pass has none, the C++ ones outside the allocator."""
    frames = [
        (name_of(frame.get("filename")), line_of(frame.get("line")), name_of(frame.get("name")))
        for frame in stack
        if isinstance(frame, dict)
    ]
    python = [each for each in frames if each[0].endswith(".py") or each[0].startswith("<")]
    chosen = python or [each for each in frames if not each[2].startswith(_ALLOCATOR_FRAMES)]
    return chosen[:MAX_FRAMES]
