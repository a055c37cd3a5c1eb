"""Where the host memory of a process and of its job is, in parts that add up."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

from lowtide import _core
from lowtide._base.tables import table_html, table_lines
from lowtide._core import format_bytes
from lowtide._measure.processes import command_of, process_html, process_lines
from lowtide.accelerators.table import HOST

_ALIGN = "<>>>"


@dataclass(frozen=True)
class Parts:
    """Resident bytes. A page that several processes map is divided among them."""

    tensors: int
    shared: int
    mapped: int
    other: int
    code: int
    total: int
    mapped_clean: int
    mapped_written: int
    budgeted: int
    """What a budget counts: all but `code` and `mapped_clean`."""


@dataclass(frozen=True)
class Process:
    pid: int
    rank: int | None
    command: str
    running: bool
    parts: Parts
    peak: int
    mapped_size: int
    devices: list[dict[str, Any]]


class Account:
    """What `account` found: `process` and `job` now, the job's `peak`, and its `processes`."""

    __module__ = "lowtide"

    def __init__(self, found: _core.Account) -> None:
        self._found = found
        self.processes = [_process(each) for each in found.processes]
        self._own = next(
            process
            for process, each in zip(self.processes, found.processes, strict=True)
            if each.own
        )
        self.process = self._own.parts
        self.job = _parts(found.parts)
        self.peak = _parts(found.peak)
        self.mapped_size = found.mapped_size
        self.budget = found.budget or None

    def to_dict(self) -> dict[str, Any]:
        return {
            "process": dataclasses.asdict(self.process),
            "job": dataclasses.asdict(self.job),
            "peak": dataclasses.asdict(self.peak),
            "mapped_size": self.mapped_size,
            "budget": self.budget,
            "processes": [dataclasses.asdict(process) for process in self.processes],
        }

    def __repr__(self) -> str:
        lines = [*table_lines(self._rows(), _ALIGN), *self._notes()]
        if len(self.processes) > 1:
            lines += ["", *process_lines(self._found)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        parts = table_html(self._rows(), _ALIGN, self._notes())
        return parts + process_html(self._found) if len(self.processes) > 1 else parts

    def _rows(self) -> list[list[str]]:
        def row(label: str, part: str) -> list[str]:
            sizes = (getattr(parts, part) for parts in (self.process, self.job, self.peak))
            return [label, *map(format_bytes, sizes)]

        def state_row(label: str, state: str) -> list[str]:
            running = [process for process in self.processes if process.running]
            sizes = (_host_bytes([self._own], state), _host_bytes(running, state))
            return [label, *map(format_bytes, sizes), ""]

        return [
            ["", "this process", "this job", "at its peak"],
            row("tensors", "tensors"),
            state_row("  allocated", "allocated"),
            state_row("  cached", "cached"),
            row("shared", "shared"),
            row("mapped files", "mapped"),
            row("  written", "mapped_written"),
            row("other", "other"),
            row("code", "code"),
            row("total", "total"),
        ]

    def _notes(self) -> list[str]:
        lines = []
        if self.mapped_size:
            lines.append(
                f"{format_bytes(self.mapped_size)} of files are mapped; "
                "only the pages that have been used count"
            )
        if self.budget:
            lines.append(
                f"{format_bytes(self.job.budgeted)} of the budget of "
                f"{format_bytes(self.budget)} is in use"
            )
        return lines


def account() -> Account:
    """Measures this process and its job, which takes some milliseconds for each process.

    Outside `lowtide run` and with no budget, the job is this process and its descendants.
    """
    return Account(_core.account())


def _host_bytes(processes: list[Process], state: str) -> int:
    devices = (device for process in processes for device in process.devices)
    return sum(device[state] for device in devices if device["name"] == HOST)


def _parts(found: _core.MemoryParts) -> Parts:
    names = (field.name for field in dataclasses.fields(Parts) if field.name != "mapped")
    sizes = {name: getattr(found, name) for name in names}
    return Parts(mapped=found.mapped_clean + found.mapped_written, **sizes)


def _process(found: _core.ProcessAccount) -> Process:
    figures = ("allocated", "reserved", "cached", "peak_allocated", "peak_reserved")
    return Process(
        pid=found.pid,
        rank=found.rank,
        command=command_of(found),
        running=found.running,
        parts=_parts(found.parts),
        peak=found.peak,
        mapped_size=found.mapped_size,
        devices=[
            {"name": pool.device} | {name: getattr(pool, name) for name in figures}
            for pool in found.pools
        ],
    )
