"""PyTorch's real CUDA build, with lowtide as its allocator."""

import ctypes
import gc
import multiprocessing
import os
import sys
import threading
from array import array
from multiprocessing.reduction import ForkingPickler

import pytest
import torch

import features
import lowtide
import probe
import standin
from features import MiB, empty, pattern
from lowtide.traces import load
from support import LOWTIDE, run

GiB = 2**30


@pytest.mark.parametrize("feature", features.ALL, ids=lambda feature: feature.__name__)
def test_on_virtual_memory(feature):
    lowtide.install(cuda=True)
    feature()


@pytest.mark.parametrize(
    "feature",
    [
        features.record_stream_keeps_a_block_from_reuse,
        features.a_graph_keeps_its_memory_until_it_is_deleted,
        features.checkpoints_put_blocks_back_as_compiled_graphs_need,
        features.tensors_are_shared_with_another_process,
    ],
    ids=lambda feature: feature.__name__,
)
def test_on_heaps(feature):
    os.environ["PYTORCH_ALLOC_CONF"] = "expandable_segments:False"
    lowtide.install(cuda=True)
    feature()
    assert standin.calls("cuMemCreate") == 0


def test_installing_and_configuring_start_nothing():
    lowtide.install(cuda=True)
    lowtide.install(cuda=True)
    lowtide.configure("cuda", limit="1GiB")
    lowtide.on_pressure(lambda: None, "cuda:1")
    assert lowtide.memory_allocated("cuda") == lowtide.empty_cache("cuda") == 0
    assert standin.calls("*") == 0
    assert not torch.cuda.is_initialized()


def test_devices_that_are_not_used_get_no_context():
    standin.set_devices(3)
    lowtide.install(cuda=True)
    torch.cuda.set_device(1)
    kept = empty(MiB), torch.ones(9).pin_memory()
    for device in range(3):
        torch.cuda.reset_peak_memory_stats(device)
        assert torch.cuda.memory_allocated(device) == (kept[0].nbytes if device == 1 else 0)
        assert lowtide.memory_allocated(f"cuda:{device}") == torch.cuda.memory_allocated(device)
    torch.cuda.memory_snapshot()
    torch.cuda.empty_cache()
    lowtide.empty_cache()
    assert [device.name for device in lowtide.devices()] == ["cpu", "cuda:1", "pinned"]
    assert [standin.contexts_created(device) for device in range(3)] == [0, 1, 0]


def test_a_warm_step_makes_no_driver_call():
    lowtide.install(cuda=True)

    torch.cuda.init()
    sizes = (100, 100_000, 3 * MiB, 50 * MiB) * 5
    events = array("Q", (part for pair in enumerate(sizes) for part in pair))

    def step():
        before = standin.calls_here()
        assert probe.replay(events)
        return standin.calls_here() - before

    assert step() > 0
    assert step() == 0
    with torch.cuda.stream(torch.cuda.Stream()):
        step()
        assert step() == 0


@pytest.mark.parametrize("peers", [0, 1])
def test_copies_between_devices(peers):
    standin.set_peers(peers)
    lowtide.install(cuda=True)
    for size in (MiB, 80 * MiB):
        there = pattern(size).cuda(0).to("cuda:1")
        assert torch.equal(there.to("cuda:0").cpu(), pattern(size))


def test_an_external_stream_may_be_destroyed():
    lowtide.install(cuda=True)
    runtime, handle = ctypes.CDLL(None), ctypes.c_void_p()
    runtime.cudaStreamCreate(ctypes.byref(handle))
    with torch.cuda.stream(torch.cuda.ExternalStream(handle.value)):
        empty(8 * MiB).clone()
    runtime.cudaStreamDestroy(handle)
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0


