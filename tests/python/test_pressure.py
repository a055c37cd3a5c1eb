"""Real PyTorch jobs near and past a limit. Containers are folders of files."""

import ctypes
import gc
import sys
import threading
import time

import pytest
import torch

import lowtide
from support import LOWTIDE, GiB, MiB, output_of, rss, run

forked = pytest.mark.forked


def filled(size):
    return torch.ones(size, dtype=torch.uint8)


def cache_resident_memory(size):
    """Twice, as the first free swaps base pages for huge ones that are not resident yet."""
    start = rss()
    filled(size)
    filled(size)
    assert rss() - start > 0.9 * size
    return start


def eventually(condition):
    """The background thread acts in its own time; only a hang takes this long."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Container:
    """A job's cgroup with no limit, under a 1 GiB parent that also holds a sibling."""

    FILE_CACHE = 300 * MiB

    def __init__(self, root):
        self.parent = root / "sys/fs/cgroup/pod"
        (self.parent / "job").mkdir(parents=True)
        (root / "proc/self").mkdir(parents=True)
        (root / "proc/self/cgroup").write_text("0::/pod/job\n")
        (root / "proc/meminfo").write_text(
            "MemTotal: 16000000 kB\nMemAvailable: 8000000 kB\nSwapFree: 0 kB\n"
        )
        (self.parent / "job/memory.max").write_text("max\n")
        (self.parent / "memory.max").write_text(f"{GiB}\n")
        (self.parent / "memory.stat").write_text(
            f"active_file 0\ninactive_file {self.FILE_CACHE}\n"
        )
        self.charge(sibling=0, job=0)

    def charge(self, sibling, job):
        fresh = self.parent / "fresh"
        fresh.write_text(f"{sibling + job + self.FILE_CACHE}\n")
        fresh.replace(self.parent / "memory.current")


@pytest.fixture
def container(tmp_path, monkeypatch):
    monkeypatch.setenv("LOWTIDE_SYSTEM_ROOT", str(tmp_path))
    return Container(tmp_path)


@forked
def test_tensors_piling_up_in_a_container_raise_an_error_and_not_early(container):
    lowtide.install()
    gc.freeze()
    tensors = []

    def pile_up():
        for _ in range(100):
            container.charge(sibling=512 * MiB, job=lowtide.memory_reserved())
            tensors.append(filled(16 * MiB))

    with pytest.raises(torch.OutOfMemoryError, match=r"1\.00 GiB \(.*pod"):
        pile_up()
    assert len(tensors) * 16 * MiB == 480 * MiB  # One more would reach into the margin.
    assert tensors[0].numpy().all()


@forked
def test_an_idle_process_gives_way_to_a_busy_neighbour(container):
    lowtide.install(idle_release="off")
    start = cache_resident_memory(256 * MiB)
    container.charge(sibling=900 * MiB, job=lowtide.memory_reserved())
    eventually(lambda: lowtide.memory_reserved() == 0)
    assert rss() - start < 16 * MiB


@forked
def test_memory_falls_by_itself_after_one_huge_request():
    lowtide.install(idle_release="off")
    start = cache_resident_memory(256 * MiB)
    lowtide.configure("cpu", idle_release=0.2)
    eventually(lambda: rss() - start < 16 * MiB)


@forked
def test_the_error_explains_itself_and_the_pool_carries_on():
    lowtide.install(limit="64MiB")
    gc.freeze()
    kept = filled(40 * MiB)
    with pytest.raises(torch.OutOfMemoryError) as caught:
        filled(40 * MiB)
    for part in (" out of memory.", "40.00 MiB allocated", "limit of 64.00 MiB"):
        assert part in str(caught.value)
    assert kept[-1] == 1
    lowtide.configure("cpu", limit="128MiB")
    assert filled(40 * MiB)[-1] == 1


@forked
def test_the_batch_size_finder_of_accelerate_steps_down():
    from accelerate.utils import find_executable_batch_size

    lowtide.install(limit="96MiB")
    gc.freeze()
    model = torch.nn.Sequential(torch.nn.Linear(64, 4096), torch.nn.ReLU())

    @find_executable_batch_size(starting_batch_size=4096)
    def train(batch_size):
        model(torch.ones(batch_size, 64)).sum().backward()
        return batch_size

    assert 1024 <= train() < 4096
    assert lowtide.max_memory_reserved() <= 96 * MiB


@forked
def test_the_batch_size_tuner_of_lightning_steps_back(tmp_path):
    import lightning
    from lightning.pytorch.tuner import Tuner

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.batch_size = 2
            self.layer = torch.nn.Linear(1, 4096)

        def training_step(self, batch):
            return self.layer(batch).relu().sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

        def train_dataloader(self):
            return torch.utils.data.DataLoader(torch.ones(2**16, 1), batch_size=self.batch_size)

    lowtide.install(limit="96MiB")
    gc.freeze()
    trainer = lightning.Trainer(accelerator="cpu", default_root_dir=tmp_path, logger=False)
    assert 512 <= Tuner(trainer).scale_batch_size(Model(), init_val=256, steps_per_trial=1) < 4096
    assert lowtide.memory_stats()["num_ooms"] > 0


