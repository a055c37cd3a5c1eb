"""Runs a function in a child process, and says how that ended. Only for use inside the guest."""

import json
import os
import select
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import cgroup


def is_refusal(error):
    return isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"


def call(function):
    try:
        figures = function() or {}
        return {"ending": figures.pop("ending", "finished"), "figures": figures}
    except BaseException as error:
        traceback.print_exc()
        return {"ending": "error" if is_refusal(error) else "crashed"}


def run_forked(function, timeout):
    """The function returns its figures, and may give its own `ending` among them."""
    start, kills = time.monotonic(), cgroup.kills()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as result:
        if (child := os.fork()) == 0:
            Path("/proc/self/oom_score_adj").write_text("1000")
            for stream in (sys.stdout, sys.stderr):
                os.dup2(output.fileno(), stream.fileno())
            print(json.dumps(call(function)), file=result, flush=True)
            sys.stdout.flush()
            os._exit(0)
        with open(os.pidfd_open(child)) as ended:
            stalled = not select.select([ended], [], [], timeout)[0]
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        output.seek(0)
        result.seek(0)
        outcome = json.loads(result.read() or '{"ending": "crashed"}')
        if stalled or cgroup.kills() > kills:
            outcome["ending"] = "stalled" if stalled else "killed"
        return outcome | {"output": output.read()[-2000:], "seconds": time.monotonic() - start}