def test_other_threads_cannot_break_a_capture():
    lowtide.install(cuda=True)
    given, recorded, side = empty(MiB), empty(MiB), torch.cuda.Stream()
    pinned = torch.ones(9).pin_memory()
    pinned.to("cuda", non_blocking=True)
    recorded.record_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        copy = given.clone()
        del recorded, pinned
        other = threading.Thread(target=lambda: (empty(64 * MiB), lowtide.empty_cache()))
        other.start()
        other.join()
    given.copy_(pattern(MiB))
    graph.replay()
    assert torch.equal(copy.cpu(), pattern(MiB))
    assert lowtide.empty_cache("cuda") >= 32 * MiB


@pytest.mark.skipif(torch.__version__ < "2.16", reason="it cannot tell a MemPool from a capture")
def test_the_cache_is_reclaimed_inside_a_mem_pool():
    standin.set_capacity(0, 256 * MiB)
    lowtide.install(cuda=True)
    empty(200 * MiB)
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        empty(200 * MiB)
    by_pool = torch.cuda.memory_stats_as_nested_dict()["reserved_bytes_by_private_pools"]
    assert by_pool[pool.id]["all"]["current"] >= 200 * MiB


def test_autotuning_learns_how_much_workspace_fits():
    """cudnn.benchmark asks the allocator for this, and needs kernels for the rest."""
    standin.set_unusable(0)  # Otherwise the figure is too high, and PyTorch halves it.
    standin.set_capacity(0, GiB)
    lowtide.install(cuda=True)
    kept = empty(256 * MiB)
    empty(512 * MiB)
    assert probe.largest_block() == GiB - kept.nbytes
    empty(probe.largest_block())


def test_stages_are_exact_and_leave_pytorchs_peaks_alone():
    lowtide.install(cuda=True)
    with lowtide.stage("outer") as outer:
        empty(200 * MiB)
        with lowtide.stage("inner") as inner:
            kept = empty(50 * MiB)
        assert torch.cuda.max_memory_allocated() == 200 * MiB
        torch.cuda.reset_peak_memory_stats()
    assert (outer["cuda"].peak, outer["cuda"].freed) == (200 * MiB, 200 * MiB)
    assert (inner["cuda:0"].start, inner["cuda:0"].peak) == (0, kept.nbytes)
    assert lowtide.max_memory_allocated("cuda") == kept.nbytes
    assert lowtide.devices()[1].managed
    assert "stranded" in lowtide.memory_summary("cuda")


def test_callbacks_and_the_collector_run_before_a_failure():
    lowtide.install(cuda=True)
    lowtide.configure("cuda", limit="128MiB")
    spare = []
    lowtide.on_pressure(spare.clear, "cuda")
    spare.append(empty(100 * MiB))
    gc.disable()
    cycle = [empty(100 * MiB)]
    cycle.append(cycle)
    del cycle
    empty(100 * MiB)
    with pytest.raises(ValueError, match="limit cannot be"):
        lowtide.configure("cuda:0", limit="plenty")


def test_shared_batches_can_be_pinned():
    lowtide.install(cuda=True, shared_batches=True)
    rows = torch.arange(4000).view(40, 100)
    options = {"num_workers": 2, "pin_memory": True, "persistent_workers": True}
    batches = list(loader := torch.utils.data.DataLoader(rows, 4, **options))
    assert lowtide.memory_allocated("pinned") >= rows.nbytes
    assert torch.equal(torch.cat(batches), rows)
    assert lowtide.account().job.shared >= 2 * MiB * loader.num_workers


def test_hooks_release_a_managed_device():
    lowtide.install(cuda=True)
    kept = torch.ones(9).pin_memory()
    empty(100 * MiB)
    assert lowtide.step().released == 0
    assert lowtide.step(cuda=1).released >= 100 * MiB
    assert lowtide.memory_allocated("pinned") >= kept.nbytes


def test_a_recording_reaches_a_pool_that_is_made_later(tmp_path):
    lowtide.install(cuda=True)
    with lowtide.record(tmp_path / "trace"):
        empty(7 * MiB)
    peaks = {device.name: device.peak_live for device in load(tmp_path / "trace").devices}
    assert peaks["cuda:0"] == 7 * MiB


