"""With spilling, autograd gives what it gives without, in less memory."""

import contextlib
import json
import os
import resource
import threading
import warnings
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import lowtide
from support import LOWTIDE, MiB, in_fork, output_of, run

LIMIT = 24 * MiB
DEPTH = 40
forked = pytest.mark.forked


def start():
    torch.manual_seed(0)
    return torch.randn(256, 1024, requires_grad=True)  # 1 MiB


def chain(x, depth=DEPTH):
    for _ in range(depth):
        x = x.sin()
    return x


def gradient(loss, x, **options):
    return torch.autograd.grad(loss.sum(), x, **options)[0]


def spilled():
    return lowtide.memory_stats("cpu")["spilled_bytes"]


def spill_file():
    links = {link: os.readlink(link) for link in Path("/proc/self/fd").iterdir() if link.exists()}
    return next(link for link, target in links.items() if target.startswith("/var/tmp/#"))


def views():
    x = start()
    left, right = (x * 2).exp().chunk(2, dim=1)
    return gradient(chain(left * right.t().t()).exp().relu_() + chain(right), x)


def in_place_change():
    x = start()
    early = x.exp()
    late = chain(early * 2)
    early.add_(1)
    del early
    with pytest.raises(
        RuntimeError, match=r"modified by an inplace operation.*version 1; expected"
    ):
        gradient(chain(late), x)
    weight = torch.ones(3, requires_grad=True)
    loss = weight.sin()
    weight.detach().mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        gradient(loss, weight)
    return x


def writes_through_data():
    x = start()
    early, swapped = x.exp(), x * 3
    node = early.grad_fn
    late = chain(early * 1 + swapped.sin())
    early.data.mul_(2)
    swapped.data = torch.ones_like(swapped)
    del early
    late = chain(late)
    node._saved_result.data.add_(1)
    return gradient(chain(late), x)


def second_derivative():
    x = start()
    return gradient(gradient(chain(x, 15), x, create_graph=True).square(), x)


def retained_graph():
    x = start()
    loss = chain(x)
    return gradient(loss, x, retain_graph=True) + gradient(loss * 2, x)


def torch_func():
    x = start()
    small = x[0, :4].detach()
    result = chain(x) + torch.func.hessian(lambda t: chain(t, 2).sum())(small).sum()
    return gradient(result * torch.func.grad(lambda t: chain(t, 2).sum())(small)[0], x)


def autocast():
    x = start()
    layer = nn.Linear(1024, 8)
    with torch.autocast("cpu"):
        return gradient(layer(chain(x)), x)


def checkpointing():
    x = y = start()
    for index in range(DEPTH):
        y = checkpoint(chain, y, 2, use_reentrant=index % 2 == 0)
    y.sum().backward()
    return x.grad


def own_hooks():
    x = start()
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.half(), lambda t: t.float()):
        y = chain(x, 3)
    return gradient(chain(y), x)


