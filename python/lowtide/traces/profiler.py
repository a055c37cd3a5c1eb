"""Reads the memory events of a trace from PyTorch's profiler, which is in Chrome's format."""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from lowtide._core import Trace, TraceBuilder, TraceError
from lowtide.traces import json_stream
from lowtide.traces.assumptions import ADDRESS_REUSED, BEFORE_THE_START, Assumptions
from lowtide.traces.values import (
    EARLIER,
    MAX_ADDRESS,
    MAX_BLOCK,
    MAX_DEVICES,
    MAX_FRAMES,
    MAX_TIME,
    Frame,
    expect,
    name_of,
    whole,
)

# c10::DeviceType
_KINDS = {0: "cpu", 1: "cuda", 6: "hip", 9: "xla", 12: "xpu", 13: "mps", 15: "hpu", 19: "mtia"}
_CALLS = ("cpu_op", "Operator", "python_function")
_PYTHON_CALL = re.compile(r"(.+)\(([0-9]{1,9})\): (.+)")
# What a Windows path's backslashes turn into, where each happens to make a valid escape.
_RAW_PATH = str.maketrans({"\b": r"\b", "\f": r"\f", "\n": r"\n", "\r": r"\r", "\t": r"\t"})

_NO_ADDRESSES = (
    "The profile has no addresses. A free is taken to end the latest block of its size, so call "
    "sites may be mixed up."
)
_NO_ALLOCATION = "Allocations are missing. A free that has none is left out: {blocks}."
_TOTALS_DISAGREE = (
    "Events are missing: at the end they differ from the profiler's own total by {size}. The "
    "figures follow the events."
)
_HOST_UNSEEN = "The profiler does not see host blocks from before it began, such as weights."

_Step = tuple[float, Callable[[], None]]


class _Span(NamedTuple):
    time: float
    end: float
    name: str


class _Change(NamedTuple):
    time: float
    thread: str
    size: int  # negative for a free
    address: int | None
    allocated: int | None
    reserved: int
    failed: bool


class _Profile:
    """What the file says about memory, in the order of the file."""

    def __init__(self, text: Iterable[str], head: str) -> None:
        self.changes: dict[tuple[str, str], list[_Change]] = defaultdict(list)  # device, process
        self.calls: dict[str, list[_Span]] = defaultdict(list)  # by thread
        self.stages: list[_Span] = []
        self.capacities: dict[str, int] = {}
        is_profile = '"traceEvents"' in head
        key = None if head.lstrip().startswith("[") else "traceEvents"
        for item in json_stream.items(text, key, also="deviceProperties"):
            if isinstance(item, dict) and "ph" in item:
                is_profile = True
                self._add_event(item)
            elif isinstance(item, dict) and "totalGlobalMem" in item:
                index = whole(item.get("id"), "a device's number", MAX_DEVICES - 1)
                capacity = whole(item["totalGlobalMem"], "a device's capacity", MAX_BLOCK)
                self.capacities[f"cuda:{index}"] = capacity
        if not is_profile:
            raise TraceError("it is JSON, but not a profiler trace")
        if not self.changes:
            raise TraceError(
                "it is a profiler trace with no memory events: set profile_memory=True"
            )

    def _add_event(self, event: dict[str, Any]) -> None:
        name, category = name_of(event.get("name")), event.get("cat")
        if name in ("[memory]", "[OutOfMemory]"):
            self._add_change(event, failed=name != "[memory]")
        elif event["ph"] == "X" and (category == "user_annotation" or category in _CALLS):
            time = _time(event.get("ts"))
            span = _Span(time, time + max(_time(event.get("dur")), 0), sys.intern(name))
            if category == "user_annotation" or name.startswith("ProfilerStep#"):
                self.stages.append(span)
            else:
                self.calls[_thread(event)].append(span)

    def _add_change(self, event: dict[str, Any], failed: bool) -> None:
        values = expect(event.get("args"), dict, "a memory event's `args`")
        kind = whole(values.get("Device Type"), "a memory event's `Device Type`", 127)
        index = whole(values.get("Device Id", -1), "a device's number", MAX_DEVICES - 1, -1)
        device = _KINDS.get(kind, f"type{kind}") + (f":{index}" if kind and index >= 0 else "")
        address, allocated = values.get("Addr"), values.get("Total Allocated")
        least, most = (0, MAX_ADDRESS) if failed else (-MAX_BLOCK, MAX_BLOCK)
        change = _Change(
            _time(event.get("ts")),
            _thread(event),
            whole(values.get("Bytes"), "a memory event's `Bytes`", most, least),
            None if address is None else whole(address, "an address", MAX_ADDRESS),
            None if allocated is None else whole(allocated, "a total", MAX_BLOCK, -MAX_BLOCK),
            whole(values.get("Total Reserved", 0), "a total", MAX_BLOCK),
            failed,
        )
        if change.size:
            self.changes[device, _label(event.get("pid"))].append(change)
            if len(self.changes) > MAX_DEVICES:
                raise TraceError(f"it has more than {MAX_DEVICES} devices, the limit")


