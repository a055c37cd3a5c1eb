"""A report as text for a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from lowtide._base.tables import table_lines
from lowtide._base.text import printable
from lowtide._core import format_bytes
from lowtide.report.process import SITE_TABLES, Device, Process, figures, overview, worst
from lowtide.report.sites import SiteRow, describe, short_frame

_MAX_ROWS = 10


def render(processes: list[Process], notes: list[str]) -> str:
    several = len(processes) > 1
    parts = ["\n".join(_overview(processes))] if several else []
    for process in processes:
        parts += [f"== {printable(process.label)} =="] * several
        sections = ["\n".join(_section(each)) for each in process.devices]
        parts += [*(sections or ["The trace has no devices."]), "\n".join(_assumed(process))]
    return "\n\n".join(filter(None, [*parts, "\n".join(map(printable, notes))]))


def summary(processes: list[Process], notes: list[str]) -> str:
    """Of several processes, it explains the verdicts of the worst."""
    several = len(processes) > 1
    labels = {each: f"{printable(each.label)}, " * several for each in processes}
    first = worst(processes)
    lines = _overview(processes) if several else []
    lines += (labels[first] + _verdict(each) for each in first.devices)
    lines += (line for each in processes for line in _assumed(each, labels[each]))
    return "\n".join([*lines, *map(printable, notes)]) or "The trace has no devices."


def _overview(processes: list[Process]) -> list[str]:
    rows = [[printable(cell) for cell in row] for row in overview(processes)]
    return table_lines(rows, align="<<>>><")


def _verdict(device: Device) -> str:
    return f"{printable(device['name'])}: {device['verdict']}. {device['explanation']}"


def _assumed(process: Process, label: str = "") -> list[str]:
    return [f"{label}assumed: {printable(each)}" for each in process.trace.assumptions]


def _section(device: Device) -> Iterator[str]:
    yield _verdict(device)
    rows = [(label.lower(), text) for label, text, _ in figures(device)]
    yield textwrap.indent("\n".join(table_lines(rows, align="<>")), "  ")
    for key, heading in SITE_TABLES.items():
        if any(row["stack"] for row in device[key]):
            yield f"  {heading.lower()}:"
            yield textwrap.indent("\n".join(_sites(device[key])), "    ")


def _sites(rows: list[SiteRow]) -> list[str]:
    table = []
    for row in rows[:_MAX_ROWS]:
        blocks = f"{row['blocks']:,} block{'s' * (row['blocks'] != 1)}"
        site = " ".join(describe(short_frame(row)))
        table.append((format_bytes(row["bytes"]), blocks, printable(site)))
    if rest := sum(row["bytes"] for row in rows[_MAX_ROWS:]):
        table.append((format_bytes(rest), "", "(all other call sites)"))
    return table_lines(table, align=">><")
