"""The table of `lowtide top`: a line for each job, and a row for each device of each process."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from rich.cells import cell_len
from rich.text import Text

from lowtide._base.text import printable
from lowtide._core import format_bytes
from lowtide._live.figures import PARTS, Figures
from lowtide._live.trends import Trends
from lowtide.accelerators.table import HOST

NO_JOBS = "No job of yours is running. Start one with `lowtide run`, or call lowtide.install()."

_Row = dict[str, str]

_COLUMNS = (
    *("pid", "rank", "device", "allocated", "reserved", "limit", "rss", *PARTS),
    *("spilled", "stalled", "trend", "per min", "stage", "command"),
)
_LEFT = {"device", "trend", "stage", "command"}
_STYLES = {"allocated": "bold", "trend": "cyan", "stage": "green"} | dict.fromkeys(PARTS, "blue")
# In a narrow terminal, these go in this order.
_SPARE = ("code", "tensors", "mapped", "shared", "reserved", "trend", "rss", "rank", "stalled")
_LEAST_COMMAND = 16
_LONGEST_STAGE = 24
_GAP = "  "
_NEARLY_FULL = 0.9
_OBSERVED = "* observed: the framework's own allocator runs this device"


def followed_sizes(figures: Figures) -> dict[Hashable, int]:
    """What each row's trend follows: all that a budget counts on the host, and else the tensors."""
    sizes: dict[Hashable, int] = {}
    for process in figures["processes"]:
        sizes |= {(process["pid"], each["name"]): each["allocated"] for each in process["devices"]}
        sizes[process["pid"], HOST] = process["account"]["budgeted"]
    return sizes


def draw(figures: Figures, trends: Trends, width: int | None) -> Text:
    """With no `width`, nothing is cut. The columns are padded here, since a rich Table takes ten
    times as long, and that time may be the job's."""
    if not figures["jobs"]:
        return Text(NO_JOBS)
    rows_of: dict[int, list[_Row]] = {job["pid"]: [] for job in figures["jobs"]}
    for process in figures["processes"]:
        rows_of[process["job"]] += _rows(process, trends, cut=width is not None)
    rows = [row for each in rows_of.values() for row in each]
    widths = _widths(rows, width)

    lines = [_line({name: name.upper() for name in widths}, widths, "reverse")]
    for job in figures["jobs"]:
        lines += [_job_line(job), *(_line(row, widths) for row in rows_of[job["pid"]])]
    if any(row["device"].endswith("*") for row in rows):
        lines.append(Text(_OBSERVED, "dim"))
    for line in lines:
        line.truncate(width or line.cell_len, overflow="ellipsis")
    return Text("\n").join(lines)


def _widths(rows: list[_Row], width: int | None) -> dict[str, int]:
    """Leaves out the columns that are empty, and those that do not fit."""
    longest = {name: max(cell_len(row.get(name, "")) for row in rows) for name in _COLUMNS}
    widths = {name: max(len(name), most) for name, most in longest.items() if most}
    widths["command"] = _LEAST_COMMAND
    for name in _SPARE:
        if width is not None and sum(widths.values()) + len(_GAP) * (len(widths) - 1) > width:
            widths.pop(name, None)
    return widths


def _line(row: _Row, widths: dict[str, int], style: str | None = None) -> Text:
    line = Text(style=style or "")
    for name, width in widths.items():
        cell = row.get(name, "")
        padding = " " * (width - cell_len(cell))
        if name != "command":
            cell = (cell + padding if name in _LEFT else padding + cell) + _GAP
        line.append(cell, None if style else _STYLES.get(name))
    return line


def _job_line(job: Figures) -> Text:
    used, budget = job["used"], job["budget"]
    line = Text(f"job {job['pid']}: {format_bytes(used)}", "bold")
    if budget:
        style = "red" if used > _NEARLY_FULL * budget else None
        line.append(f" of a budget of {format_bytes(budget)} ({used / budget:.0%})", style)
    return line


def _rows(process: Figures, trends: Trends, *, cut: bool) -> Iterator[_Row]:
    stage = printable(process["stage"] or "")
    if cut and len(stage) > _LONGEST_STAGE:
        stage = "…" + stage[1 - _LONGEST_STAGE :]
    devices = {device["name"]: device for device in process["devices"]}
    own = {
        "pid": str(process["pid"]),
        "rank": "" if process["rank"] is None else str(process["rank"]),
        "rss": _short(process["rss"]),
        "stage": stage,
        "command": "(stopped) " * process["stopped"] + printable(process["command"]),
    } | {part: _short(process["account"][part]) for part in PARTS}
    for name in sorted({HOST, *devices}, key=lambda name: (name != HOST, len(name), name)):
        change = trends.per_minute((process["pid"], name))
        yield (
            (own if name == HOST else {})
            | (_device_cells(devices[name]) if name in devices else {"device": HOST})
            | {"trend": trends.bars((process["pid"], name))}
            | ({} if change is None else {"per min": _change(change)})
        )


def _device_cells(device: Figures) -> _Row:
    bounds = [device[name] for name in ("limit", "budget", "capacity") if device[name]]
    return {
        "device": printable(device["name"]) + ("" if device["managed"] else "*"),
        "allocated": _short(device["allocated"]),
        "reserved": _short(device["reserved"]),
        "limit": _short(min(bounds)) if bounds else "",
        "spilled": _short(device["spilled"]) if device["spilled"] else "",
        "stalled": f"{device['stalled']:.1f}s" if device["spilled"] else "",
    }


def _change(size: float) -> str:
    return "0" if abs(size) < 1 << 20 else ("+" if size > 0 else "-") + _short(abs(size))


def _short(size: float) -> str:
    """Such as 226M and 1.4G, in powers of 1,024."""
    for unit in "KMGT":
        size /= 1024
        if size < 999.5 or unit == "T":
            break
    return "0" if size < 0.05 else f"{size:.1f}{unit}" if size < 9.95 else f"{size:.0f}{unit}"
