"""`lowtide export`: a trace as a PyTorch memory snapshot."""

from __future__ import annotations

import argparse

from lowtide._base.text import printable
from lowtide.cli._traces import add_file_argument, note, one_file, read, write


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "export",
        help="convert a trace for PyTorch's memory viewer",
        description="Write a trace as a PyTorch memory snapshot.",
    )
    add_file_argument(parser)
    parser.add_argument("-o", "--output", default="snapshot.pickle", help="default: %(default)s")
    parser.set_defaults(execute=_execute)


def _execute(options: argparse.Namespace) -> int:
    from lowtide.traces import export_snapshot

    trace = read(path := one_file(options.file))
    for each in trace.assumptions if trace.complete else ():
        note(f"assumed: {printable(each)}")

    def save() -> None:
        if dropped := export_snapshot(trace, options.output):
            note(f"the snapshot leaves out the earliest {dropped:,} entries of the history")

    write(options.output, [path], save)
    print(f"Wrote {printable(options.output)}")
    return 0
