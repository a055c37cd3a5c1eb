"""Training in a half and a third of its memory, beside checkpointing and a hook that saves all."""

import json
from statistics import median

from bench import report
from bench.allocators import STOCK
from bench.harness import BenchError, Options, Run, output_of, rotated
from bench.parts.workloads import Runs, paired
from bench.report import MIB, spread

ROUNDS = 3
# Each case's method, and the share of the peak to which it is limited.
CASES = {
    "plain": ("plain", None),
    "roomy": ("spill", None),
    "half": ("spill", 1 / 2),
    "third": ("spill", 1 / 3),
    "checkpointing": ("checkpointing", None),
    "hook": ("hook", None),
}
JOBS = {
    "bert": [*CASES],
    "gpt2": [*CASES],
    "bert-varying": ["plain", "half"],
    "resnet50": ["plain", "roomy", "half", "hook"],
    "mobilenet_v2": ["plain", "roomy", "half", "hook"],
}
MOST_IN_HALF = {"bert": 1.10, "gpt2": 1.10, "resnet50": 1.25}


def probe(*arguments: str) -> Run:
    found: Run = json.loads(output_of(STOCK.python("bench.probes.spill", *arguments), STOCK))
    return found


def measure(job: str, rounds: int) -> Runs:
    runs: Runs = {case: [] for case in JOBS[job]}
    for round_ in range(rounds):
        for case in rotated(JOBS[job], round_):
            method, share = CASES[case]
            limit = str(int(runs["plain"][0]["peak"] * share)) if share else "none"
            runs[case].append(probe(job, method, limit))
    for case in {"roomy", "half", "third"} & runs.keys():
        if any(run["digest"] != runs["plain"][0]["digest"] for run in runs[case]):
            raise BenchError(f"{job} has other weights in the case {case!r}")
    return runs


def show(results: dict[str, Runs]) -> None:
    def mebibytes(runs: list[Run], key: str) -> str:
        return f"{median(run[key] for run in runs) / MIB:,.0f}"

    report.table(
        ["job", "case", "peak, MiB", "step, s", "times plain", "spilled a step, MiB", "stalled, s"],
        (
            [
                job,
                case,
                mebibytes(each, "peak"),
                f"{median(run['seconds'] for run in each):.2f}",
                spread(paired(runs, "seconds", case, "plain")),
                mebibytes(each, "spilled"),
                f"{median(run['stalled'] for run in each):.2f}",
            ]
            for job, runs in results.items()
            for case, each in runs.items()
        ),
    )


def run(options: Options) -> None:
    disk = probe()
    print(f"The disk writes {disk['write'] / 1e6:,.0f} MB/s and reads {disk['read'] / 1e6:,.0f}.")
    results = {job: measure(job, options.rounds or ROUNDS) for job in JOBS}
    options.save("spill", {"disk": disk, **results})
    show(results)
    for job, most in MOST_IN_HALF.items():
        ratio = median(paired(results[job], "seconds", "half", "plain"))
        report.target(f"{job} in half, at most {most} times", f"{ratio:.2f}", met=ratio <= most)
    for job in ("bert", "gpt2"):
        ratio = median(paired(results[job], "seconds", "third", "checkpointing"))
        report.target(f"{job} in a third, faster than checkpointing", f"{ratio:.2f}", met=ratio < 1)
    roomy = [runs for runs in results.values() if "roomy" in runs]
    written = sum(run["all_spilled"] for runs in roomy for run in runs["roomy"])
    ratio = median(each for runs in roomy for each in paired(runs, "seconds", "roomy", "plain"))
    report.target(
        "a job that fits writes nothing, and is within 2%",
        f"{written} bytes, {ratio:.3f} times",
        met=written == 0 and ratio <= 1.02,
    )
