"""Time and memory of whole PyTorch jobs on every allocator."""

import math
import random
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from statistics import geometric_mean, median

from bench import report, workloads
from bench.allocators import STOCK
from bench.harness import BenchError, Options, Run
from bench.job_server import JobServer
from bench.report import MIB, interval, ratios, spread

ROUNDS = 10
# A peer runs no more if its first run was behind the fastest peer's by this factor, and by more
# than the price of fresh pages can swing.
OUT_OF_REACH = 1.15
SWING_SECONDS = 0.8

# One workload's runs by allocator, in the order of the rounds.
Runs = dict[str, list[Run]]


def steady_time(step_ends: list[float]) -> float:
    """The first quarter of the steps is warm-up."""
    return step_ends[-1] - step_ends[math.ceil(len(step_ends) / 4) - 1]


def download(names: Sequence[str]) -> None:
    """A measured server that downloaded would keep the buffers resident, and seem to grow less."""
    if published := [name for name in names if name in workloads.PUBLISHED]:
        with closing(JobServer(STOCK, published)) as server:
            server.wait_until_ready()


def is_peer(name: str) -> bool:
    return not name.startswith("lowtide")


def is_out_of_reach(name: str, runs: Runs) -> bool:
    if not is_peer(name):
        return False
    fastest = min(runs[peer][0]["whole"] for peer in filter(is_peer, runs))
    return bool(runs[name][0]["whole"] > max(OUT_OF_REACH * fastest, fastest + SWING_SECONDS))


def measure(options: Options) -> dict[str, Runs]:
    download(options.workloads)
    results: dict[str, Runs] = {
        workload: {allocator.name: [] for allocator in options.allocators}
        for workload in options.workloads
    }
    with ExitStack() as stack:
        servers = [
            stack.enter_context(closing(JobServer(allocator, options.workloads)))
            for allocator in options.allocators
        ]
        for server in servers:
            server.wait_until_ready()
        # What a fresh page costs depends on the job before, so the order must not repeat.
        order = random.Random(0)
        for round_ in range(options.rounds or ROUNDS):
            for workload in options.workloads:
                for server in order.sample(servers, len(servers)):
                    name = server.allocator.name
                    if round_ > 0 and is_out_of_reach(name, results[workload]):
                        continue
                    job = server.run(workload)
                    job["steady"] = steady_time(job["step_ends"])
                    results[workload][name].append(job)
                    options.save("workloads", results)
                    figures = f"{job['whole']:.2f} s, {job['rss'] / MIB:.0f} MiB"
                    print(f"round {round_ + 1}, {workload} on {name}: {figures}", file=sys.stderr)
    return results


def column(runs: list[Run], figure: str, unit: int = 1) -> list[float]:
    return [job[figure] / unit for job in runs]


def paired(runs: Runs, figure: str, top: str, bottom: str) -> list[float]:
    rounds = min(len(runs[top]), len(runs[bottom]))
    return ratios(column(runs[top][:rounds], figure), column(runs[bottom][:rounds], figure))


def best_peer(runs: Runs, figure: str) -> str:
    """The one that lowtide does worst against."""
    return max(
        filter(is_peer, runs), key=lambda name: median(paired(runs, figure, "lowtide", name))
    )


def print_identities(runs: Runs) -> None:
    identities = {name: jobs[0]["identity"] for name, jobs in runs.items()}
    report.table(
        ["allocator", "version", "malloc from", "tensors from", "PyTorch"],
        (
            [name, *(identity[key] for key in ("version", "malloc", "tensors", "torch"))]
            for name, identity in identities.items()
        ),
    )


def print_figures(workload: str, runs: Runs) -> None:
    first = next(iter(runs))
    report.table(
        [workload, "whole job, s", f"speed over {first}", "steady, s", "peak RSS growth, MiB"],
        (
            [
                name,
                spread(column(jobs, "whole")),
                spread(paired(runs, "whole", first, name)),
                spread(column(jobs, "steady")),
                spread(column(jobs, "rss", MIB), 0),
            ]
            for name, jobs in runs.items()
        ),
    )