def custom_function():
    class Inner(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x + 0

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(context, x, weight):
            context.save_for_backward(x, None, weight)
            return Inner.apply(x) * weight

        @staticmethod
        def backward(context, upstream):
            x, _, saved = context.saved_tensors
            assert saved is weight
            return upstream * saved, (upstream * x).sum()

    weight = nn.Parameter(torch.tensor(1.01))
    y = start()
    for _ in range(DEPTH):
        y = Scale.apply(y, weight)
    return gradient(y, weight)


def mode_in_backward():
    class Reading(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            assert not any(each.isnan().any() for each in arguments if torch.is_tensor(each))
            return function(*arguments, **options or {})

    x = start()
    loss = chain(x)
    with Reading():
        return gradient(loss, x)


def threads():
    def work(index):
        results[index] = gradient(chain(x * index), x)

    x, results = start(), {}
    workers = [threading.Thread(target=work, args=(index,)) for index in (1, 2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return results[1] + results[2]


def ddp():
    store = torch.distributed.HashStore()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    x = start()
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*(nn.PReLU() for _ in range(DEPTH))))
    for _ in range(2):
        model(x).square().sum().backward()
    return torch.cat([each.grad for each in model.parameters()])


def compiled():
    x = y = start()
    block = torch.compile(lambda t: t.sin().exp(), backend="aot_eager")
    for _ in range(DEPTH // 2):
        y = block(y)
    return gradient(y, x)


def sparse_and_meta():
    x = start()
    torch.ones(256, 1024, device="meta", requires_grad=True).sin().sum().backward()
    return gradient(torch.sparse.mm(torch.eye(256).to_sparse(), chain(x)), x)


PROGRAMS = [
    *(views, in_place_change, writes_through_data, second_derivative, retained_graph, torch_func),
    *(autocast, checkpointing, own_hooks, custom_function, threads, ddp, compiled, sparse_and_meta),
    mode_in_backward,
]


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_autograd_is_unchanged(program):
    def outcome():
        with warnings.catch_warnings(record=True) as caught:
            return program().detach().numpy().tobytes(), [str(each.message) for each in caught]

    def spilling():
        lowtide.install(spill=True, limit=LIMIT)
        result = outcome()
        assert lowtide.memory_stats("cpu")["num_ooms"] == 0
        return result, spilled()

    ours, written = in_fork(spilling)
    assert written > 0
    assert ours == in_fork(outcome)


@forked
def test_a_job_that_fits_writes_nothing_and_one_that_does_not_hears_of_the_flag():
    lowtide.install(limit=LIMIT)
    with pytest.raises(torch.OutOfMemoryError) as caught:
        torch.empty(LIMIT)
    assert "--spill" not in str(caught.value)
    with pytest.raises(torch.OutOfMemoryError, match="--spill"):
        chain(start())
    lowtide.install(spill=True)
    x = start()
    for _ in range(3):
        gradient(chain(x, 15), x)
    assert spilled() == 0


@forked
def test_faults_are_errors_and_the_next_step_runs():
    lowtide.install(spill_dir="/var/tmp", limit=LIMIT)
    x = start()
    expected = gradient(chain(x), x)
    size = spill_file().stat().st_size

    resource.setrlimit(resource.RLIMIT_FSIZE, (MiB, resource.RLIM_INFINITY))
    with pytest.raises(torch.OutOfMemoryError, match=r"disk of /var/tmp is full"):
        chain(x)
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)

    loss = chain(x)
    os.truncate(spill_file(), 0)
    with pytest.raises(RuntimeError, match="cannot read a spilled tensor"):
        gradient(loss, x)

    def interrupt(_):
        raise KeyboardInterrupt

    for _ in range(3):
        loss = chain(x, 30)
        loss.register_hook(interrupt)
        with contextlib.suppress(KeyboardInterrupt):
            gradient(chain(loss, 10), x)
        del loss
        assert torch.equal(gradient(chain(x), x), expected)
    assert spill_file().stat().st_size <= size + DEPTH // 4 * MiB


@pytest.mark.parametrize(
    ("folder", "reason"), [("/dev/shm", "kept in memory"), ("/no/such", "No such file")]
)
def test_a_bad_folder_is_refused_with_the_reason(folder, reason):
    result = run(LOWTIDE, "run", "--spill-dir", folder, "-m", "this")
    assert result.returncode == 2
    assert reason in result.stderr
    assert in_fork(
        lambda: pytest.raises(ValueError, lowtide.install, spill_dir=folder).match(reason)
    )


def test_the_summary_the_stages_the_trace_and_top_say_what_it_cost(tmp_path):
    (tmp_path / "job.py").write_text(f"""
import json, os, subprocess, lowtide, torch
x = y = torch.ones(256, 1024, requires_grad=True)
with lowtide.stage("step") as step:
    for _ in range({DEPTH}):
        y = y.sin()
    y.sum().backward()
seen = json.loads(subprocess.check_output([{str(LOWTIDE)!r}, "top", "--json"]))["processes"]
own = next(each for each in seen if each["pid"] == os.getpid())["devices"][0]
assert own["spilled"] >= step.spilled >= 16 << 20 and own["stalled"] >= step.stalled > 0
""")
    options = ["--spill", "--limit", LIMIT, "--trace", "job.trace"]
    result = run(LOWTIDE, "run", *options, "job.py", cwd=tmp_path)
    output_of(result)
    assert "spilled  " in result.stderr  # The stages' column.
    assert "in all, and stalled for" in result.stderr
    report = output_of(run(LOWTIDE, "report", "job.trace", "--json", cwd=tmp_path))
    (device,) = json.loads(report)["processes"][0]["devices"]
    assert device["spilled"] >= 16 * MiB
    assert device["stalled_seconds"] > 0
    assert "spilled" in output_of(run(LOWTIDE, "replay", "job.trace", cwd=tmp_path))
