"""Stages on the host, with real tensors."""

import asyncio
import contextvars
import gc
import json
import mmap
import os
import threading
import time
from pathlib import Path

import pytest
import torch

import lowtide
from support import MiB, in_fork, rss

pytestmark = pytest.mark.forked


def block(size):
    return torch.empty(size, dtype=torch.uint8)


def touched(size):
    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE)


def shape(tree=None):
    """The tree as {name: (count, children)}."""
    tree = tree or lowtide.stages().to_dict()
    return {each["name"]: (each["count"], shape(each)) for each in tree["stages"]}


def test_the_peak_has_a_tensor_that_lived_for_an_instant():
    lowtide.install()
    with lowtide.stage("step") as step:
        block(100 * MiB)
    block(200 * MiB)
    cpu = step["cpu"]
    assert (cpu.start, cpu.end, cpu.peak, cpu.peak_reserved) == (0, 0, 100 * MiB, 100 * MiB)
    assert cpu.exact


def test_nested_peaks_outlast_a_reset():
    lowtide.install()
    with lowtide.stage("outer") as outer:
        block(200 * MiB)
        lowtide.reset_peak_memory_stats()
        with lowtide.stage("inner") as inner:
            block(50 * MiB)
    assert (outer["cpu"].peak, inner["cpu"].peak) == (200 * MiB, 50 * MiB)
    assert lowtide.max_memory_allocated() == 50 * MiB
    assert outer.seconds > inner.seconds > 0


def test_freeing_older_memory_is_explained():
    lowtide.install()
    older = block(30 * MiB)
    with lowtide.stage("swap") as swap:
        del older
        newer = block(10 * MiB)
    cpu = swap["cpu"]
    assert (cpu.start, cpu.allocated, cpu.freed) == (30 * MiB, 10 * MiB, 30 * MiB)
    assert cpu.end == newer.nbytes
    assert "-20.00 MiB" in str(lowtide.stages())


@pytest.mark.parametrize("managed", [True, False])
def test_an_exception_closes_a_stage_and_leaves_nothing_running(managed):
    if managed:
        lowtide.install()
    threads = threading.enumerate()
    stage = lowtide.stage("step")

    @stage
    def step():
        block(8 * MiB)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        step()
    assert stage["cpu"].peak >= 8 * MiB
    assert stage.seconds == stage.seconds
    assert shape() == {"step": (1, {})}
    assert threading.enumerate() == threads


