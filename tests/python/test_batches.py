"""A real DataLoader, with its batches in pooled shared memory."""

import copy
import io
import os
import resource
import sys
import time
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import lowtide
from programs import datasets
from support import LOWTIDE, PROGRAMS, TIMEOUT, MiB, in_fork, output_of, run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="shared batches are for Linux")


def is_pooled(tensor):
    for line in Path("/proc/self/maps").read_text().splitlines():
        begin, end = (int(each, 16) for each in line.split()[0].split("-"))
        if begin <= tensor.data_ptr() < end:
            return "lowtide-batches" in line
    return False


def plain(value):
    """Everything about a batch, in a form that can be compared and pickled."""
    if isinstance(value, torch.Tensor):
        if value.is_sparse:
            return plain(value.to_dense())
        return str(value.dtype), value.shape, value.stride(), value.tolist()
    if isinstance(value, datasets.Ragged):
        return plain(vars(value))
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    return [plain(each) for each in value] if isinstance(value, list | tuple) else str(value)


def eventually(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


LOADERS = {
    "default": lambda **more: DataLoader(datasets.Samples(), 4, shuffle=True, **more),
    "ragged": lambda **more: DataLoader(
        datasets.Stream(), 3, collate_fn=datasets.collate_ragged, **more
    ),
    "unbatched": lambda **more: DataLoader(TensorDataset(torch.rand(9, 50)), None, **more),
}


@pytest.mark.parametrize(
    ("kind", "method", "persistent"),
    [
        *((kind, "fork", persistent) for kind in LOADERS for persistent in (False, True)),
        ("default", "spawn", True),
        ("ragged", "forkserver", True),
    ],
)
def test_batches_are_stocks_in_the_same_order(kind, method, persistent):
    def load(shared, method):
        if shared:
            lowtide.install(shared_batches=True)
        torch.manual_seed(0)
        loader = LOADERS[kind](
            num_workers=2, multiprocessing_context=method, persistent_workers=persistent
        )
        found = []
        for batch in (batch for _ in range(2) for batch in loader):
            first = getattr(batch, "view", None)
            first = batch["image" if kind == "default" else 0] if first is None else first
            assert first.is_shared()
            assert is_pooled(first) == shared
            found.append(plain(batch))
        return found

    assert in_fork(lambda: load(True, method)) == in_fork(lambda: load(False, "fork"))


@pytest.mark.parametrize(
    ("seed", "method", "epochs"), [(1, "fork", 12), (2, "fork", 12), (3, "forkserver", 3)]
)
def test_no_batch_is_reused_while_anything_can_see_it(seed, method, epochs):
    result = run(sys.executable, PROGRAMS / "stamped_batches.py", seed, method, epochs)
    checked, addresses = map(int, output_of(result).split())
    assert checked > 20 * epochs
    assert addresses < 0.8 * checked  # Or nothing was reused, and this has shown nothing.


@pytest.mark.forked
def test_a_batch_behaves_as_shared_memory_does():
    lowtide.install(shared_batches=True)
    batch = next(iter(DataLoader(datasets.Constant(8, 4096), 4, num_workers=1)))
    address, array = batch.data_ptr(), batch.numpy()
    batch += 1
    batch.share_memory_().untyped_storage()._share_fd_cpu_()
    assert batch.data_ptr() == address
    with pytest.raises(RuntimeError, match="not resizable"):
        batch.view(-1).resize_(1 << 20)
    torch.save(batch, file := io.BytesIO())
    for duplicate in (copy.deepcopy(batch), torch.load(io.BytesIO(file.getvalue()))):
        assert not duplicate.is_shared()
        assert torch.equal(duplicate, batch)

    context = torch.multiprocessing.get_context("fork")
    queue = context.SimpleQueue()
    writer = context.Process(target=lambda: queue.get().fill_(9))
    writer.start()
    queue.put(batch)
    writer.join()
    assert (array == 9).all()


@pytest.mark.forked
def test_kept_batches_need_no_descriptors():
    lowtide.install(shared_batches=True)
    most = len(os.listdir("/proc/self/fd")) + 64
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    kept = list(DataLoader(datasets.Constant(3000, 64), num_workers=2))
    assert [int(batch[0, -1]) for batch in kept] == list(range(3000))


def shared_mib():
    return lowtide.account().job.shared // MiB


@pytest.mark.forked
def test_idle_memory_goes_back():
    lowtide.install(shared_batches=True)
    loader = DataLoader(datasets.Constant(8, 20 * MiB), num_workers=2, persistent_workers=True)
    kept = list(loader)
    assert 160 <= shared_mib() <= 180
    del kept[1:]
    eventually(lambda: shared_mib() < 30)
    assert (kept[0] == 0).all()


@pytest.mark.forked
def test_a_dead_workers_memory_goes_back_around_what_is_kept():
    lowtide.install(shared_batches=True)
    batches = iter(DataLoader(datasets.Constant(50, 20 * MiB), num_workers=1))
    kept = [next(batches) for _ in range(4)]
    eventually(lambda: shared_mib() >= 120)  # With the two that are on their way.
    torch.utils.data._utils.signal_handling._remove_worker_pids(id(batches))
    batches._worker_pids_set = False
    batches._workers[0].kill()
    eventually(lambda: shared_mib() < 85)
    del kept[:2], kept[1]
    eventually(lambda: shared_mib() < 25)
    assert (kept[0] == 2).all()
    kept.clear()
    eventually(lambda: "lowtide-batches" not in Path("/proc/self/maps").read_text())


@pytest.mark.forked
def test_forks_and_receivers_delay_reuse_but_do_not_end_it():
    lowtide.install(shared_batches=True)
    queue = torch.multiprocessing.get_context("fork").SimpleQueue()
    for batch in DataLoader(datasets.Constant(20, 8 * MiB), num_workers=1):
        queue.put(batch)
        if (child := os.fork()) == 0:
            queue.get()
            os._exit(0)
        os.waitpid(child, 0)
        assert shared_mib() < 64


@pytest.mark.forked
def test_what_a_receiver_holds_as_it_ends_goes_back():
    lowtide.install(shared_batches=True)
    queue = torch.multiprocessing.get_context("fork").SimpleQueue()
    loader = DataLoader(datasets.Constant(20, 8 * MiB), num_workers=1, persistent_workers=True)
    for batch in loader:
        queue.put(batch)
        if (child := os.fork()) == 0:
            _kept = queue.get()
            os._exit(0)
        os.waitpid(child, 0)
    eventually(lambda: shared_mib() < 20)


@pytest.mark.forked
def test_a_ticket_that_nobody_reads_ends_with_its_sender():
    lowtide.install(shared_batches=True)
    kept = list(DataLoader(datasets.Constant(8, 8 * MiB), num_workers=1))
    assert next(iter(DataLoader(kept, batch_size=None, num_workers=2))).sum() == 0
    del kept
    eventually(lambda: "lowtide-batches" not in Path("/proc/self/maps").read_text())


@pytest.mark.forked
def test_views_of_one_block_stay_one_storage():
    lowtide.install(shared_batches=True)
    rows = list(DataLoader(torch.rand(50, 1024), batch_size=None, num_workers=1))
    assert len({row.untyped_storage()._cdata for row in rows}) == 1


@pytest.mark.forked
def test_many_workers_fit_under_a_limit_on_addresses():
    lowtide.install(shared_batches=True)
    most = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + 600 * MiB
    resource.setrlimit(resource.RLIMIT_AS, (most, most))
    assert len(list(DataLoader(datasets.Constant(32, 16), num_workers=4, timeout=60))) == 32


TOO_LARGE = """
import torch
from torch.utils.data import DataLoader
from programs import datasets

for collate, size in ((None, 900), (datasets.stack_privately, 350), (datasets.stack_sparsely, 350)):
    batches = [[1], [2] * size, [3]]
    samples = datasets.Constant(4, 1 << 20)
    loader = iter(DataLoader(samples, batch_sampler=batches, num_workers=1, collate_fn=collate))
    for _ in batches:
        try:
            print(int(next(loader).to_dense()[0, 0]))
        except torch.OutOfMemoryError as error:
            print("shared is out of memory" in str(error) and "budget" in str(error))
"""


def test_a_batch_that_does_not_fit_is_an_error_in_the_main_process(tmp_path):
    (script := tmp_path / "job.py").write_text(TOO_LARGE)
    options = ["--shared-batches", "--budget", "800MiB"]
    result = run(LOWTIDE, "run", *options, script, variables={"PYTHONPATH": PROGRAMS.parent})
    assert output_of(result).split() == ["1", "True", "3"] * 3


KEEPS_ALL = """
import resource, torch

resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
print(len(list(torch.utils.data.DataLoader(torch.ones(400, 4), num_workers=1, timeout=20))))
"""


@pytest.mark.parametrize("launcher", [[], ["--", sys.executable]], ids=["script", "command"])
def test_a_job_that_dies_of_descriptors_is_told_of_the_flag(tmp_path, launcher):
    (script := tmp_path / "job.py").write_text(KEEPS_ALL)
    result = run(LOWTIDE, "run", *launcher, script)
    assert result.returncode == 1
    assert result.stderr.count("--shared-batches") == 1
    assert output_of(run(LOWTIDE, "run", "--shared-batches", *launcher, script)) == "400\n"


def test_an_unknown_pytorch_keeps_its_own_way(capfd):
    def load():
        worker = torch.utils.data._utils.worker
        own = worker._worker_loop
        worker._worker_loop = lambda *arguments: own(*arguments)
        lowtide.install(shared_batches=True)
        lowtide.install(shared_batches=True)
        pooled = [is_pooled(batch) for batch in DataLoader(torch.ones(2, 2), num_workers=1)]
        sys.stderr.flush()
        return pooled

    assert in_fork(load) == [False, False]
    (line,) = capfd.readouterr().err.splitlines()
    assert "does not recognise" in line


def train_with_transformers(folder):
    import transformers

    config = transformers.GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=2)
    tokens = torch.randint(50, (24, 12))
    arguments = transformers.TrainingArguments(
        folder, num_train_epochs=2, dataloader_num_workers=2, use_cpu=True, save_strategy="no"
    )
    model = transformers.GPT2LMHeadModel(config)
    seen = []
    model.register_forward_pre_hook(
        lambda _, __, named: seen.append(is_pooled(named["input_ids"])), with_kwargs=True
    )
    samples = [{"input_ids": row, "labels": row} for row in tokens]
    transformers.Trainer(model, arguments, train_dataset=samples).train()
    return model, seen


def train_with_lightning(folder):
    import lightning

    seen = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(8, 1)

        def training_step(self, batch):
            seen.append(is_pooled(batch))
            return self.layer(batch).square().mean()

        validation_step = training_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    model, data = Model(), torch.rand(32, 8)
    trainer = lightning.Trainer(
        max_epochs=3, accelerator="cpu", logger=False, default_root_dir=folder
    )
    training = DataLoader(data, 4, shuffle=True, num_workers=2, persistent_workers=True)
    trainer.fit(model, training, DataLoader(data, 8, num_workers=1))
    return model, seen


@pytest.mark.parametrize("train", [train_with_transformers, train_with_lightning])
def test_trainers_reach_the_same_weights(train, tmp_path):
    def weights(shared):
        if shared:
            lowtide.install(shared_batches=True)
        torch.manual_seed(0)
        model, seen = train(tmp_path)
        assert set(seen) == {shared}
        return [each.tolist() for each in model.parameters()]

    assert in_fork(lambda: weights(True)) == in_fork(lambda: weights(False))