@forked
@pytest.mark.parametrize("size", [128 * MiB, 2**60])
def test_each_framework_knows_the_error_by_its_own_predicate(size):
    from accelerate.utils.memory import should_reduce_batch_size
    from lightning.pytorch.utilities.memory import is_oom_error

    lowtide.install(limit="64MiB")
    gc.freeze()
    with pytest.raises(torch.OutOfMemoryError) as caught:
        torch.empty(size, dtype=torch.uint8)
    assert is_oom_error(caught.value)
    assert should_reduce_batch_size(caught.value)


@forked
def test_tensors_in_cycles_do_not_end_a_job():
    lowtide.install(limit="64MiB")
    gc.freeze()
    gc.disable()
    for _ in range(40):
        cycle = [filled(10 * MiB)]
        cycle.append(cycle)
    assert lowtide.memory_stats()["num_ooms"] == 0


@forked
def test_a_callback_drops_just_enough_and_can_be_removed():
    lowtide.install(limit="64MiB")
    gc.freeze()
    cache = [filled(8 * MiB) for _ in range(7)]
    sizes = []

    def evict(size):
        sizes.append(size)
        cache.pop()

    with lowtide.on_pressure(evict):
        kept = filled(30 * MiB)
    assert sizes == [30 * MiB] * 3
    with pytest.raises(torch.OutOfMemoryError):
        filled(kept.numel())
    assert len(cache) == 4


@forked
def test_a_callback_may_take_no_argument_and_outlives_its_handle():
    lowtide.install(limit="64MiB")
    cache = {"big": filled(40 * MiB)}
    lowtide.on_pressure(cache.clear)
    filled(40 * MiB)
    assert not cache


@forked
def test_a_callback_that_allocates_and_raises_loses_nothing():
    lowtide.install(limit="64MiB")
    gc.freeze()
    reported = []
    sys.unraisablehook = lambda report: reported.append(report.exc_type)
    cache = [filled(40 * MiB)]
    lowtide.on_pressure(lambda: filled(40 * MiB))
    lowtide.on_pressure(cache.clear)
    assert filled(40 * MiB)[-1] == 1
    assert reported == [torch.OutOfMemoryError]


@forked
def test_a_slow_callback_that_frees_nothing_is_called_less_and_less():
    lowtide.install(limit="16MiB")
    gc.freeze()
    calls = []
    lowtide.on_pressure(lambda: calls.append(time.sleep(0.05)))
    for _ in range(100):
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(32 * MiB, dtype=torch.uint8)
    assert 1 <= len(calls) <= 10


@forked
@pytest.mark.parametrize("holds_gil", [True, False])
def test_only_a_thread_with_the_gil_runs_the_callback_itself(holds_gil):
    lowtide.configure("cpu", limit="16MiB")
    threads = set()
    lowtide.on_pressure(lambda: threads.add(threading.get_ident()))
    library = (ctypes.PyDLL if holds_gil else ctypes.CDLL)("liblowtide.so.0")
    pool, block = ctypes.c_void_p(), ctypes.c_void_p()
    assert library.lowtide_shared_pool(b"cpu", ctypes.byref(pool)) == 0
    assert library.lowtide_allocate(pool, ctypes.c_size_t(32 * MiB), ctypes.byref(block)) == 1
    assert len(threads) == 1
    assert (threading.get_ident() in threads) == holds_gil


@forked
def test_a_callback_that_waits_for_the_allocating_thread_is_no_deadlock():
    lowtide.install(limit="16MiB")
    gc.freeze()
    lock = threading.Lock()
    lowtide.on_pressure(lambda: lock.acquire())
    with lock, pytest.raises(torch.OutOfMemoryError):
        filled(32 * MiB)


@forked
def test_bad_callbacks_and_settings_are_refused_and_change_nothing():
    lowtide.install(limit="8 gb", high_watermark=0.7)

    def settings():
        return [line for line in lowtide.memory_summary().splitlines() if " = " in line]

    before = settings()
    assert "low_watermark = 0.595 (high_watermark)" in before
    for callback in (None, lambda one, two: None):
        with pytest.raises(TypeError, match="pressure"):
            lowtide.on_pressure(callback)
    with pytest.raises(ValueError, match="a point for decimals"):
        lowtide.configure("cpu", idle_release=1, limit="8,5GB")
    with pytest.raises(ValueError, match="low_watermark"):
        lowtide.configure("cpu", low_watermak=0.5)
    assert settings() == before


def test_run_takes_a_limit_and_logs_its_decisions(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(
        "import torch\n"
        "torch.ones(2**20)\n"
        "try:\n"
        "    torch.ones(2**25)\n"
        "except torch.OutOfMemoryError as error:\n"
        "    print(error)\n"
    )
    result = run(LOWTIDE, "run", "--limit", "cpu=64M,cuda=20GiB", "--log", "on", script)
    assert "limit of 64.00 MiB, set by --limit" in output_of(result)
    assert "lowtide: cpu: for 4.00 MiB grew by 4.00 MiB" in result.stderr
    assert "lowtide: cpu: refused 128.00 MiB" in result.stderr
