"""Runs a workload once for each line on stdin, in one process, and prints what that cost."""

import json
import sys
import time
from pathlib import Path

from bench import workloads


def own_threads_seconds() -> float:
    """The CPU time of the threads that block every signal, which are lowtide's."""
    total = 0
    for task in Path("/proc/self/task").iterdir():
        try:
            if "SigBlk:\tfffffffe" in (task / "status").read_text():
                total += int((task / "schedstat").read_text().split()[0])
        except OSError:
            continue  # It has ended.
    return total / 1e9


def main() -> None:
    steps = workloads.load(sys.argv[1])
    for _ in sys.stdin:
        start, threads = time.perf_counter(), own_threads_seconds()
        for _ in steps():
            pass
        spent = {"whole": time.perf_counter() - start, "threads": own_threads_seconds() - threads}
        print(json.dumps(spent), flush=True)


if __name__ == "__main__":
    main()
