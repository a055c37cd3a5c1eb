"""Cases with nothing to compare: each asserts what must hold, or only measures."""

import multiprocessing
import re
import subprocess
import unittest

import torch

import lowtide
from check import build, driver
from check.training import REHEARSAL
from features import MiB, delay, empty, pattern, raises

PROFILE = build.ROOT / "src/backend/cuda/profile.hpp"
CALLS_IN_COST = {
    "Back": ("cuMemCreate", "cuMemMap", "cuMemSetAccess"),
    "Move": ("cuMemUnmap", "cuMemMap", "cuMemSetAccess"),
    "Release": ("cuMemUnmap", "cuMemRelease"),
}

_left_at_exit = []


def pool_checks():
    subprocess.run([build.POOL_CHECKS], check=True)


def chunk_costs():
    """Microseconds, beside those that the policy assumes. They fail nothing."""

    def keep_busy():
        torch.cuda.synchronize()
        delay()

    keep_busy()  # Makes the context, and loads the kernel.
    torch.cuda.synchronize()
    times = {f"{size} MiB": driver.time_chunk_calls(size * MiB, 32) for size in (2, 32)}
    # A call that waits for the card takes about 100,000 here.
    times["32 MiB, busy card"] = driver.time_chunk_calls(32 * MiB, 3, keep_busy)
    figures = {
        f"us for {call}": {kind: round(each[call]) for kind, each in times.items()}
        for call in times["2 MiB"]
    }
    for cost, calls in CALLS_IN_COST.items():
        assumed = int(re.search(rf"microseconds k{cost}Cost{{(\d+)}}", PROFILE.read_text())[1])
        sums = {kind: round(sum(each[call] for call in calls)) for kind, each in times.items()}
        figures[f"us to {cost.lower()}"] = sums | {"assumed": assumed}
    return figures


def normal_exit():
    """Python shuts down with tensors, a graph and queued work alive. The exit code must be 0."""
    given, side, graph = pattern(8 * MiB).cuda(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = given.clone()
    graph.replay()
    pinned = pattern(8 * MiB).pin_memory()
    with torch.cuda.stream(side):
        delay()
        copy = pinned.to("cuda", non_blocking=True)
        given.clone()
    given.record_stream(side)
    _left_at_exit.extend([given, graph, result, pinned, copy])


def shared_budget():
    """Under a budget of 300 MiB, a sibling is refused this process's tensor, and gets its cache."""
    fork = multiprocessing.get_context("fork")
    here, there = fork.Pipe()

    def ask_twice():
        there.recv()
        with raises(torch.OutOfMemoryError, "budget"):
            empty(200 * MiB)
        there.send("refused")
        there.recv()
        assert torch.equal(pattern(MiB).repeat(200).cuda()[-MiB:].cpu(), pattern(MiB))

    sibling = fork.Process(target=ask_twice, daemon=True)
    sibling.start()  # Before CUDA does.
    there.close()
    held = empty(200 * MiB)
    here.send("held")
    here.recv()
    del held
    here.send("freed")
    sibling.join()
    assert sibling.exitcode == 0
    assert torch.cuda.memory_reserved() <= 100 * MiB


def peers():
    """Copies and kernels reach a peer's blocks, mapped before access was enabled or after."""
    if len(driver.cards()) < 2:
        raise unittest.SkipTest("it needs two cards")
    for size, here, there in ((MiB, 0, 1), (80 * MiB, 0, 1), (200 * MiB, 1, 0)):
        expected = pattern(size)
        source, copy = expected.cuda(here), empty(size, f"cuda:{there}")
        assert torch.equal(copy.copy_(source).cpu(), expected)
        if not REHEARSAL:  # To convert, a kernel on one card writes to the other.
            assert torch.equal(source.to(copy.device, torch.int16).cpu(), expected.short())
    return {"peer access": torch.cuda.can_device_access_peer(0, 1)}


def cupy():
    if REHEARSAL:
        raise unittest.SkipTest("CuPy's runtime needs NVIDIA's driver")
    try:
        import cupy
    except ModuleNotFoundError:
        raise unittest.SkipTest("CuPy is not installed") from None

    with cupy.cuda.Stream():
        total = cupy.arange(2**20, dtype="int64").sum()
        assert int(total) == 2**19 * (2**20 - 1)
    assert lowtide.memory_allocated("cuda") > 0 == cupy.get_default_memory_pool().total_bytes()
    assert lowtide.empty_cache("cuda") > 0
