"""--shared-batches beside PyTorch's own way of passing batches."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from bench import report
from bench.allocators import STOCK
from bench.harness import BenchError, Options, Run, output_of, rotated
from bench.report import MIB, ratios, spread

ROUNDS = 5
LOWTIDE = [sys.executable, "-m", "lowtide"]
LAUNCHERS = {
    "stock": [sys.executable],
    "lowtide": [*LOWTIDE, "run", "--quiet"],
    "--shared-batches": [*LOWTIDE, "run", "--quiet", "--shared-batches"],
}
# Each data set, its workers, and the least speed-up that is the target.
CASES = [("cheap", 2, 3.0), ("jpeg", 2, 1.15), ("tiny", 2, 1.0), ("slow consumer", 4, None)]


def in_use() -> int:
    """The machine's anonymous and shared memory, which counts a batch that is on its way too."""
    words = Path("/proc/meminfo").read_text().split()
    return sum(int(words[words.index(field) + 1]) for field in ("AnonPages:", "Shmem:")) * 1024


def measure(launcher: list[str], case: str, workers: int) -> Run:
    command = [*launcher, "-m", "bench.probes.batches", case, str(workers)]
    before = peak = in_use()
    with ThreadPoolExecutor(1) as runner:
        output = runner.submit(output_of, command, STOCK)
        while not output.done():
            peak = max(peak, in_use())
            time.sleep(0.01)
    return {**json.loads(output.result()), "peak": peak - before}


def judge(case: str, runs: dict[str, list[Run]], least: float | None) -> None:
    def column(name: str, figure: str, scale: float = 1) -> list[float]:
        return [run[figure] * scale for run in runs[name]]

    if len({run["outputs"] for each in runs.values() for run in each}) != 1:
        raise BenchError(f"the batches of {case!r} differ from stock's")
    figures = (("rate", 1, 1), ("cpu", 1000, 2), ("peak", 1 / MIB, 0))
    report.table(
        [case, "batches a second", "workers' ms a batch", "peak, MiB"],
        (
            [name, *(spread(column(name, key, scale), digits) for key, scale, digits in figures)]
            for name in runs
        ),
    )
    rate, peak = (
        ratios(column("--shared-batches", key), column("stock", key)) for key in ("rate", "peak")
    )
    if least is not None:
        report.target(f"{least} times stock's rate", spread(rate), met=median(rate) >= least)
    report.target("the peak is within 10% of stock's", spread(peak), met=median(peak) <= 1.1)


def run(options: Options) -> None:
    output_of([*LOWTIDE, "prepare", "--shared-batches"], STOCK)
    results = {}
    for case, workers, least in CASES:
        runs: dict[str, list[Run]] = {name: [] for name in LAUNCHERS}
        for round_ in range(options.rounds or ROUNDS):
            for name in rotated(list(LAUNCHERS), round_):
                runs[name].append(measure(LAUNCHERS[name], case, workers))
        judge(case, runs, least)
        results[case] = runs
    options.save("batches", results)
