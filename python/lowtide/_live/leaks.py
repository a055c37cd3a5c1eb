"""What a search for leaks found, as a dictionary and as text."""

from __future__ import annotations

import os
from collections.abc import Iterator

from lowtide import _core
from lowtide._base.tables import table_lines
from lowtide._base.text import printable
from lowtide._core import format_bytes
from lowtide._live.figures import Figures

_MOST_ROWS = 10
_MOST_FRAMES = 12

_PARTS = {
    "other": "other memory: malloc's, and Python's objects",
    "tensors": "older tensors, whose pages are being written for the first time",
    "shared": "shared memory",
    "mapped": "written pages of mapped files",
}
_NEXT_FOR_PART = {
    "other": "To find its lines, restart the job with `lowtide run --malloc` and search again; "
    "that covers blocks from 64 KiB. For smaller objects, use `memray attach {pid}`.",
    "shared": "Batches that are kept from a DataLoader, and tensors after share_memory_(), are "
    "shared. `pmap -x {pid}` lists the pieces.",
    "tensors": "A tensor from empty() or zeros() takes memory as it is written, up to its size.",
    "mapped": "`pmap -x {pid}` names the files.",
}
_NEXT_FOR_DEVICE = (
    "lowtide only observes {name}. To find the lines, restart the job with `lowtide run --cuda` "
    "and search again, or give the framework's own memory snapshot to `lowtide report`."
)
_OBSTACLES = {
    "no_pool": "It has used no pool, so only its account was followed.",
    "stopped": "It was stopped or gave no answer for part of that time.",
    "ended": "It ended before the search did.",
    "too_many_blocks": "Its lines were followed only until it had too many new blocks or stacks.",
}
_NOT_LEAKS = {
    "unclear": "Grew too little, too seldom or too late to tell:",
    "levelled": "Grew and then levelled off, as a cache or a warm-up does:",
}


def to_dict(pid: int, report: _core.LeakReport) -> Figures:
    """Only what is still growing is in `sites`, `parts` and `processes`."""
    lines = [_growth(each) | _site(each) for each in report.lines]
    parts = [_growth(each) | {"name": each.name} for each in report.parts]
    return {
        "pid": pid,
        "command": report.command.decode(errors="replace"),
        "seconds": round(report.seconds, 3),
        "allocations": report.allocations,
        "verdict": report.verdict.name,
        "obstacle": None if report.obstacle.name == "none" else report.obstacle.name,
        "sites": [each for each in lines if each["trend"] == "growing"],
        "parts": [each for each in parts if each["trend"] == "growing"],
        "processes": [
            _growth(each) | {"pid": each.pid, "command": each.command.decode(errors="replace")}
            for each in report.processes
        ],
        "not_leaks": [each for each in lines + parts if each["trend"] != "growing"],
    }


def _growth(growth: _core.Growth) -> Figures:
    return {"grown": growth.size, "rate": round(growth.rate), "trend": growth.trend.name}


def _site(line: _core.GrownLine) -> Figures:
    stack = [_frame(frame) for frame in line.stack]
    return _frame(line.frame) | {"blocks": line.blocks, "device": line.device, "stack": stack}


def _frame(frame: _core.Frame) -> Figures:
    function = frame.function.decode(errors="replace")
    return {"file": frame.file.decode(errors="replace"), "line": frame.line, "function": function}


def to_text(found: Figures) -> str:
    """Of the result of `to_dict`."""
    return "\n\n".join("\n".join(lines) for lines in _paragraphs(found))


def _paragraphs(found: Figures) -> Iterator[list[str]]:
    watched = (
        f"Watched process {found['pid']} ({printable(found['command'])}) for "
        f"{found['seconds']:.3g} s, in which it allocated {found['allocations']:,} blocks."
    )
    obstacle = _OBSTACLES.get(found["obstacle"])
    yield [_headline(found), f"{watched} {obstacle}" if obstacle else watched]

    growing = sorted(found["sites"] + found["parts"], key=lambda each: -each["rate"])
    if growing := growing + found["processes"]:
        yield _table(growing)
    if found["sites"] and len(stack := found["sites"][0]["stack"]) > 1:
        frames = [f"  {_place(frame)}" for frame in stack[:_MOST_FRAMES]]
        yield ["The first line's blocks come from here, innermost call first:", *frames]
    for trend, heading in _NOT_LEAKS.items():
        if entries := [each for each in found["not_leaks"] if each["trend"] == trend]:
            yield [heading, *_table(entries)]
    if steps := [*_next_steps(found)]:
        yield steps


def _headline(found: Figures) -> str:
    def per_hour(entries: list[Figures]) -> str:
        return f"{format_bytes(3600 * sum(each['rate'] for each in entries))} an hour"

    return {
        "tensors": f"Tensors keep growing, by {per_hour(found['sites'] or found['parts'][:1])}.",
        "outside": f"Memory outside the tensors keeps growing, by {per_hour(found['parts'])}.",
        "other_process": "This process is steady, but another of its job keeps growing.",
        "cannot_tell": "Cannot tell whether it leaks.",
        "none": "No leak: nothing kept growing.",
    }[found["verdict"]]


def _next_steps(found: Figures) -> Iterator[str]:
    pid = found["pid"]
    if found["sites"]:
        yield "Those lines made the tensors. Look for what keeps them: a list, a cache, or a graph."
    for part in found["parts"]:
        yield _NEXT_FOR_PART.get(part["name"], _NEXT_FOR_DEVICE).format(pid=pid, name=part["name"])
    for process in found["processes"][:1]:
        yield f"Next: `lowtide leaks {process['pid']}`."
    in_doubt = {"cannot_tell": True, "none": found["not_leaks"]}.get(found["verdict"])
    if in_doubt and found["obstacle"] != "ended":
        longer = max(30, 4 * round(found["seconds"]))
        yield f"To span more steps or epochs: `lowtide leaks {pid} --seconds {longer}`."


def _table(entries: list[Figures]) -> list[str]:
    rows = [["rate", "grown", "blocks", "device", "where"]] + [
        [
            f"{format_bytes(each['rate'])}/s",
            format_bytes(each["grown"]),
            f"{each['blocks']:,}" if "blocks" in each else "",
            printable(each.get("device", "")),
            _where(each),
        ]
        for each in entries[:_MOST_ROWS]
    ]
    return table_lines(rows, align=">>><<")


def _where(entry: Figures) -> str:
    if "pid" in entry:
        return f"process {entry['pid']} ({printable(entry['command'])})"
    if "name" in entry:
        return _PARTS.get(entry["name"], f"tensors on {printable(entry['name'])}")
    return _place(entry)


def _place(frame: Figures) -> str:
    if not frame["file"]:
        return "a thread that runs no Python"
    file = frame["file"].rpartition("-packages/")[2].removeprefix(os.getcwd() + os.sep)
    return printable(f"{file}:{frame['line']} in {frame['function']}")