def _time(value: Any) -> float:
    if type(value) not in (int, Decimal) or not -MAX_TIME <= value <= MAX_TIME:
        raise TraceError("an event's time is missing or out of range")
    return float(value)


def _label(value: Any) -> str:
    """Old traces write one thread's id both as a number and as text."""
    return name_of(str(value) if type(value) is int else value)


def _thread(event: dict[str, Any]) -> str:
    return sys.intern(f"{_label(event.get('pid'))}/{_label(event.get('tid'))}")


class _Stacks:
    """The calls that are open on a thread, asked for in order of time."""

    def __init__(self, builder: TraceBuilder, calls: dict[str, list[_Span]]) -> None:
        self._builder = builder
        self._ahead = calls
        for spans in calls.values():
            spans.sort(key=lambda span: (-span.time, span.end))
        self._open: dict[str, list[_Span]] = defaultdict(list)
        self._sites: dict[tuple[str, ...], int] = {(): 0}

    def site(self, thread: str, time: float) -> int:
        ahead, stack = self._ahead[thread], self._open[thread]
        while ahead and ahead[-1].time <= time:
            while stack and stack[-1].end <= ahead[-1].time:
                stack.pop()
            stack.append(ahead.pop())
        while stack and stack[-1].end < time:
            stack.pop()
        names = tuple(span.name for span in stack[: -MAX_FRAMES - 1 : -1])
        if names not in self._sites:
            self._sites[names] = self._builder.site([_frame(name) for name in names])
        return self._sites[names]


def _frame(name: str) -> Frame:
    match = _PYTHON_CALL.fullmatch(name.translate(_RAW_PATH))
    return (match[1], int(match[2]), match[3]) if match else ("", 0, name)


