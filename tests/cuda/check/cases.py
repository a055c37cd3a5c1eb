"""Every case, the most telling first. `torch.compile` is last, as it takes longest."""

from collections.abc import Callable
from dataclasses import dataclass

import features
from check import jobs, scenarios

STOCK = ("default", "expandable")
ALL_STOCK = (*STOCK, "cudaMallocAsync")


@dataclass(frozen=True)
class Case:
    # Starts with an empty card. It may return figures, or raise unittest.SkipTest.
    function: Callable[[], dict | None]
    rivals: tuple[str, ...] = ()  # The allocators whose figures it is judged against.
    allocator: str = "lowtide"
    alone: bool = False  # Whether its runs take turns, rather than share the card.
    run_flags: tuple[str, ...] | None = None  # Starts it with `lowtide run --cuda` and these.
    seconds: float = 60  # A run that takes longer has hung.


ALL = {
    "varying_lengths": Case(jobs.varying_lengths, ALL_STOCK, alone=True),
    "pool_checks": Case(scenarios.pool_checks, allocator="default"),
    "moving_pages": Case(jobs.moving_pages, STOCK),
    "chunk_costs": Case(scenarios.chunk_costs, allocator="default"),
    "side_stream": Case(jobs.side_stream, STOCK),
    "graph": Case(jobs.graph, STOCK),
    "largest_batch": Case(jobs.largest_batch, ALL_STOCK, alone=True),
    "normal_exit": Case(scenarios.normal_exit, run_flags=()),
    "pin_thread": Case(jobs.pin_thread, STOCK),
    "busy_card": Case(jobs.busy_card, STOCK),
    "nccl_graph": Case(jobs.nccl_graph, ("default",), alone=True),
    "spilling": Case(jobs.spilling, ("default",), alone=True, seconds=120),
    "heaps": Case(jobs.varying_lengths, ("default",), allocator="heaps", alone=True),
    "shared_budget": Case(scenarios.shared_budget, run_flags=("--budget", "cuda=300MiB")),
    "peers": Case(scenarios.peers),
    **{feature.__name__: Case(feature) for feature in features.ALL},
    "autotuned": Case(jobs.autotuned, ("default",), alone=True),
    "cupy": Case(scenarios.cupy),
    "compiled": Case(jobs.compiled, STOCK, seconds=150),
}