def test_repeats_add_up():
    lowtide.install()
    stage, kept = lowtide.stage("step"), []
    for size in (1, 4, 2):
        with stage:
            kept.append(block(size * MiB))
            block(8 * MiB)
    assert stage["cpu"].start == 5 * MiB
    [step] = json.loads(lowtide.stages().to_json())["stages"]
    cpu = step["devices"]["cpu"]
    assert [cpu[key] // MiB for key in ("start", "end", "peak", "freed")] == [0, 7, 15, 24]
    assert step["count"] == 3
    lowtide.reset_stages()
    assert shape() == {}


def test_stages_that_keep_overlapping_take_bounded_memory():
    lowtide.install()

    def leapfrog(rounds):
        odd = lowtide.stage("odd").open()
        for _ in range(rounds):
            even = lowtide.stage("even").open()
            odd.close()
            odd.open()
            even.close()
        odd.close()

    leapfrog(1000)
    before = rss()
    leapfrog(100_000)
    assert rss() - before < MiB
    assert shape() == {"odd": (101_002, {}), "even": (101_000, {})}


def test_a_stage_sees_all_threads_and_any_thread_may_close_it():
    lowtide.install()
    main = lowtide.stage("main").open()

    def work():
        with lowtide.stage("worker"):
            block(8 * MiB)
        main.close()

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    main.close()
    with lowtide.stage("after"):
        pass
    assert main["cpu"].peak == 8 * MiB
    assert shape() == {"worker": (1, {}), "main": (1, {}), "after": (1, {})}


def test_each_task_nests_its_own_stages():
    lowtide.install()

    @lowtide.stage("request")
    async def request(name):
        with lowtide.stage(name):
            await asyncio.sleep(0)
        return name

    async def serve():
        with lowtide.stage("serve"):
            return await asyncio.gather(request("a"), request("b"))

    assert asyncio.run(serve()) == ["a", "b"]
    assert shape() == {"serve": (1, {"request": (2, {"a": (1, {}), "b": (1, {})})})}


def test_a_decorated_generator_is_measured_while_it_runs():
    lowtide.install()
    stage = lowtide.stage("load")

    @stage
    def batches():
        yield block(8 * MiB).nbytes

    assert list(batches()) == [stage["cpu"].peak]
    assert batches.__name__ == "batches"


def test_a_stage_spans_cells_and_shows_itself():
    lowtide.install()
    stage = lowtide.stage("fit")
    assert repr(stage) == "<stage 'fit', not yet opened>"
    cell = contextvars.copy_context()
    cell.run(stage.open)
    block(8 * MiB)
    cell.run(lambda: lowtide.stage("epoch").open().close())
    assert "open for" in repr(stage)
    assert "cpu peak 8.00 MiB" in repr(stage)
    assert "fit (open)\n  epoch" in repr(lowtide.stages())
    stage.close()
    assert "took" in repr(stage)
    assert shape() == {"fit": (1, {"epoch": (1, {})})}


def test_collect_frees_garbage_and_then_the_cache():
    lowtide.install()
    gc.disable()
    cycle = [block(8 * MiB)]
    cycle.append(cycle)
    del cycle
    with lowtide.stage("clean", collect=True) as clean:
        pass
    assert clean["cpu"].start == clean["cpu"].peak_reserved == 0


def test_an_rss_peak_is_exact_only_when_it_is_a_record():
    lowtide.install()
    with lowtide.stage("record") as record:
        touched(96 * MiB).close()
    with lowtide.stage("outer") as outer:
        touched(64 * MiB).close()
        with touched(32 * MiB), lowtide.stage("inner"):
            pass
    assert record.rss.exact
    assert record.rss.peak - record.rss.end > 90 * MiB
    assert not outer.rss.exact
    assert 30 * MiB < outer.rss.peak - outer.rss.start < 40 * MiB
    assert lowtide.devices()[0].driver < record.rss.peak


def test_without_lowtide_the_host_is_sampled_through_its_rss():
    touched(96 * MiB).close()
    with lowtide.stage("step") as step, touched(48 * MiB):
        time.sleep(0.5)
    cpu = step["cpu"]
    assert cpu.peak - cpu.start > 40 * MiB > cpu.end - cpu.start
    assert (cpu.exact, cpu.allocated, cpu.freed, cpu.peak_reserved) == (False, None, None, None)


def test_a_forked_child_measures_itself():
    with lowtide.stage("parent"):

        def child():
            with lowtide.stage("child") as stage:
                kept = touched(32 * MiB)
            return stage.rss.end - stage.rss.start - len(kept)

        assert abs(in_fork(child)) < 8 * MiB


def test_the_program_may_close_lowtides_descriptor(tmp_path):
    other = tmp_path / "numbers"
    other.write_text("12 34\n")
    before = lowtide.memory_allocated()
    [link] = [each for each in Path("/proc/self/fd").iterdir() if each.resolve().name == "statm"]
    os.dup2(os.open(other, os.O_RDONLY), int(link.name))
    assert lowtide.memory_allocated() == pytest.approx(before, rel=0.1)
    assert link.resolve() == other


def test_misuse_names_the_fix():
    with pytest.raises(TypeError, match="needs a name"):
        lowtide.stage(print)
    with pytest.raises(RuntimeError, match="until it is opened"):
        lowtide.stage("new")["cpu"]
    with lowtide.stage("step") as step, pytest.raises(RuntimeError, match="open already"):
        step.open()


def test_the_table_shows_a_name_as_text_and_never_cuts_it(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    name = "[bold]step[/x] :smile: " + "long " * 50
    with lowtide.stage(name):
        pass
    assert str(lowtide.stages()).splitlines()[1].startswith(name)
