"""What it costs to keep a job alive in a container, from roomy to nearly full."""

import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean, median

from bench import report
from bench.allocators import LOWTIDE, STOCK
from bench.container import DescribedContainer
from bench.harness import Options, Run, rotated
from bench.job_server import JobServer
from bench.parts.workloads import Runs, download, paired, require_identical_outputs
from bench.report import MIB, spread

ROUNDS = 6  # Each case takes each place in the order once.

# The container's limit, given the job's peak.
LIMITS: dict[str, Callable[[int], int]] = {
    "2 GiB free": lambda peak: peak + 2048 * MIB,
    "1 GiB free": lambda peak: peak + 1024 * MIB,
    "90% full": lambda peak: int(peak / 0.9),
}
# "control" is "outside" again, and shows the noise.
CASES = ("stock", "outside", "control", *LIMITS)


def measure(options: Options) -> dict[str, Runs]:
    download(options.workloads)
    results: dict[str, Runs] = {name: {case: [] for case in CASES} for name in options.workloads}
    with ExitStack() as stack:
        container = DescribedContainer(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        inside = replace(LOWTIDE, variables={"LOWTIDE_SYSTEM_ROOT": str(container.root)})
        stock, outside, contained = (
            stack.enter_context(closing(JobServer(allocator, options.workloads)))
            for allocator in (STOCK, LOWTIDE, inside)
        )
        for server in (stock, outside, contained):
            server.wait_until_ready()

        # The files are kept up for every case, so that all pay the same for it.
        def run_job(workload: str, case: str) -> Run:
            server = contained if case in LIMITS else stock if case == "stock" else outside
            with container.charging(server.pid):
                return server.run(workload)

        for workload in options.workloads:
            run_job(workload, "outside")
            peak = container.peak
            for round_ in range(options.rounds or ROUNDS):
                for case in rotated(CASES, round_):
                    if case in LIMITS:
                        container.set_limit(LIMITS[case](peak))
                    results[workload][case].append(job := run_job(workload, case))
                    print(f"{workload}, {case}: {job['whole']:.2f} s", file=sys.stderr)
                options.save("container", results)
    return results


def judge(results: dict[str, Runs], case: str, beside: str, most: float) -> None:
    medians = {name: median(paired(runs, "whole", case, beside)) for name, runs in results.items()}
    worst = max(medians, key=medians.__getitem__)
    overall = geometric_mean(medians.values())
    report.target(
        f"with {case}, at most {most} times the time of {beside}",
        f"{overall:.3f} in geometric mean, {medians[worst]:.3f} on {worst}",
        met=medians[worst] <= most,
    )


def run(options: Options) -> None:
    results = measure(options)
    pairs = [("control", "outside"), ("2 GiB free", "outside")]
    pairs += [("1 GiB free", "stock"), ("90% full", "stock"), ("90% full", "outside")]
    report.table(
        ["whole time", *(" over ".join(pair) for pair in pairs)],
        (
            [name, *(spread(paired(runs, "whole", *pair)) for pair in pairs)]
            for name, runs in results.items()
        ),
    )
    for name, runs in results.items():
        require_identical_outputs(name, runs)
    judge(results, "2 GiB free", "outside", 1.02)
    judge(results, "1 GiB free", "stock", 1)
    judge(results, "90% full", "stock", 1)
