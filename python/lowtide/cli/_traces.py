"""What the commands that read a trace have in common."""

from __future__ import annotations

import argparse
import os
import sys

from lowtide._base.text import printable
from lowtide._core import Trace, TraceError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

FORMATS = "a lowtide trace, a PyTorch snapshot, a profiler trace or a lifetime list, gzipped or not"

_LARGE_FILE = 20 << 20


def add_file_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help=FORMATS)


def one_file(path: str) -> str:
    """`path`, or the one rank's file of the job that it names."""
    from lowtide.traces import jobs

    others = [] if os.path.exists(path) else jobs.beside(path)
    ranks = [each.path for each in others if each.pid is None]
    if len(ranks) > 1:
        raise TraceError(
            f"{printable(path)} names a job of {len(ranks)} ranks. Choose the file of one, such "
            f"as {printable(ranks[0])}"
        )
    return ranks[0] if ranks else path


def read(path: str) -> Trace:
    from lowtide.traces import load

    note_if_large(path)
    trace = load(path)
    note_if_cut_off(trace.complete)
    return trace


def note_if_large(path: str) -> None:
    if os.path.isfile(path) and os.path.getsize(path) > _LARGE_FILE:
        note(f"reading {printable(path)}")


def note_if_cut_off(complete: bool) -> None:
    if not complete:
        note("the trace was cut off, or is still being written; this covers it up to the cut")


def write(path: str, sources: list[str], save: Callable[[], object]) -> None:
    """Calls `save`, which writes to `path`, unless that would destroy one of the `sources`."""
    existing = filter(os.path.exists, sources)
    if os.path.exists(path) and any(os.path.samefile(path, each) for each in existing):
        raise TraceError(f"{printable(path)} is the trace itself. Choose another name with -o")
    try:
        save()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise TraceError(f"cannot write {printable(path)}: {error.strerror}") from None


def note(text: str) -> None:
    print(f"lowtide: {text}", file=sys.stderr, flush=True)