def test_pytorchs_options_are_honoured_or_named_once(capfd):
    os.environ["LOWTIDE_LIMIT"] = "cuda:1=2GiB"
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = (
        "max_split_size_mb:64, garbage_collection_threshold:0.6,per_process_memory_fraction:0.25,"
        "roundup_power2_divisions:[64:8,>:1],pinned_num_register_threads:2"
    )
    lowtide.install(cuda=True)
    empty(1), empty(1, "cuda:1"), torch.ones(9).pin_memory()
    assert "low_watermark = 0.6" in lowtide.memory_summary("cuda:0")
    assert [each.recommended_max for each in lowtide.devices()[1:]] == [4 * GiB, 2 * GiB]
    torch._C._accelerator_setAllocatorSettings(
        "garbage_collection_threshold:0.7,max_split_size_mb:64"
    )
    assert "low_watermark = 0.7" in lowtide.memory_summary("cuda:0")
    said = capfd.readouterr().err.splitlines()
    assert [line.partition("pools: ")[2] for line in said] == [
        "max_split_size_mb, roundup_power2_divisions"
    ]


def test_a_late_install_says_what_to_move_and_cuda_stays_observed():
    kept = empty(MiB)
    with pytest.raises(lowtide.AdapterError, match=r"Move lowtide.install\(cuda=True\) above"):
        lowtide.install(cuda=True)
    assert lowtide.memory_allocated("cuda") == kept.nbytes
    assert not lowtide.devices()[1].managed
    with pytest.raises(ValueError, match="only observes"):
        lowtide.configure("cuda", limit="1GiB")


def test_registering_every_tensor_with_nccl_is_refused():
    os.environ["TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"] = "1"
    with pytest.raises(lowtide.AdapterError, match="MemPool"):
        lowtide.install(cuda=True)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, "0"),
        ({"PYTORCH_ALLOC_CONF": "expandable_segments:True"}, "0"),
        ({"PYTORCH_ALLOC_CONF": "expandable_segments:False"}, None),
        ({"NCCL_GRAPH_REGISTER": "1"}, "1"),
        ({"NCCL_CONF_FILE": "nccl.conf"}, None),
    ],
)
def test_nccl_registers_no_virtual_memory_unless_the_user_says_so(variables, expected, tmp_path):
    os.chdir(tmp_path)
    (tmp_path / "nccl.conf").write_text("NCCL_DEBUG=WARN\nNCCL_GRAPH_REGISTER=1\n")
    os.environ |= variables
    lowtide.install(cuda=True)
    assert os.environ.get("NCCL_GRAPH_REGISTER") == expected


@pytest.mark.parametrize("virtual_memory", [True, False])
def test_received_tensors_share_their_imports_and_peers_reach_them(virtual_memory):
    os.environ["PYTORCH_ALLOC_CONF"] = f"expandable_segments:{virtual_memory}"
    lowtide.install(cuda=True)
    ours, theirs = multiprocessing.Pipe()
    size = 90 * 1024  # Some blocks lie in two chunks.

    def receive():
        received = [ForkingPickler.loads(ours.recv_bytes()) for _ in range(200)]
        pieces = ours.recv()
        assert standin.calls("cuMemImport*") + standin.calls("cuIpcOpenMem*") == pieces <= 10
        for seed, tensor in enumerate(received):
            assert torch.equal(tensor.cpu(), pattern(size, seed))
        received[0].copy_(pattern(size, 7).to("cuda:1"))
        assert torch.equal(received[0].to("cuda:1").cpu(), pattern(size, 7))
        waits = standin.calls("cuCtxSynchronize")
        del received, tensor
        assert standin.calls("cuCtxSynchronize") - waits <= 2 * pieces  # For each card.
        assert standin.calls("cuMemUnmap") + standin.calls("cuIpcClose*") >= pieces

    if (sender := os.fork()) == 0:
        try:
            ours.close()
            empty(1)  # The pool tries the driver out, and takes its first piece.
            before = standin.calls("cuMemCreate") + standin.calls("cuMemAlloc")
            sent = [pattern(size, seed).cuda() for seed in range(200)]
            for tensor in sent:
                theirs.send_bytes(ForkingPickler.dumps(tensor))
            theirs.send(1 + standin.calls("cuMemCreate") + standin.calls("cuMemAlloc") - before)
            theirs.poll(60)
        finally:
            os._exit(0)
    with ours:
        theirs.close()
        receive()
    os.waitpid(sender, 0)


