"""Imports the workloads named as arguments, then runs each name read from stdin in a new process.

Imports take about as long as a workload. This process pays for them once and makes no tensor
itself, so each fork of it starts as a new program would just after its imports. Every answer is a
line of JSON, and the first says that the imports are done.
"""

import gc
import hashlib
import json
import multiprocessing
import re
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch._dynamo  # The first optimizer would import it, which takes as long as a short job.

from bench import workloads
from bench.probes.identity import identify


def status_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) * 1024


def measure(steps: Callable[[], Iterator[torch.Tensor]]) -> dict[str, Any]:
    digest = hashlib.sha256()
    step_ends = []
    resident = status_bytes("RssAnon")
    start = time.perf_counter()
    for result in steps():
        digest.update(result.numpy().tobytes())
        step_ends.append(time.perf_counter() - start)
    run = {
        "whole": time.perf_counter() - start,
        "step_ends": step_ends,
        # Less the libraries' code, which a forked process maps anew as it runs.
        "rss": status_bytes("VmHWM") - status_bytes("RssFile") - resident,
        "faults": resource.getrusage(resource.RUSAGE_SELF).ru_minflt,
        "digest": digest.hexdigest(),
    }
    if workloads.latencies:
        run["p99"] = statistics.quantiles(workloads.latencies, n=100)[-1]
    if lowtide := sys.modules.get("lowtide"):
        run["pool"] = lowtide.memory_stats("cpu")
    # Last, because it allocates.
    return run | {"identity": identify()}


def answer(message: object) -> None:
    print(json.dumps(message), flush=True)


def run_job(name: str) -> None:
    answer(measure(workloads.load(name)))


def main() -> None:
    for name in sys.argv[1:]:
        workloads.load(name)
    gc.freeze()  # Else a collection in the child would copy every imported object's page.
    answer("ready")
    for line in sys.stdin:
        job = multiprocessing.get_context("fork").Process(target=run_job, args=[line.strip()])
        job.start()
        job.join()
        if job.exitcode != 0:
            sys.exit(f"{line.strip()} ended with status {job.exitcode}")
    gc.unfreeze()


if __name__ == "__main__":
    main()
