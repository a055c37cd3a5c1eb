"""What it costs a job to be looked at: by nobody, by `top`, by a scrape each second, by `leaks`.

One process runs a workload again and again, and each pass has another watcher. A pass varies by
more than 1% on a shared machine, so the CPU time that watching takes is given too. That bounds the
loss, since a job that keeps every core busy waits for at most that long.
"""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from statistics import geometric_mean, median
from typing import Any

from bench import report
from bench.allocators import STOCK
from bench.harness import BenchError, Options, Run, rotated
from bench.parts.workloads import Runs, download, paired
from bench.report import spread

ROUNDS = 3
LOWTIDE = (sys.executable, "-m", "lowtide")
# For a watcher to finish its imports.
SETTLING = 1.2

Process = subprocess.Popen[str]


@contextmanager
def running(*arguments: object, **options: Any) -> Iterator[Process]:
    command = [*LOWTIDE, *map(str, arguments)]
    environment = STOCK.environment() | {"TERM": "xterm", "COLUMNS": "140", "LINES": "40"}
    with subprocess.Popen(command, text=True, env=environment, **options) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(2)
            process.kill()


@contextmanager
def repeating(work: Callable[[], object], pause: float) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        with suppress(OSError):  # The watcher has ended.
            while not done.wait(pause):
                work()

    threading.Thread(target=repeat, daemon=True).start()
    yield
    done.set()


@contextmanager
def top(_pid: int) -> Iterator[Process]:
    screen, terminal = pty.openpty()
    with (
        repeating(lambda: os.read(screen, 1 << 16), 0.1),
        running("top", stdin=terminal, stdout=terminal) as process,
    ):
        yield process
    os.close(terminal)
    os.close(screen)


@contextmanager
def scrapes(_pid: int) -> Iterator[Process]:
    with running("metrics", "--port", 0, stderr=subprocess.PIPE) as process:
        assert process.stderr is not None
        address = re.findall(r"http\S+", process.stderr.readline())[0]
        with repeating(lambda: urllib.request.urlopen(address).read(), 1):
            yield process


def leaks(pid: int) -> AbstractContextManager[Process]:
    return running("leaks", pid, stdout=subprocess.DEVNULL)


WATCHERS: dict[str, Callable[[int], AbstractContextManager[Process | None]]] = {
    "nobody": lambda _: nullcontext(),
    "control": lambda _: nullcontext(),
    "top": top,
    "scrapes": scrapes,
    "leaks": leaks,
}


def cpu_seconds(process: Process | None) -> float:
    """Of all its threads, ended ones included. The clock's number is Linux's for that pid."""
    return time.clock_gettime(~process.pid << 3 | 2) if process else 0


def one_pass(job: Process, watcher: Process | None) -> Run:
    assert job.stdin is not None
    assert job.stdout is not None
    before = cpu_seconds(watcher)
    print(file=job.stdin, flush=True)
    line = job.stdout.readline()
    if not line or (watcher and watcher.poll() is not None):
        raise BenchError("the job or its watcher has ended")
    run: Run = json.loads(line)
    return run | {"share": (run["threads"] + cpu_seconds(watcher) - before) / run["whole"]}


def measure(workload: str, rounds: int) -> Runs:
    runs: Runs = {name: [] for name in WATCHERS}
    arguments = ("run", "-q", "-m", "bench.probes.passes", workload)
    with running(*arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        one_pass(job, None)
        for round_ in range(rounds):
            for name in rotated([*WATCHERS], round_):
                with WATCHERS[name](job.pid) as watcher:
                    time.sleep(SETTLING)
                    runs[name].append(one_pass(job, watcher))
        job.kill()
    return runs


def run(options: Options) -> None:
    download(options.workloads)
    results = {name: measure(name, options.rounds or ROUNDS) for name in options.workloads}
    options.save("watching", results)
    cases = [*WATCHERS][1:]
    times = {
        name: {case: paired(runs, "whole", case, "nobody") for case in cases}
        for name, runs in results.items()
    }
    shares = {
        name: {case: median(100 * run["share"] for run in runs[case]) for case in WATCHERS}
        for name, runs in results.items()
    }
    report.table(
        ["time over that with nobody watching", *cases],
        ([name, *map(spread, row.values())] for name, row in times.items()),
    )
    report.table(
        ["% of a core, in the watcher and lowtide's threads", *WATCHERS],
        ([name, *(f"{share:.2f}" for share in row.values())] for name, row in shares.items()),
    )
    for case, most in (("top", 1), ("scrapes", 1), ("leaks", 10)):
        added = max(row[case] - row["nobody"] for row in shares.values())
        mean = geometric_mean(median(row[case]) for row in times.values())
        control = geometric_mean(median(row["control"]) for row in times.values())
        report.target(
            f"{case}: under {most}%",
            f"at most {added:.2f}% of a core; time {mean:.3f}, and the control {control:.3f}",
            met=added < most and mean < 1 + most / 100 + abs(control - 1),
        )
