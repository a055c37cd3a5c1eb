"""Situations in which caching allocators are known to go wrong. The kernel is the judge."""

import contextlib
import os
import random
import signal
import threading

import pytest
import torch

import lowtide
from support import GiB, MiB, in_fork, page_faults, rss

pytestmark = pytest.mark.forked

MB = 10**6
# Python's own growth, and pages that blocks only partly fill.
SLACK = 16 * MiB


def filled(size, value=1):
    return torch.full((size,), value, dtype=torch.uint8)


def test_a_service_stays_at_the_size_of_its_largest_batch():
    lowtide.install()
    lengths = random.Random(0)
    start = rss()
    results = []
    highest = 0
    for _ in range(200):
        batch = torch.ones(lengths.randint(50, 2000), 2048)
        hidden = batch * 2
        results.append(hidden[:, 0].clone())
        highest = max(highest, rss())
        del batch, hidden
    largest_batch = 2 * max(len(result) for result in results) * 2048 * 4
    assert highest - start < largest_batch + SLACK


def test_empty_cache_returns_everything_around_a_small_survivor():
    lowtide.install()
    start = rss()
    tensors = [filled(MB) for _ in range(300)]
    survivor = filled(100)
    before = rss()
    assert before - start > 300 * MB

    del tensors
    released = lowtide.empty_cache()
    assert rss() - start < SLACK
    assert released == pytest.approx(before - rss(), abs=4 * MiB)
    assert survivor.sum() == 100


def test_a_sparsely_written_tensor_costs_what_it_does_without_lowtide():
    def growth():
        start = rss()
        cache = torch.empty(1024, 2 * MiB, dtype=torch.uint8)
        cache[:, : 2 * MiB // 100] = 1
        return rss() - start

    stock = in_fork(growth)
    lowtide.install()
    assert growth() < stock + 8 * MiB
    assert lowtide.max_memory_allocated() >= 2 * GiB


def test_a_million_tiny_tensors_cost_the_same_each():
    def system_calls():
        return lowtide.memory_stats().get("num_system_calls", 0)  # Absent before the install.

    def costs_by_quarter():
        tensors, costs = [], []
        for _ in range(4):
            memory, calls = rss(), system_calls()
            tensors.append([torch.empty(4) for _ in range(250_000)])
            costs.append((rss() - memory, system_calls() - calls))
        return costs

    stock = in_fork(costs_by_quarter)
    lowtide.install()
    memory, calls = zip(*costs_by_quarter(), strict=True)
    assert lowtide.max_memory_allocated() == 64 * 10**6
    assert memory[-1] < max(memory[:-1]) + 4 * MiB  # Early ones fill gaps in Python's heap.
    assert max(calls) < 250_000 / 1000
    assert sum(memory) < sum(size for size, _ in stock) + 64 * 10**6


def test_threads_in_turn_have_the_footprint_of_one():
    lowtide.install()
    handed_over = []

    def work():
        handed_over.clear()  # Frees the blocks of the thread before.
        handed_over.extend(filled(size) for size in [8 * MB] * 4 + [30_000] * 200 + [100] * 2000)

    def run_thread():
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()

    run_thread()
    one_rss, one_reserved = rss(), lowtide.memory_reserved()
    for _ in range(19):
        run_thread()
    assert lowtide.max_memory_reserved() <= one_reserved + 4 * MiB
    assert rss() < one_rss + SLACK


def test_install_after_tensors_and_onednn_buffers_exist(capfd):
    convolution = torch.nn.Conv2d(3, 8, 3).requires_grad_(False)
    images = torch.randn(4, 3, 64, 64)
    expected = convolution(images)
    opaque = torch.ones(64 * MiB // 4).to_mkldnn()
    resized = torch.arange(10)

    lowtide.install()
    assert torch.equal(convolution(images), expected)
    assert opaque.to_dense().min() == 1
    assert resized.resize_(MiB)[9] == 9
    before = rss()
    del opaque
    assert before - rss() > 60 * MiB
    del convolution, images, expected, resized
    assert lowtide.memory_allocated() == 0
    assert capfd.readouterr().err == ""


def test_a_growing_buffer_reserves_about_twice_its_size():
    lowtide.install()
    start = rss()
    buffer = filled(MB)
    for _ in range(99):
        buffer = torch.cat([buffer, filled(MB)])
    assert lowtide.max_memory_reserved() < 2 * buffer.nbytes + SLACK
    assert rss() - start < 2 * buffer.nbytes + SLACK
    assert buffer.min() == buffer.max() == 1


@contextlib.contextmanager
def allocating_and_trimming():
    stop = threading.Event()

    def churn():
        sizes = random.Random(0)
        while not stop.is_set():
            torch.empty(sizes.choice([100, 50_000, 3 * MB, 9 * MB]), dtype=torch.uint8)[0] = 1
            lowtide.empty_cache()

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        yield
        assert thread.is_alive()
    finally:
        stop.set()
        thread.join()


def test_forks_while_another_thread_allocates_and_trims():
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    lowtide.install()
    inherited = [filled(100, 7), filled(3 * MB, 7)]

    def child_is_well():
        signal.alarm(30)
        fresh = [filled(100, 9), torch.empty(3 * MB, dtype=torch.uint8)]
        fresh[1][0] = 9
        return all(each.min() == each.max() == 7 for each in inherited) and fresh[0][0] == 9

    with allocating_and_trimming():
        for _ in range(500):
            child = os.fork()
            if child == 0:
                code = 1
                try:
                    code = 0 if child_is_well() else 1
                finally:
                    os._exit(code)
            assert os.waitpid(child, 0)[1] == 0


class WorkerMemory(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return filled(MB).min().item() * rss()


def test_dataloader_workers_leave_the_parents_cache_alone():
    lowtide.install()
    start = rss()

    def faults_of_step():
        before = page_faults()
        filled(GiB)
        return page_faults() - before

    faults_of_step()
    assert lowtide.memory_stats()["cached_bytes.all.current"] >= GiB
    loader = torch.utils.data.DataLoader(
        WorkerMemory(), num_workers=2, multiprocessing_context="fork"
    )
    batches = iter(loader)
    assert 0 < next(batches).item() < start + 4 * SLACK

    # The gigabyte is at least 512 pages. Python's own heap, which the workers do share, adds a few.
    assert faults_of_step() < 256
    assert max(batch.item() for batch in batches) < start + 4 * SLACK
