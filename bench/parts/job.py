"""What a budget costs: handing over cache, watching the job, and a steady job's speed."""

import json
import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from statistics import geometric_mean, median

from bench import report
from bench.allocators import LOWTIDE, STOCK
from bench.harness import Options, Run, output_of, rotated
from bench.job_server import JobServer
from bench.parts.workloads import Runs, download, paired, require_identical_outputs
from bench.report import spread

ROUNDS = 6
SAMPLING_SECONDS = "40"
# "control" is "none" again, and shows the noise.
CASES = ("none", "control", "budget")


def probe(budget: str, *arguments: str) -> Run:
    command = [sys.executable, "-m", "lowtide", "run", "-q", "--numpy", "--budget", budget]
    figures: Run = json.loads(output_of([*command, "-m", "bench.probes.job", *arguments], STOCK))
    return figures


def hand_over() -> None:
    found = {method: probe("2.5GiB", "turns", method) for method in ("fork", "spawn")}
    report.table(
        ["2 GiB changes hands, in ms", "until it is granted", "the release alone"],
        (
            [method, spread(run["grant"], 1), spread(run["release"], 1)]
            for method, run in found.items()
        ),
    )
    extra = max(median(run["grant"]) - median(run["release"]) for run in found.values())
    report.target(
        "handing over takes under 20 ms and the release", f"{extra:.1f} ms", met=extra < 20
    )


def sampling() -> None:
    share = probe("4GiB", "sampling", SAMPLING_SECONDS)["share"]
    report.target(
        "sampling takes under 1% of a core", f"{share:.2%} in all threads", met=share < 0.01
    )


def steady(options: Options) -> None:
    download(options.workloads)
    results: dict[str, Runs] = {name: {case: [] for case in CASES} for name in options.workloads}
    with ExitStack() as stack:
        free, bounded = (
            stack.enter_context(closing(JobServer(allocator, options.workloads)))
            for allocator in (LOWTIDE, replace(LOWTIDE, variables={"LOWTIDE_BUDGET": "4GiB"}))
        )
        for server in (free, bounded):
            server.wait_until_ready()
        for workload, runs in results.items():
            for round_ in range(options.rounds or ROUNDS):
                for case in rotated(CASES, round_):
                    runs[case].append((bounded if case == "budget" else free).run(workload))
            require_identical_outputs(workload, runs)
    options.save("job", results)
    ratios = {
        name: [paired(runs, "whole", case, "none") for case in CASES[1:]]
        for name, runs in results.items()
    }
    report.table(
        ["whole time over that with no budget", *CASES[1:]],
        ([name, *map(spread, both)] for name, both in ratios.items()),
    )
    control, budget = (
        geometric_mean(map(median, each)) for each in zip(*ratios.values(), strict=True)
    )
    report.target(
        "a steady job is within 1% of its speed with no budget",
        f"{budget:.3f} in geometric mean, and the control {control:.3f}",
        met=budget <= 1.01,
    )


def run(options: Options) -> None:
    hand_over()
    sampling()
    steady(options)
