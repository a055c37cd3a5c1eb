"""NumPy's arrays in the host pool."""

import asyncio
import contextvars
import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lowtide
from support import LOWTIDE, GiB, MiB, output_of, python, rss, run

forked = pytest.mark.forked

COST_OF_AN_ARRAY = """
import lowtide, numpy
def in_pool():
    return lowtide.memory_stats().get("requested_bytes.all.current", 0)
before = in_pool()
array = numpy.ones(2**20, "u1")
print(in_pool() - before, flush=True)
"""


def filled(size):
    return np.ones(size, np.uint8)


def lands_in_pool():
    before = lowtide.memory_allocated()
    array = filled(MiB)
    return lowtide.memory_allocated() - before == array.nbytes


@forked
def test_arrays_join_the_pool_on_request_only():
    lowtide.install()
    assert not lands_in_pool()
    for _ in range(2):
        lowtide.install(numpy=True)
        assert lands_in_pool()
    lowtide.install()
    assert lands_in_pool()
    assert lowtide.memory_allocated() == 0


@forked
def test_arrays_and_tensors_share_one_cache_and_one_limit():
    import torch

    lowtide.install(numpy=True, limit="64MiB")
    array = filled(40 * MiB)
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(40 * MiB, dtype=torch.uint8)
    del array
    misses = lowtide.memory_stats()["num_misses"]
    tensor = torch.empty(40 * MiB, dtype=torch.uint8)
    assert lowtide.memory_stats()["num_misses"] == misses
    with pytest.raises(MemoryError):
        filled(tensor.numel())


@forked
def test_zeros_stays_lazy_and_is_zero_in_used_memory():
    lowtide.install(numpy=True)
    before = rss()
    zeros = np.zeros(GiB, np.uint8)
    zeros[:: 64 * MiB] = 1
    assert lowtide.memory_allocated() >= GiB
    assert rss() - before < 48 * MiB  # Each of the 16 writes may take a huge page.
    for size in (1, 1000, MiB - 1, 5 * MiB + 3):
        filled(size)
        assert not np.zeros(size, np.uint8).any()


@forked
def test_resize_keeps_the_contents_through_size_zero_and_back():
    lowtide.install(numpy=True)
    assert np.empty(0).size == np.zeros((3, 0)).size == np.fromiter((), float).size == 0
    array = np.arange(100)
    for size in (101, 110, MiB, MiB - 1, 50, 0, 7):
        expected = array[:size].copy()
        array.resize(size, refcheck=False)
        assert np.array_equal(array[: expected.size], expected)
        assert not array[expected.size :].any()
        array[:] = np.arange(size)
    del array, expected
    assert lowtide.memory_allocated() == 0


@forked
def test_growing_in_small_steps_copies_in_linear_time():
    lowtide.install(numpy=True)
    array = filled(1)
    for size in range(4096, 4 * MiB, 4096):
        array.resize(size, refcheck=False)
    assert lowtide.memory_stats()["allocated_bytes.all.allocated"] < 16 * array.nbytes


@forked
def test_a_resize_with_no_room_loses_nothing():
    lowtide.install(numpy=True, limit="64MiB")
    array = filled(48 * MiB)
    with pytest.raises(MemoryError):
        array.resize(100 * MiB, refcheck=False)
    assert array.sum() == 48 * MiB
    array.resize(32 * MiB, refcheck=False)
    assert array.sum() == 32 * MiB


@forked
@pytest.mark.parametrize("make", [np.empty, np.zeros])
def test_garbage_is_collected_before_a_memory_error(make):
    lowtide.install(numpy=True, limit="64MiB")
    gc.disable()
    cycle = [filled(40 * MiB)]
    cycle.append(cycle)
    del cycle
    kept = make(40 * MiB, np.uint8)
    with pytest.raises(MemoryError):
        make(kept.size, np.uint8)
    assert lowtide.memory_stats()["num_ooms"] == 1
    assert lands_in_pool()


@forked
def test_older_arrays_stay_valid(capfd):
    arrays = [np.arange(size) for size in (3, 1000, MiB)]
    lowtide.install(numpy=True)
    while arrays:
        array = arrays.pop()
        size = array.size
        array.resize(2 * size, refcheck=False)
        assert lowtide.memory_allocated() == 0
        assert np.array_equal(array[:size], np.arange(size))
    del array
    assert capfd.readouterr().err == ""


@forked
def test_every_thread_task_and_context_uses_the_pool():
    async def install():  # As a notebook's cell does, in a context that ends with it.
        lowtide.install(numpy=True)

    async def check():
        return lands_in_pool()

    with ThreadPoolExecutor(1) as older, ThreadPoolExecutor(1) as newer:
        assert not older.submit(lands_in_pool).result()
        asyncio.run(install())
        assert older.submit(lands_in_pool).result()
        assert newer.submit(lands_in_pool).result()
    assert lands_in_pool()
    assert asyncio.run(check())
    assert contextvars.Context().run(lands_in_pool)
    results = []
    thread = threading.Thread(target=lambda: results.append(lands_in_pool()))
    thread.start()
    thread.join()
    assert results == [True]


@forked
@pytest.mark.parametrize("version", ["1.21.6", "3.0.0.dev0"])
def test_an_unsupported_numpy_is_refused(version):
    np.__version__ = version
    with pytest.raises(lowtide.AdapterError, match=f"this is {version}. Install"):
        lowtide.install(numpy=True)
    assert not lands_in_pool()


def test_install_imports_nothing_and_needs_no_compiler_or_pytorch():
    start = "import sys, lowtide; lowtide.install(numpy=True); assert 'numpy' not in sys.modules"
    code = f"{start}{COST_OF_AN_ARRAY}assert 'torch' not in sys.modules"
    assert output_of(python(code, variables={"CXX": "g++-99", "PATH": ""})) == f"{MiB}\n"


def test_run_reaches_children_with_the_flag_only(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(f"""{COST_OF_AN_ARRAY}
import subprocess, sys
subprocess.run([sys.executable, "-c", {COST_OF_AN_ARRAY!r}], check=True)
""")
    result = run(LOWTIDE, "run", "--numpy", script)
    assert output_of(result) == f"{MiB}\n{MiB}\n"
    assert "main process: cpu peak 1.0" in result.stderr
    assert result.stderr.count("  cpu 1.0") == 2
    assert output_of(run(LOWTIDE, "run", script)) == "0\n0\n"


def test_disable_overrides_the_flag():
    command = [LOWTIDE, "run", "--numpy", "--", sys.executable, "-c", COST_OF_AN_ARRAY]
    assert output_of(run(*command, variables={"LOWTIDE_DISABLE": 1})) == "0\n"
