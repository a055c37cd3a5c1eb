"""--malloc on frameworks that have no allocator hook, and what it costs a small malloc."""

import json
import sys
from dataclasses import replace
from statistics import median

from bench import frameworks, report
from bench.allocators import STOCK, Allocator
from bench.harness import Options, Run, output_of, require_malloc, rotated
from bench.report import MIB, ratios, spread

ROUNDS = 5
IDLE_SECONDS = "10"
PEERS = ("stock", "tcmalloc", "jemalloc")
LAUNCHER = [sys.executable, "-m", "lowtide", "run", "--quiet", "--malloc"]
PROBE = ["-m", "bench.probes.framework"]


def last_json(text: str) -> Run:
    figures: Run = json.loads(text.splitlines()[-1])
    return figures


def measure(name: str, peer: Allocator | None, *, idles: bool) -> Run:
    launcher = LAUNCHER if peer is None else [sys.executable]
    command = [*launcher, *PROBE, "measure", name, IDLE_SECONDS if idles else "0"]
    figures = last_json(output_of(command, peer or STOCK))
    require_malloc(peer or Allocator("lowtide", "liblowtide_malloc.so"), figures["malloc"])
    return figures


def peers_for(name: str, options: Options) -> list[Allocator]:
    peers = [each for each in options.allocators if each.name in PEERS]
    if name != "onnx_minilm":
        return peers
    off = {"BENCH_ARENA": "off"}
    return [*peers, *(replace(p, name=f"{p.name}, arena off", variables=off) for p in peers)]


def compare(name: str, options: Options) -> dict[str, list[Run]]:
    cases = [*peers_for(name, options), None]
    runs: dict[str, list[Run]] = {case.name if case else "lowtide": [] for case in cases}
    for round_ in range(options.rounds or ROUNDS):
        for case in rotated(cases, round_):
            runs[case.name if case else "lowtide"].append(measure(name, case, idles=round_ == 0))
    return runs


def judge(name: str, runs: dict[str, list[Run]]) -> None:
    def column(case: str, figure: str, unit: int = 1) -> list[float]:
        return [run[figure] / unit for run in runs[case]]

    report.table(
        [name, "steady seconds", "peak RSS, MiB"],
        ([c, spread(column(c, "steady")), spread(column(c, "rss", MIB), 0)] for c in runs),
    )
    outputs = {run["outputs"] for each in runs.values() for run in each}
    report.target("the same outputs", f"{len(outputs)} kinds", met=len(outputs) == 1)
    peers = [case for case in runs if case != "lowtide"]
    for goal, figure, most in (("peak RSS", "rss", 1), ("steady time", "steady", 1.03)):
        best = min(peers, key=lambda peer, figure=figure: median(column(peer, figure)))
        found = ratios(column("lowtide", figure), column(best, figure))
        measured = f"{spread(found, 3)} of {best}'s"
        report.target(f"{goal} at most {most} of the best", measured, met=median(found) <= most)
    share = median(ratios(column("lowtide", "pool"), column("lowtide", "growth")))
    report.target("the pool holds 80% of the growth", f"{share:.0%}", met=share >= 0.8)
    idled = runs["lowtide"][0]
    gone = 1 - idled["cached_later"] / idled["cached"]
    report.target("90% of the cache goes in 10 s", f"{gone:.0%}", met=gone >= 0.9)


def recover(name: str) -> None:
    command = [*LAUNCHER, "--budget", "800MiB", *PROBE, "recover", name]
    found = last_json(output_of(command, STOCK))
    met = found["raised"] is not None and found["recovered"]
    report.target("a small budget raises an error, and the job goes on", found["raised"], met=met)


def small_mallocs(options: Options) -> None:
    program = str(options.build / "bench" / "lowtide_small_mallocs")
    times = {}
    for peer in (each for each in options.allocators if each.name in (*PEERS, "mimalloc")):
        pairs = [
            [float(output_of([*launcher, program], peer)) for launcher in ([], [*LAUNCHER, "--"])]
            for _ in range(options.rounds or ROUNDS)
        ]
        times[peer.name] = [min(each) for each in zip(*pairs, strict=True)]
    report.table(
        ["ns a small pair, on", "alone", "under --malloc"],
        ([name, *(f"{time:.1f}" for time in both)] for name, both in times.items()),
    )
    extra = max(under - alone for alone, under in times.values())
    report.target("a small malloc and free cost 3 ns more", f"{extra:.1f} at most", met=extra <= 3)


def run(options: Options) -> None:
    from bench.frameworks import onnx_minilm

    onnx_minilm.download()
    small_mallocs(options)
    results = {}
    for name in frameworks.NAMES:
        results[name] = compare(name, options)
        judge(name, results[name])
        recover(name)
    options.save("malloc", results)
