"""`lowtide.reserve`, in threads and tasks. tests/cpp/job has the queue across processes."""

import asyncio
import contextvars
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import lowtide
from support import MiB

pytestmark = pytest.mark.forked


def work(size):
    tensor = torch.empty(size * MiB, dtype=torch.uint8)
    time.sleep(0.02)
    return tensor.numel() // MiB


def all_is_free():
    with lowtide.reserve("100MiB", timeout=0):
        return True


def test_requests_that_fit_only_alone_all_succeed():
    lowtide.install(limit="100MiB")
    turn = lowtide.reserve("64MiB")

    def request(_):
        with turn:
            return work(60)

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(request, range(8))) == [60] * 8


def test_tasks_go_in_order_and_survive_cancellation():
    lowtide.install(limit="100MiB")
    served = []

    async def request(number):
        async with lowtide.reserve(64 * MiB):
            served.append(number)
            await asyncio.to_thread(work, 60) if number else await asyncio.sleep(100)

    async def main():
        tasks = [asyncio.create_task(request(number)) for number in range(6)]
        await asyncio.sleep(0.05)
        for cancelled in (1, 3, 0):
            tasks[cancelled].cancel()
        await asyncio.wait(tasks)
        return [task.cancelled() or task.result() for task in tasks]

    assert asyncio.run(main()) == [True, True, None, True, None, None]
    assert served == [0, 2, 4, 5]
    assert all_is_free()


def test_a_timeout_gives_up_the_place():
    lowtide.install(limit="100MiB")
    held = torch.empty(60 * MiB, dtype=torch.uint8)
    with pytest.raises(TimeoutError, match=r"50\.00 MiB"), lowtide.reserve("50MiB", timeout=0.02):
        pass
    del held
    assert all_is_free()


def test_a_nested_call_draws_on_the_outer_one_or_fails_at_once():
    lowtide.install(limit="100MiB")
    with lowtide.reserve("80MiB"), lowtide.reserve("60MiB"):
        assert work(60) == 60
        with pytest.raises(MemoryError, match="inside one"), lowtide.reserve("70MiB"):
            pass
    assert all_is_free()


def test_a_block_may_end_in_another_context():
    lowtide.install(limit="100MiB")
    turn = lowtide.reserve("80MiB")
    contextvars.copy_context().run(turn.__enter__)
    contextvars.copy_context().run(turn.__exit__, None, None, None)
    assert all_is_free()


def test_bad_arguments_name_their_cause():
    lowtide.install(limit="100MiB")
    for size in ("101MiB", 2**80):
        with pytest.raises(MemoryError, match="could never fit"), lowtide.reserve(size):
            pass
    for size in ("300", "50%", "none", "", "a lot", -1):
        with pytest.raises(ValueError, match="a size cannot be"):
            lowtide.reserve(size)
    for size in (None, True, 0.5, float("nan")):
        with pytest.raises(TypeError, match="300MiB"):
            lowtide.reserve(size)
    with pytest.raises(ValueError, match="timeout"):
        lowtide.reserve("1MiB", timeout=-1)
