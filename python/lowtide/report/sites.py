"""The table of what was live at the peak, by the line of code that asked for it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from html import escape

from lowtide._core import Trace, format_bytes
from lowtide.traces.values import Frame

_MAX_FRAMES = 24
_MAX_TEXT = 160
# The smaller sites are only added up, so that a million of them take no longer.
_MAX_SITES = 5000
_FRAMEWORK = re.compile(r"(^|[/\\])(torch|numpy|cupy)[/\\]|^<(frozen|built-in)")


@dataclass
class _Row:
    stack: list[Frame]  # of its largest site
    size: int = 0
    blocks: int = 0


def site_table(trace: Trace, shares: list[tuple[int, int, int]], max_rows: int) -> str:
    """`shares` has each site's number, bytes and blocks, the largest first."""
    if not shares:
        return "<p>Nothing was live.</p>"
    total = sum(size for _, size, _ in shares)
    rows: dict[Frame | None, _Row] = {}
    for site, size, blocks in shares[:_MAX_SITES]:
        stack = trace.frames(site)
        row = rows.setdefault(_user_frame(stack), _Row(stack))
        row.size += size
        row.blocks += blocks
    shown = sorted(rows.items(), key=lambda item: -item[1].size)[:max_rows]
    lines = [_line(_site(frame, row.stack), row.size, row.blocks, total) for frame, row in shown]
    if blocks := sum(blocks for *_, blocks in shares) - sum(row.blocks for _, row in shown):
        rest = total - sum(row.size for _, row in shown)
        lines.append(_line("all other call sites", rest, blocks, total))
    head = "<tr><th>Size<th colspan=2>Share<th>Blocks<th>Call site"
    table = f"<table>{head}{''.join(lines)}</table>"
    if [*rows] == [None] and trace.source == "lowtide":
        table += '<p class="hint">For call sites, record with <code>--call-sites</code>.</p>'
    return table


def _user_frame(stack: list[Frame]) -> Frame | None:
    """The innermost frame that is not the framework's own."""
    own = (frame for frame in stack if frame[0] and not _FRAMEWORK.search(frame[0]))
    return next(own, stack[0] if stack else None)


def _line(site: str, size: int, blocks: int, total: int) -> str:
    share = size / total if total else 0
    return (
        f'<tr><td title="{size:,} bytes">{format_bytes(size)}<td>{share:.1%}'
        f'<td><div class="bar" style="width:{share:.1%}"></div><td>{blocks:,}<td>{site}'
    )


def _site(frame: Frame | None, stack: list[Frame]) -> str:
    if frame is None:
        return "no call site was recorded"
    file, line, function = frame
    label = _describe(("/".join(file.split("/")[-2:]), line, function))
    if len(stack) == 1:
        return label
    lines = [_describe(each) for each in stack[:_MAX_FRAMES]] + ["…"] * (len(stack) > _MAX_FRAMES)
    return f"<details><summary>{label}</summary>{'<br>'.join(lines)}</details>"


def _describe(frame: Frame) -> str:
    file, line, function = frame
    place = f" <span>{escape(file[-_MAX_TEXT:])}:{line}</span>" if file else ""
    return escape(function[:_MAX_TEXT]) + place