def test_a_forked_child_may_drop_its_tensors():
    lowtide.install(cuda=True)
    tensors = [empty(MiB), torch.ones(9).pin_memory()]
    tensors[0].record_stream(torch.cuda.Stream())
    if (child := os.fork()) == 0:
        tensors.clear()
        lowtide.empty_cache()
        os._exit(len(lowtide.devices()) - 1 + len(standin.take_misuse()))
    assert os.waitpid(child, 0)[1] == 0


def test_lowtide_run_manages_cuda_and_tensors_may_outlive_main(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(
        "import ctypes, lowtide\n"
        "lowtide.configure('cuda', low_watermark=0.5)\n"
        "import torch\n"
        "kept = torch.empty(2**20, device='cuda')\n"
        "kept.record_stream(torch.cuda.Stream())\n"
        "ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))\n"
        "torch.empty(2**30, device='cuda')\n"
    )
    command = [LOWTIDE] if LOWTIDE.exists() else [sys.executable, "-m", "lowtide"]
    result = run(*command, "run", "--cuda", "--limit", "cuda=1GiB", script)
    assert result.returncode == 1, result.stderr
    assert "limit of 1.00 GiB" in result.stderr
    assert "cuda:0 peak 4.00 MiB allocated" in result.stderr


def test_each_framework_knows_the_errors_by_its_own_predicate():
    from accelerate.utils.memory import should_reduce_batch_size
    from lightning.pytorch.utilities.memory import is_oom_error

    lowtide.install(cuda=True)
    for device, where in (("cuda", {"device": "cuda"}), ("pinned", {"pin_memory": True})):
        lowtide.configure(device, limit="64MiB")
        with pytest.raises(torch.OutOfMemoryError) as caught:
            torch.empty(128 * MiB, dtype=torch.uint8, **where)
        assert is_oom_error(caught.value)
        assert should_reduce_batch_size(caught.value)


def test_an_exception_is_blamed_while_handled_and_gives_way_once_stored():
    def overflow():
        held = empty(48 * MiB)
        return held, empty(48 * MiB)

    os.environ["PYTORCH_ALLOC_CONF"] = "per_process_memory_fraction:0.00390625"
    lowtide.install(cuda=True)
    try:
        overflow()
    except torch.OutOfMemoryError as error:
        stored = error
        with pytest.raises(torch.OutOfMemoryError, match=r"being handled holds 48\.00 MiB"):
            empty(40 * MiB)
    empty(40 * MiB)
    assert "64.00 MiB, set by PyTorch's allocator option per_process_memory" in str(stored)


SHARING_A_CARD = """
import os, subprocess, sys, torch

def tensor(size):
    return torch.empty(size << 20, dtype=torch.uint8, device="cuda")

def sibling(card):
    command = [sys.executable, __file__, "200"]
    subprocess.run(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": card}, check=True)

if sys.argv[1:]:
    try:
        tensor(200)
        print("granted", flush=True)
    except torch.OutOfMemoryError as error:
        print("refused" if f"process {os.getppid()} " in str(error) else error, flush=True)
else:
    held = tensor(200)
    sibling("0")
    sibling("1")
    del held
    sibling("0")
    print(torch.cuda.memory_reserved() <= 100 << 20)
"""


def test_processes_share_a_budget_on_each_card_and_hand_over_cache(tmp_path):
    (tmp_path / "job.py").write_text(SHARING_A_CARD)
    result = run(LOWTIDE, "run", "--cuda", "--budget", "cuda=300MiB", tmp_path / "job.py")
    assert result.stdout.split() == ["refused", "granted", "granted", "True"], result.stderr
    assert result.stderr.count("cuda:0 200.00 MiB / ") == 3
