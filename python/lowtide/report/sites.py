"""Groups blocks by the line of code that asked for them."""

from __future__ import annotations

from typing import TypedDict

from lowtide._core import Trace, calling_frame
from lowtide.traces.values import Frame

_MAX_TEXT = 160
# The smaller sites are only added up, so that a million of them take no longer.
_MAX_SITES = 5000
_UNKNOWN: Frame = "", 0, "(no call site was recorded)"
_OTHERS: Frame = "", 0, "(all other call sites)"


class SiteRow(TypedDict):
    file: str
    line: int
    function: str
    bytes: int
    blocks: int
    stack: list[Frame]  # of its largest site, innermost first


def site_rows(trace: Trace, shares: list[tuple[int, int, int]], max_rows: int) -> list[SiteRow]:
    """`shares` has each site's number, bytes and blocks, the largest first."""
    rows: dict[Frame, SiteRow] = {}
    for site, size, blocks in shares[:_MAX_SITES]:
        stack = trace.frames(site)
        frame = _user_frame(stack)
        row = rows.setdefault(frame, _row(frame, stack))
        row["bytes"] += size
        row["blocks"] += blocks
    shown = sorted(rows.values(), key=lambda row: -row["bytes"])[:max_rows]
    if blocks := sum(blocks for *_, blocks in shares) - sum(row["blocks"] for row in shown):
        rest = sum(size for _, size, _ in shares) - sum(row["bytes"] for row in shown)
        shown.append(_row(_OTHERS, [], rest, blocks))
    return shown


def describe(frame: Frame) -> tuple[str, str]:
    """Its function, and its place or nothing."""
    file, line, function = frame
    return function[:_MAX_TEXT], f"{file[-_MAX_TEXT:]}:{line}" if file else ""


def short_frame(row: SiteRow) -> Frame:
    return "/".join(row["file"].split("/")[-2:]), row["line"], row["function"]


def _row(frame: Frame, stack: list[Frame], size: int = 0, blocks: int = 0) -> SiteRow:
    file, line, function = frame
    return SiteRow(file=file, line=line, function=function, bytes=size, blocks=blocks, stack=stack)


def _user_frame(stack: list[Frame]) -> Frame:
    files = [file.encode(errors="replace") for file, _, _ in stack]
    return stack[calling_frame(files)] if stack else _UNKNOWN
