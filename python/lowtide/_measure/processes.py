"""A table of a job's processes, for its account and its summary."""

from __future__ import annotations

from lowtide import _core
from lowtide._base.tables import table_html, table_lines
from lowtide._core import format_bytes

_MOST_ROWS = 100
_COMMAND_WIDTH = 60
_ALIGN = ">>><<"


def command_of(process: _core.ProcessAccount) -> str:
    """On one line, and with nothing that a terminal would act on."""
    text = process.command.decode(errors="replace")
    return "".join(each if each.isprintable() else " " for each in text).strip()


def process_lines(job: _core.Account) -> list[str]:
    rows, notes = _table(job)
    return [*table_lines(rows, _ALIGN), *notes]


def process_html(job: _core.Account) -> str:
    rows, notes = _table(job)
    return table_html(rows, _ALIGN, notes)


def _table(job: _core.Account) -> tuple[list[list[str]], list[str]]:
    """A row for each process, in order of pid. In a very large job, only for the fullest."""
    fullest = sorted(job.processes, key=highest, reverse=True)
    listed = sorted(fullest[:_MOST_ROWS], key=lambda process: process.pid)
    rows = [["pid", "rank", "peak", "peak allocated / reserved", "command"]]
    for process in listed:
        command = command_of(process)
        rows.append(
            [
                str(process.pid),
                "-" if process.rank is None else str(process.rank),
                format_bytes(process.peak) if process.peak else "-",
                ", ".join(map(_describe, process.pools)) or "-",
                command
                if len(command) <= _COMMAND_WIDTH
                else command[: _COMMAND_WIDTH - 3] + "...",
            ]
        )
    more = len(fullest) - len(listed) + job.unlisted
    return rows, [f"and {more:,} more"] if more else []


def highest(process: _core.ProcessAccount) -> tuple[int, int]:
    return sum(pool.peak_reserved for pool in process.pools), process.peak


def _describe(pool: _core.PoolFigures) -> str:
    sizes = f"{format_bytes(pool.peak_allocated)} / {format_bytes(pool.peak_reserved)}"
    return f"{pool.device} {sizes}" if pool.exact else f"{pool.device} {sizes} at exit"
