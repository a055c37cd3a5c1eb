"""Child processes that can crash or hang without harm to the check."""

import contextlib
import faulthandler
import os
import signal
import sys
import tempfile
import time
import traceback

# For a late child to print its stacks, and then for it to die.
GRACE_SECONDS = 1


class Child:
    """Calls `work` in a forked process. Leaving the context ends it, and all that it started."""

    def __init__(self, work):
        self._output = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        sys.stdout.flush()
        self._pid = os.fork()
        if self._pid == 0:
            self._become(work)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for kill in (os.kill, os.killpg):  # It may not have made its group yet.
            with contextlib.suppress(ProcessLookupError):
                kill(self._pid, signal.SIGKILL)
        # One that is stuck in the driver may never die.
        if self._exit_code_by(time.monotonic() + GRACE_SECONDS) is not None:
            os.waitpid(self._pid, 0)
        self._output.close()

    def wait(self, deadline):
        """Its exit code, negative for a signal, or None if it is still running at the deadline."""
        code = self._exit_code_by(deadline)
        if code is None:
            os.kill(self._pid, signal.SIGUSR1)
            self._exit_code_by(time.monotonic() + GRACE_SECONDS)
        return code

    def output(self):
        self._output.seek(0)
        return self._output.read()

    def _exit_code_by(self, deadline):
        """Does not reap the child, so that its id cannot pass to another process."""
        while not (end := os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
            if time.monotonic() >= deadline:
                return None
            time.sleep(0.005)
        return end.si_status if end.si_code == os.CLD_EXITED else -end.si_status

    def _become(self, work):
        code = 1
        try:
            os.setpgid(0, 0)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            for descriptor in (1, 2):
                os.dup2(self._output.fileno(), descriptor)
            sys.stdout = sys.stderr = open(2, "w", buffering=1, closefd=False)  # noqa: SIM115
            print_stacks_when_ended()
            work()
            code = 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(code)


def print_stacks_when_ended():
    """By a crash, or by `Child.wait`."""
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, chain=True)
