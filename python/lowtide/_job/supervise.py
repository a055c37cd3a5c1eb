"""Runs a command as a child, forwards signals to it, and passes on its exit status."""

from __future__ import annotations

import os
import resource
import signal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

# A terminal sends these to its whole foreground group, so the command has its own copy.
_FROM_KEYBOARD = {signal.SIGINT, signal.SIGQUIT}
_FORWARDED = _FROM_KEYBOARD | {signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}


def run_to_end(command: list[str]) -> int:
    """Passes signals on to the command until it ends. Returns its wait status."""
    awaited = _FORWARDED | {signal.SIGCHLD}
    # SIGCHLD needs a handler. If it is ignored, the child's status is lost, and by default macOS
    # discards the signal even while it is blocked.
    signal.signal(signal.SIGCHLD, lambda *_: None)
    inherited_mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    child = os.posix_spawnp(command[0], command, os.environ, setsigmask=inherited_mask)
    while True:
        number, from_terminal = _next_signal(awaited)
        if number == signal.SIGCHLD:
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                return status
        elif not (from_terminal and number in _FROM_KEYBOARD):
            os.kill(child, number)


def exit_with_status(status: int) -> NoReturn:
    """Exits with the same code, or dies of the same signal."""
    if os.WIFEXITED(status):
        sys.exit(os.WEXITSTATUS(status))
    number = os.WTERMSIG(status)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Or our core would replace the command's.
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    os.kill(os.getpid(), number)
    sys.exit(128 + number)  # The first process of a container is immune to its own signals.


def _next_signal(awaited: set[signal.Signals]) -> tuple[int, bool]:
    """Its number, and whether a terminal may have sent it."""
    if hasattr(signal, "sigwaitinfo"):
        received = signal.sigwaitinfo(awaited)
        return received.si_signo, received.si_code > 0  # From the kernel.
    return signal.sigwait(awaited), _is_in_foreground()  # macOS does not name the sender.


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