def require_identical_outputs(workload: str, runs: Runs) -> None:
    digests = {name: {job["digest"][:12] for job in jobs} for name, jobs in runs.items()}
    if len(set().union(*digests.values())) != 1:
        raise BenchError(f"the outputs of {workload} differ between runs: {digests}")
    report.target("bit-identical outputs", f"{sum(map(len, runs.values()))} runs", met=True)


def judge_against_peers(runs: Runs) -> None:
    for figure, what, most in (
        ("whole", "time", 1.02),
        ("steady", "steady time", 1.02),
        ("p99", "99th percentile of latency", 1.03),
        ("rss", "peak RSS growth", 1.01),
    ):
        if figure in runs["lowtide"][0]:
            peer = best_peer(runs, figure)
            behind = paired(runs, figure, "lowtide", peer)
            report.target(
                f"{what} at most {most} times the best peer's",
                f"{interval(behind)} times {peer}'s",
                met=median(behind) <= most,
            )


def judge_settings(runs: Runs) -> None:
    for name in sorted(runs.keys() & {"lowtide-always", "lowtide-never"}):
        behind = paired(runs, "whole", "lowtide", name)
        goal = f"time at most 1.03 times that of {name}"
        report.target(goal, interval(behind), met=median(behind) <= 1.03)
    if "lowtide-control" in runs:
        control = paired(runs, "whole", "lowtide", "lowtide-control")
        print(f"        against itself: {interval(control)}")


def judge_reserve(jobs: list[Run]) -> None:
    reserved, live = max(
        (job["pool"]["reserved_bytes.all.peak"], job["pool"]["requested_bytes.all.peak"])
        for job in jobs
    )
    report.target(
        "peak reserved at most 1.03 times peak live, plus 16 MiB",
        f"{reserved / MIB:.0f} over {live / MIB:.0f} MiB, {reserved / live:.3f}, in the worst run",
        met=reserved <= 1.03 * live + 16 * MIB,
    )


def mean_by_round(results: dict[str, Runs], other: Callable[[Runs], str]) -> list[float]:
    """The geometric mean of lowtide's whole times over another allocator's."""
    by_workload = (paired(runs, "whole", "lowtide", other(runs)) for runs in results.values())
    return [geometric_mean(times) for times in zip(*by_workload, strict=False)]


def judge_means(results: dict[str, Runs], names: set[str]) -> None:
    print()
    behind = mean_by_round(results, lambda runs: best_peer(runs, "whole"))
    goal = "in geometric mean, time at most that of each workload's fastest peer"
    report.target(goal, interval(behind), met=median(behind) <= 1)
    for name in sorted(names - {"lowtide"}):
        times = mean_by_round(results, lambda _, name=name: name)
        print(f"        against {name}: {interval(times)}, in {len(times)} rounds")
    core = {name: runs for name, runs in results.items() if name in workloads.CORE}
    if core and "stock" in names:
        speedups = [1 / time for time in mean_by_round(core, lambda _: "stock")]
        report.target(
            f"{', '.join(core)} at least 1.3 times as fast as stock",
            interval(speedups),
            met=median(speedups) >= 1.3,
        )


def judge(results: dict[str, Runs]) -> None:
    first = next(iter(results.values()))
    compared = "lowtide" in first and any(map(is_peer, first))
    print_identities(first)
    for workload, runs in results.items():
        print_figures(workload, runs)
        require_identical_outputs(workload, runs)
        if compared:
            judge_against_peers(runs)
        if "lowtide" in runs:
            judge_settings(runs)
            judge_reserve(runs["lowtide"])
    if compared:
        judge_means(results, set(first))


def run(options: Options) -> None:
    judge(measure(options))
