"""`lowtide leaks`: finds what keeps growing in a running process."""

from __future__ import annotations

import argparse
import contextlib
import json
import sys

from lowtide import _core

_LARGEST_PID = 2**31 - 1


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "leaks",
        help="find the lines whose memory keeps growing in a running process",
        description="Watch a running process, and print what grew and stayed. Ctrl-C ends early.",
    )
    parser.add_argument("pid", type=int, help="a process that `lowtide top` lists")
    parser.add_argument(
        "--seconds", type=float, default=30, help="how long to watch: several steps (default 30)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(execute=lambda options: _execute(parser, options))


def _execute(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    from lowtide._live.leaks import to_dict, to_text

    if not 0 < options.pid <= _LARGEST_PID:
        parser.error(f"{options.pid} is not a process id")
    try:
        search = _core.LeakSearch(options.pid, options.seconds)
    except ValueError as error:
        print(f"lowtide: error: {error}.", file=sys.stderr)
        return 1
    if sys.stderr.isatty():
        print(f"lowtide: watching for {options.seconds:g} s; Ctrl-C ends early", file=sys.stderr)
    with contextlib.suppress(KeyboardInterrupt):
        while search.step():
            pass
    found = to_dict(options.pid, search.report())
    del search  # The job is back at full speed before any output can block.
    print(json.dumps(found, indent=2) if options.json else to_text(found))
    return 0
