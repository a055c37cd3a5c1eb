"""Writes a trace as a PyTorch memory snapshot.

A trace has no segments. Those of the snapshot are the ranges of addresses that its blocks used.
"""

from __future__ import annotations

import os
import pickle
from collections import defaultdict, deque
from functools import cache
from typing import Any, NamedTuple

from lowtide._base.files import replacing
from lowtide._core import Trace, TraceEvent
from lowtide.traces.values import device_numbers

MAX_ENTRIES = 1_000_000

_PROTOCOL = 4  # the newest that PyTorch's viewer reads
_PAGE = 2 << 20
_ALIGNMENT = 512


class _Block(NamedTuple):
    address: int
    size: int
    stream: int
    pool: int
    frames: list[dict[str, Any]]


def export_snapshot(
    trace: Trace, path: str | os.PathLike[str], max_entries: int = MAX_ENTRIES
) -> int:
    """Writes a file for PyTorch's viewer. Returns how many early entries it left out.

    Like PyTorch, it keeps the latest `max_entries` entries of each device's history.
    """
    devices = [_Device(each.addresses, max_entries) for each in trace.devices]
    annotations = _play_events(trace, devices)
    if any(each.overlaps() for each in devices):
        devices = [_Device(False, max_entries) for _ in devices]
        _play_events(trace, devices)
    numbered = dict(zip(device_numbers(trace), devices, strict=True))
    snapshot = {
        "segments": [each for index in numbered for each in numbered[index].segments(index)],
        "device_traces": [
            list(numbered[index].entries) if index in numbered else []
            for index in range(max(numbered, default=-1) + 1)
        ],
        "external_annotations": annotations,
    }
    with replacing(path) as file:
        pickle.dump(snapshot, file, _PROTOCOL)
    return sum(each.entry_count - len(each.entries) for each in devices)


def _play_events(trace: Trace, devices: list[_Device]) -> list[dict[str, Any]]:
    """Plays the trace to `devices`, and returns its stages as annotations."""
    annotations = []

    @cache
    def frames(site: int) -> list[dict[str, Any]]:
        stack = trace.frames(site)
        return [{"filename": file, "line": line, "name": name} for file, line, name in stack]

    for event in trace.events():
        kind = event.kind
        if kind in ("live", "allocate"):
            devices[event.device].allocate(event, frames(event.site))
        elif kind == "free":
            devices[event.device].free(event)
        elif kind == "failure":
            devices[event.device].fail(event)
        elif kind in ("begin_stage", "end_stage"):
            stage = "START" if kind == "begin_stage" else "END"
            note = {"stage": stage, "name": event.text, "device": 0, "time_us": event.time}
            annotations.append(note)
    return annotations


class _Device:
    def __init__(self, addresses: bool, max_entries: int) -> None:
        self.entries: deque[dict[str, Any]] = deque(maxlen=max_entries)
        self.entry_count = 0
        self._addresses = addresses
        self._live: dict[int, _Block] = {}
        self._page_ends: dict[
            int, int
        ] = {}  # by page, the furthest end of a block that began in it
        self._free_addresses: dict[int, list[int]] = defaultdict(list)  # by size
        self._top = _PAGE

    def allocate(self, event: TraceEvent, frames: list[dict[str, Any]]) -> None:
        address = event.block if self._addresses else self._invent_address(event.size)
        block = _Block(address, event.size, event.stream, event.pool, frames)
        self._live[event.block] = block
        page = address - address % _PAGE
        self._page_ends[page] = max(self._page_ends.get(page, page + 1), address + block.size)
        if event.kind == "allocate":
            self._enter("alloc", block, event.time)

    def free(self, event: TraceEvent) -> None:
        if block := self._live.pop(event.block, None):
            self._enter("free_requested", block, event.time)
            self._enter("free_completed", block, event.time)
            if not self._addresses:
                self._free_addresses[block.size].append(block.address)

    def fail(self, event: TraceEvent) -> None:
        entry = self._enter("oom", _Block(0, event.size, 0, 0, []), event.time)
        del entry["addr"]
        entry["device_free"] = 0

    def overlaps(self) -> bool:
        end = 0
        for block in self._by_address():
            if block.address < end:
                return True
            end = block.address + block.size
        return False

    def segments(self, device: int) -> list[dict[str, Any]]:
        ranges: list[list[int]] = []
        for page, reach in sorted(self._page_ends.items()):
            if not ranges or page >= ranges[-1][1]:
                ranges.append([page, page])
            ranges[-1][1] = max(ranges[-1][1], reach + -reach % _PAGE)
        blocks = deque(self._by_address())
        segments = []
        for start, end in ranges:
            inside = []
            while blocks and blocks[0].address < end:
                inside.append(blocks.popleft())
            segments.append(_segment(device, start, end, inside))
        return segments

    def _by_address(self) -> list[_Block]:
        return sorted(self._live.values(), key=lambda block: block.address)

    def _invent_address(self, size: int) -> int:
        if self._free_addresses[size]:
            return self._free_addresses[size].pop()
        address = self._top
        self._top += (size // _ALIGNMENT + 1) * _ALIGNMENT
        return address

    def _enter(self, action: str, block: _Block, time: int) -> dict[str, Any]:
        entry = {
            "action": action,
            "addr": block.address,
            "size": block.size,
            "stream": block.stream,
            "time_us": time,
            "frames": block.frames,
        }
        if block.pool:
            entry["pool_id"] = (0, block.pool)
        self.entries.append(entry)
        self.entry_count += 1
        return entry


def _segment(device: int, start: int, end: int, live: list[_Block]) -> dict[str, Any]:
    """Fills the gaps with inactive blocks, because the viewer needs every byte covered."""
    blocks = []

    def add(address: int, size: int, state: str, frames: list[dict[str, Any]]) -> None:
        if size:
            sizes = {"size": size, "requested_size": 0 if state == "inactive" else size}
            blocks.append({"address": address, **sizes, "state": state, "frames": frames})

    at = start
    for block in live:
        add(at, block.address - at, "inactive", [])
        add(block.address, block.size, "active_allocated", block.frames)
        at = block.address + block.size
    add(at, end - at, "inactive", [])
    used = sum(block.size for block in live)
    return {
        "device": device,
        "address": start,
        "total_size": end - start,
        "allocated_size": used,
        "active_size": used,
        "requested_size": used,
        "stream": live[0].stream if live else 0,
        "segment_type": "large",
        "segment_pool_id": (0, live[0].pool if live else 0),
        "is_expandable": False,
        "frames": [],
        "blocks": blocks,
    }
