"""Starts a job. Where it can, it uses exec, so that no launcher process remains."""

from __future__ import annotations

import os
import sys

from lowtide import _core
from lowtide._base.switch import is_disabled
from lowtide._control import budget

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


def run_python(arguments: list[str], *, quiet: bool) -> NoReturn:
    """Replaces this process with `python ARGUMENTS`, which prints the summary as it exits."""
    if not is_disabled():
        _begin_job(quiet=quiet)
        os.environ["_LOWTIDE_MAIN_PID"] = str(os.getpid())
        os.environ["_LOWTIDE_QUIET"] = "1" if quiet else ""
    os.execv(sys.executable, [sys.executable, *arguments])


def run_command(command: list[str], *, quiet: bool) -> NoReturn:
    """Runs any program, and exits with its status. Raises OSError if it cannot be started."""
    import signal

    if not is_disabled():
        _begin_job(quiet=quiet)
    # Python ignores these two signals, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if quiet or is_disabled():
        os.execvp(command[0], command)

    from lowtide._job.summary import print_summary
    from lowtide._job.supervise import exit_with_status, run_to_end

    _core.join_job(watch=True)
    status = run_to_end(command)
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    print_summary()
    exit_with_status(status)


def _begin_job(*, quiet: bool) -> None:
    _core.begin_job(reads_at_exit=not quiet)
    budget.export_job()
    os.environ.pop("_LOWTIDE_MAIN_PID", None)
