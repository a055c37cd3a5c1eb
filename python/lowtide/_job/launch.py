"""Starts a job. Where it can, it uses exec, so that no launcher process remains."""

from __future__ import annotations

import os
import signal
import sys

from lowtide import _bootstrap
from lowtide._base.switch import is_disabled
from lowtide._job.journal import Journal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


def run_python(arguments: list[str], *, quiet: bool) -> NoReturn:
    """Replaces this process with `python ARGUMENTS`, which prints the summary as it exits."""
    if not is_disabled():
        _enter_job(quiet=quiet)
        os.environ["_LOWTIDE_MAIN_PID"] = str(os.getpid())
    os.execv(sys.executable, [sys.executable, *arguments])


def run_command(command: list[str], *, quiet: bool) -> NoReturn:
    """Runs any program, and exits with its status. Raises OSError if it cannot be started."""
    journal = None if is_disabled() else _enter_job(quiet=quiet)
    # Python ignores these two signals, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if journal is None:
        os.execvp(command[0], command)

    from lowtide._job.summary import print_summary
    from lowtide._job.supervise import exit_with_status, run_to_end

    status = run_to_end(command)
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    print_summary(None, journal)
    exit_with_status(status)


def _enter_job(*, quiet: bool) -> Journal | None:
    """Sets the environment through which every Python below this process joins the job."""
    folder = os.path.dirname(os.path.abspath(_bootstrap.__file__))
    inherited = os.environ.get("PYTHONPATH")
    # An empty entry would put the working folder on the path.
    os.environ["PYTHONPATH"] = os.pathsep.join([folder, inherited]) if inherited else folder
    os.environ.pop("_LOWTIDE_MAIN_PID", None)
    Journal.detach()
    return None if quiet else Journal.begin()
