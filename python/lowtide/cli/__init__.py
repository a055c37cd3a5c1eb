"""The `lowtide` command.

Each subcommand is a module with `register`. A job waits for `run` to start, so only the
subcommand that is named is loaded.
"""

import argparse
import os
import sys

from lowtide._base.errors import AdapterError
from lowtide._core import TraceError, version

_COMMANDS = ("run", "top", "leaks", "metrics", "info", "replay", "report", "export", "prepare")

# A shell's status for a command that SIGPIPE has ended.
_READER_GONE = 141


def main() -> int:
    try:
        try:
            return _run()
        finally:
            if sys.stdout is not None:
                sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes both streams once more as it exits.
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, 1)
        os.dup2(nowhere, 2)
        return _READER_GONE


def _run() -> int:
    parser = argparse.ArgumentParser(
        prog="lowtide",
        description="A caching memory manager for machine learning.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"lowtide {version}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in [name for name in sys.argv[1:2] if name in _COMMANDS] or _COMMANDS:
        __import__(f"lowtide.cli.{name}", fromlist=["register"]).register(commands)
    options = parser.parse_args()
    try:
        status: int = options.execute(options)
    except (AdapterError, TraceError) as error:
        print(f"lowtide: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status
