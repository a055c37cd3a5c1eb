"""The pool's policy on the GPU traces, through `lowtide replay`. Nothing here is timed."""

from statistics import geometric_mean

from bench import generated_traces, gpu_traces, report
from bench.harness import Options
from bench.report import MIB
from lowtide import traces

PAGED = ("cuda", "host")
HEAPED = ("metal", "vulkan")
REPETITIONS = 6
SETTLING = 3
SEEDS = 20


def aimed_capacity(peak_live: int) -> int:
    return int(1.01 * peak_live) + 64 * MIB


def report_generated() -> None:
    rows, missed = [], []
    for name, kind in generated_traces.KINDS.items():
        ratios, fitted, calls = [], 0, [0, 0]
        for seed in range(SEEDS):
            trace = generated_traces.training(kind, seed)
            [roomy] = traces.replay(trace)
            ratios.append(roomy.smallest_capacity / roomy.peak_live)
            fitted += not traces.replay(trace, capacity=aimed_capacity(roomy.peak_live))[0].failure
            calls[0] += roomy.driver_calls
            calls[1] += traces.replay(trace, capacity=2 * roomy.peak_live)[0].driver_calls
        spread = f"{min(ratios):.3f} to {max(ratios):.3f}"
        rows.append([name, spread, f"{fitted} of {SEEDS}", *(f"{n // SEEDS:,}" for n in calls)])
        missed += [name] if fitted < SEEDS else []
    titles = ["smallest capacity", "within the aim", "calls with room", "on a half-full card"]
    report.table(["generated, as cuda", *titles], rows)
    goal = "each generated step fits 1.01 times peak live plus 64 MiB"
    report.target(goal, f"not all with {', '.join(missed)}" if missed else "all", met=not missed)


def run(options: Options) -> None:
    report_generated()
    loaded = {name: traces.load(path) for name, path in gpu_traces.paths().items()}
    if not loaded:
        return
    roomy = {
        model: {n: traces.replay(t, model, repetitions=REPETITIONS)[0] for n, t in loaded.items()}
        for model in PAGED + HEAPED
    }
    smallest = {
        model: {name: each.smallest_capacity / each.peak_live for name, each in replays.items()}
        for model, replays in roomy.items()
    }
    options.save("replay", smallest)
    report.table(
        ["over peak live", *(f"smallest capacity, {model}" for model in roomy), "reserved, cuda"],
        (
            [
                name,
                *(f"{ratios[name]:.3f}" for ratios in smallest.values()),
                f"{each.peak_reserved / each.peak_live:.3f}",
            ]
            for name, each in roomy["cuda"].items()
        ),
    )
    for model in PAGED:
        capacities = {n: aimed_capacity(each.peak_live) for n, each in roomy[model].items()}
        failed = [n for n, t in loaded.items() if traces.replay(t, model, capacities[n])[0].failure]
        goal = f"as {model}, each fits 1.01 times peak live plus 64 MiB"
        report.target(goal, f"all but {', '.join(failed)}" if failed else "all", met=not failed)
    late = sum(sum(each.driver_calls_by_repetition[SETTLING:]) for each in roomy["cuda"].values())
    report.target("as cuda, no driver call after the third repetition", f"{late}", met=late == 0)
    for model in HEAPED:
        mean = geometric_mean(smallest[model].values())
        goal = f"as {model}, the smallest capacity is at most 1.08 times peak live"
        report.target(goal, f"{mean:.3f} in geometric mean", met=mean <= 1.08)