class _Device:
    def __init__(
        self, builder: TraceBuilder, name: str, changes: list[_Change], stacks: _Stacks
    ) -> None:
        self._builder = builder
        self._stacks = stacks
        self._changes = sorted(changes, key=attrgetter("time"))
        blocks = [each for each in self._changes if not each.failed]
        addresses = all(each.address is not None for each in blocks)
        self.id = builder.device(name, addresses)
        self.name = name
        self.assumed = Assumptions()
        if name.startswith("cpu"):
            self.assumed.add(_HOST_UNSEEN)
        if not addresses:
            self.assumed.add(_NO_ADDRESSES)
        self._keys, earlier = _pair_by_address(blocks) if addresses else _pair_by_size(blocks)
        if blocks and blocks[0].allocated is not None:
            # Blocks that outlast the whole trace show only in the totals. They become one block.
            rest = blocks[0].allocated - blocks[0].size - sum(earlier.values())
            if rest > 0:
                earlier[max(self._keys) + MAX_BLOCK] = rest
        for key, size in earlier.items():
            builder.live_from_start(self.id, key, size, site=builder.site(EARLIER))
            self.assumed.add(BEFORE_THE_START, size)
        self._live = earlier
        self._last_total = blocks[-1].allocated if blocks else None
        self._note_reserved(self._changes[0])

    def steps(self) -> Iterator[_Step]:
        keys = iter(self._keys)
        for each in self._changes:
            yield each.time, partial(self._apply, each, 0 if each.failed else next(keys))

    def finish(self) -> None:
        if self._last_total is not None and (gap := self._last_total - sum(self._live.values())):
            self.assumed.add(_TOTALS_DISAGREE, abs(gap))
        self.assumed.state(self._builder, self.name)

    def _apply(self, change: _Change, key: int) -> None:
        if change.failed:
            self._note_reserved(change)
            self._builder.failure(self.id, change.size)
            return
        if size := self._live.pop(key, 0):
            self._builder.free(self.id, key)
            if change.size > 0:
                self.assumed.add(ADDRESS_REUSED, size)
        elif change.size < 0:
            self.assumed.add(_NO_ALLOCATION, -change.size)
        if change.size > 0:
            self._live[key] = change.size
            site = self._stacks.site(change.thread, change.time)
            self._builder.allocate(self.id, key, change.size, site=site)
        self._note_reserved(change)

    def _note_reserved(self, change: _Change) -> None:
        # An allocator with no cache always says 0.
        if change.reserved:
            self._builder.state(self.id, change.reserved)


def _pair_by_address(changes: list[_Change]) -> tuple[list[int], dict[int, int]]:
    """Each change's block, and the sizes of the blocks that predate the trace."""
    first = {each.address or 0: each.size for each in reversed(changes)}
    earlier = {address: -size for address, size in first.items() if size < 0}
    return [each.address or 0 for each in changes], earlier


def _pair_by_size(changes: list[_Change]) -> tuple[list[int], dict[int, int]]:
    """As `_pair_by_address`, for a trace with none. A free ends the latest block of its size."""
    keys = list(range(len(changes)))
    earlier = {}
    live: dict[int, list[int]] = defaultdict(list)
    for index, each in enumerate(changes):
        if each.size > 0:
            live[each.size].append(index)
        elif live[-each.size]:
            keys[index] = live[-each.size].pop()
        else:
            earlier[index] = -each.size
    return keys, earlier


def _stage_steps(builder: TraceBuilder, spans: list[_Span]) -> Iterator[_Step]:
    stages: dict[int, int] = {}

    def begin(index: int) -> None:
        stages[index] = builder.begin_stage(spans[index].name)

    def end(index: int) -> None:
        builder.end_stage(stages.pop(index))

    spans.sort(key=lambda span: (span.time, -span.end))
    for index, span in enumerate(spans):
        yield span.time, partial(begin, index)
        yield span.end, partial(end, index)


def read(text: Iterable[str], head: str) -> Trace:
    """`head` is the start of `text`."""
    profile = _Profile(text, head)
    builder = TraceBuilder("profiler trace")
    stacks = _Stacks(builder, profile.calls)
    several = len({process for _, process in profile.changes}) > 1
    steps = list(_stage_steps(builder, profile.stages))
    devices = []
    # Accelerators first: a reader who has one is asking about it.
    for name, process in sorted(profile.changes, key=lambda key: (key[0] == "cpu", key)):
        label = f"{name} in process {process}" if several else name
        device = _Device(builder, label, profile.changes[name, process], stacks)
        if name in profile.capacities:
            builder.bounds(device.id, profile.capacities[name])
        steps += device.steps()
        devices.append(device)
    steps.sort(key=itemgetter(0))
    for time, step in steps:
        builder.at(round(time - steps[0][0]))
        step()
    for device in devices:
        device.finish()
    return builder.finish()
