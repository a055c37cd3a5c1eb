"""`lowtide replay`: whether a traced job fits under lowtide."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lowtide._base.tables import table_lines
from lowtide._base.text import printable
from lowtide._core import format_bytes, parse_capacity, replay_models
from lowtide.accelerators.table import HOST
from lowtide.cli._traces import add_file_argument, note, one_file, read

TYPE_CHECKING = False
if TYPE_CHECKING:
    from lowtide.traces import Replay


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "replay",
        help="tell how a traced job would fare under lowtide",
        description="Run a trace through lowtide's pool on a simulated device.",
    )
    add_file_argument(parser)
    parser.add_argument(
        "--as", dest="model", choices=replay_models(), default="cuda", help="the kind of device"
    )
    parser.add_argument("--capacity", type=_capacity, help="its size, such as 24GiB")
    parser.add_argument("--repeat", type=_count, default=1, metavar="N", help="play it N times")
    parser.add_argument("--json", action="store_true", help="print JSON, with sizes in bytes")
    parser.set_defaults(execute=_execute)


def _capacity(text: str) -> int:
    try:
        return parse_capacity(printable(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _count(text: str) -> int:
    from lowtide.traces.replaying import MAX_REPETITIONS

    if not (text.isdecimal() and 0 < int(text) <= MAX_REPETITIONS):
        raise argparse.ArgumentTypeError(f"use a whole number from 1 to {MAX_REPETITIONS}")
    return int(text)


def _execute(options: argparse.Namespace) -> int:
    import dataclasses
    import json

    from lowtide.traces import replay

    trace = read(one_file(options.file))
    with _progress() as show:
        replays = replay(trace, options.model, options.capacity, options.repeat, show)
    if options.json:
        about = {"source": trace.source, "complete": trace.complete, "as": options.model}
        devices = [dataclasses.asdict(each) for each in replays]
        print(json.dumps(about | {"assumptions": trace.assumptions, "devices": devices}, indent=2))
    else:
        texts = [_describe(each, options) for each in replays]
        print("\n\n".join(texts) or "The trace has no devices.")
        for each in trace.assumptions:
            print(f"assumed: {printable(each)}")
    return 0


def _describe(replay: Replay, options: argparse.Namespace) -> str:
    reserved = format_bytes(replay.peak_reserved) + (" until it failed" * replay.out_of_memory)
    if replay.recorded_peak_reserved is not None:
        reserved += f" (recorded: {format_bytes(replay.recorded_peak_reserved)})"
    calls = f"{replay.driver_calls:,}, about {replay.driver_seconds * 1000:,.1f} ms"
    if options.repeat > 1:
        calls += f" (by repetition: {', '.join(map(str, replay.driver_calls_by_repetition))})"
    rows = {"peak live": format_bytes(replay.peak_live)}
    if replay.fatal_request:
        rows["fatal request"] = f"{format_bytes(replay.fatal_request)}, refused in the recording"
    rows |= {"peak reserved": reserved, "driver calls": calls}
    rows["smallest capacity"] = format_bytes(replay.smallest_capacity)
    if replay.may_need_more:
        rows["smallest capacity"] = f"at least {rows['smallest capacity']}"
    if replay.mapped_files is not None and replay.other_memory is not None:
        whole = replay.smallest_capacity + replay.mapped_files + replay.other_memory
        rows["smallest capacity"] += f" for the pool; {format_bytes(whole)} with what was outside"
        rows["outside the pool"] = (
            f"{format_bytes(replay.mapped_files)} of mapped files, such as weights, and "
            f"{format_bytes(replay.other_memory)} of other memory"
        )
    if replay.may_need_more:
        rows["it may need more"] = replay.may_need_more
    if options.capacity:
        rows[f"fits {format_bytes(replay.capacity)}"] = _answer(replay)
    lines = [f"{printable(replay.name)}, replayed as {options.model}"]
    lines += (f"  {line}" for line in table_lines(rows.items(), align="<<"))
    if replay.failure:
        lines.append(f"  {replay.failure.removeprefix('lowtide: ')}")
    return "\n".join(lines)


def _answer(replay: Replay) -> str:
    if replay.fits is None:
        return "cannot tell: only what was recorded is known to fit"
    if not replay.fits:
        pool_fits = not replay.out_of_memory and replay.mapped_files is not None
        return "no: the pool would, but not with what was outside" if pool_fits else "no"
    if replay.name == HOST and replay.mapped_files is None:
        return "yes, for the pool alone: the trace does not say what was outside it"
    return "yes"


@contextmanager
def _progress() -> Iterator[Callable[[str, int, float], None]]:
    """Silent for a second. Then it shows a bar on a terminal, or adds a few lines to a log."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    bar = Progress(*columns, console=console, transient=True, auto_refresh=False)
    task = bar.add_task("", total=1)
    due = time.monotonic() + 1

    def show(name: str, number: int, done: float) -> None:
        nonlocal due
        if time.monotonic() < due:
            return
        due = time.monotonic() + (0.1 if console.is_interactive else 5)
        text = f"replaying {printable(name)[:40]}: pass {number}"
        if console.is_interactive:
            bar.update(task, description=text, completed=done, refresh=True)
            bar.start()
        else:
            note(f"{text}, {done:.0%}")

    try:
        yield show
    finally:
        bar.live.stop()
