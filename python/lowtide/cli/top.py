"""`lowtide top`: a live view of this user's jobs."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import select
import sys
import termios
import time
import tty
from collections.abc import Iterator

from lowtide import _core
from lowtide._live.figures import look
from lowtide._live.trends import Trends

_INTERVAL = 1.0  # seconds


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "top",
        help="show the memory of your running jobs, live",
        description="Show the memory of each process and device of your jobs. Press q to quit.",
    )
    parser.add_argument("--once", action="store_true", help="print one table, as in a pipe")
    parser.add_argument("--json", action="store_true", help="print JSON, once")
    parser.set_defaults(execute=_execute)


def _execute(options: argparse.Namespace) -> int:
    viewer = _core.Viewer()
    if options.json:
        print(json.dumps(look(viewer), indent=2))
        return 0

    from rich.console import Console
    from rich.live import Live

    from lowtide._live.screen import draw, followed_sizes

    console, trends = Console(), Trends()
    if options.once or not console.is_interactive:
        width = console.width if console.is_terminal else None
        console.print(draw(look(viewer), trends, width), soft_wrap=width is None)
        return 0
    live = Live(console=console, screen=True, auto_refresh=False)
    with contextlib.suppress(KeyboardInterrupt), _keyboard() as keys, live:
        while True:
            figures = look(viewer)
            trends.add(time.monotonic(), followed_sizes(figures))
            live.update(draw(figures, trends, console.width), refresh=True)
            if select.select(keys, [], [], _INTERVAL)[0] and os.read(keys[0], 64) in (b"q", b""):
                break
    return 0


@contextlib.contextmanager
def _keyboard() -> Iterator[list[int]]:
    """The descriptor on which each key arrives as it is pressed, if there is one."""
    if sys.stdin is None or not sys.stdin.isatty():
        yield []
        return
    keys = sys.stdin.fileno()
    before = termios.tcgetattr(keys)
    tty.setcbreak(keys)
    try:
        yield [keys]
    finally:
        termios.tcsetattr(keys, termios.TCSADRAIN, before)
