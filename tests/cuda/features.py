"""What PyTorch offers with its own allocator, each tried on lowtide's.

None needs a kernel or pytest, so `make test-cuda` runs them on the stand-in and `make gpu-check` on
a card. Each runs in a process of its own, in which lowtide is installed and CUDA has not started.
"""

import contextlib
import gc
import pickle
import tempfile
from pathlib import Path

import torch

import lowtide

MiB = 2**20
ALL = []


def feature(function):
    ALL.append(function)
    return function


def empty(size, device="cuda"):
    return torch.empty(size, dtype=torch.uint8, device=device)


def pattern(size, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(256, (size,), dtype=torch.uint8, generator=generator)


def delay():
    """Keeps the current stream of a real card busy. The stand-in's streams are always late."""
    torch.cuda._sleep(200_000_000)


@contextlib.contextmanager
def raises(kind, *words):
    message = None
    try:
        yield
    except kind as error:
        message = str(error)
    assert message is not None, f"no {kind.__name__} was raised"
    assert all(word in message for word in words), message


def limit_to(size):
    torch.cuda.set_per_process_memory_fraction(size / torch.cuda.mem_get_info()[1])


@feature
def statistics_and_their_resets():
    kept, small = empty(10 * MiB), empty(1000)
    empty(30 * MiB)
    assert torch.cuda.get_allocator_backend() == "lowtide"
    for module in (torch.cuda, torch.accelerator):
        stats = module.memory_stats()
        assert module.memory_allocated() == 10 * MiB + 1024
        assert module.max_memory_allocated() == 40 * MiB + 1024
        assert module.memory_reserved() == lowtide.memory_reserved("cuda") >= 40 * MiB
        assert stats["requested_bytes.small_pool.current"] == small.nbytes
        assert stats["allocated_bytes.large_pool.current"] == kept.nbytes
        assert stats["active_bytes.all.peak"] == 40 * MiB + 1024
        assert (stats["allocation.all.allocated"], stats["allocation.all.freed"]) == (3, 1)
        assert stats["segment.all.current"] == 2
    assert "40961 KiB" in torch.cuda.memory_summary()

    torch.accelerator.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()
    del small
    stats = torch.cuda.memory_stats()
    assert stats["allocated_bytes.all.peak"] == 10 * MiB + 1024
    assert (stats["allocation.all.allocated"], stats["allocation.all.freed"]) == (0, 1)


@feature
def empty_cache_gives_memory_back_to_the_driver():
    survivor = pattern(1000).cuda()
    blocks = [empty(16 * MiB) for _ in range(64)]
    del blocks
    before = torch.cuda.mem_get_info()[0]
    torch.cuda.empty_cache()
    assert torch.cuda.mem_get_info()[0] - before >= 1000 * MiB
    assert torch.cuda.memory_reserved() <= 32 * MiB
    assert torch.cuda.memory_stats()["num_device_free"] == 1
    assert torch.equal(survivor.cpu(), pattern(1000))


@feature
def a_fraction_is_a_limit_and_the_error_is_pytorchs():
    limit_to(256 * MiB)
    assert torch.cuda.get_per_process_memory_fraction() * torch.cuda.mem_get_info()[1] < 257 * MiB
    seen = []
    torch._C._cuda_attach_out_of_memory_observer(lambda device, size, *_: seen.append(size))
    kept = empty(200 * MiB)
    with raises(torch.OutOfMemoryError, "CUDA out of memory.", "256.00 MiB, set by torch.cuda.set"):
        empty(100 * MiB)
    assert seen == [100 * MiB]
    assert torch.cuda.memory_stats()["num_ooms"] == 1
    torch.cuda.set_per_process_memory_fraction(1.0)
    assert empty(100 * MiB).data_ptr() != kept.data_ptr()


@feature
def scattered_free_memory_serves_one_large_tensor():
    limit_to(512 * MiB)
    blocks = [pattern(MiB, seed).repeat(32).cuda() for seed in range(15)]
    del blocks[::2]
    large = empty(240 * MiB)
    large[-MiB:].copy_(pattern(MiB))
    assert lowtide.memory_stats("cuda")["moved_bytes"] > 0
    assert torch.equal(large[-MiB:].cpu(), pattern(MiB))
    for index, block in enumerate(blocks):
        assert torch.equal(block[-MiB:].cpu(), pattern(MiB, 2 * index + 1))


@feature
def record_stream_keeps_a_block_from_reuse():
    side = torch.cuda.Stream()
    source, copy, other = pattern(4 * MiB).cuda(), empty(4 * MiB), pattern(4 * MiB, 1).cuda()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        delay()
        copy.copy_(source)
    source.record_stream(side)
    address = source.data_ptr()
    del source
    stats = torch.cuda.memory_stats()
    assert stats["active_bytes.all.current"] == stats["allocated_bytes.all.current"] + 4 * MiB
    assert other.clone().data_ptr() != address
    side.synchronize()
    assert torch.equal(copy.cpu(), pattern(4 * MiB))


@feature
def a_graph_keeps_its_memory_until_it_is_deleted():
    given = empty(8 * MiB)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = given.clone().clone()  # The first copy is freed during the capture.
        torch.cuda.empty_cache()
    second = torch.cuda.CUDAGraph()
    with torch.cuda.graph(second, pool=graph.pool()):
        given.clone()
    held = lowtide.memory_stats("cuda")["held_bytes.all.current"]
    assert 8 * MiB <= held < 16 * MiB + 32 * MiB
    assert torch.cuda.memory_snapshot(graph.pool())

    for seed in range(2):
        torch.cuda.empty_cache()
        bystander = pattern(8 * MiB, 9).cuda()
        given.copy_(pattern(8 * MiB, seed))
        graph.replay()
        assert torch.equal(result.cpu(), pattern(8 * MiB, seed))
        assert torch.equal(bystander.cpu(), pattern(8 * MiB, 9))
    graph.replay()
    del graph, second, result
    gc.collect()
    torch.cuda.empty_cache()
    assert lowtide.memory_stats("cuda")["held_bytes.all.current"] == 0


@feature
def checkpoints_put_blocks_back_as_compiled_graphs_need():
    given = empty(3 * MiB)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = [given.clone() for _ in range(3)]
        del outputs[1]
    addresses = {each.data_ptr() for each in outputs}
    state = torch._C._cuda_getCheckpointState(0, graph.pool())
    outputs[0].record_stream(torch.cuda.Stream())
    later = torch.cuda.CUDAGraph()
    with torch.cuda.graph(later, pool=graph.pool()):
        outputs[1].copy_(outputs[0])
        outputs.clear()
    assert torch._C._cuda_checkPoolLiveAllocations(0, graph.pool(), set())

    torch._C._cuda_setCheckpointPoolState(0, state, [], [])
    assert torch._C._cuda_checkPoolLiveAllocations(0, graph.pool(), addresses)
    assert not torch._C._cuda_checkPoolLiveAllocations(0, graph.pool(), {min(addresses)})
    torch._C._cuda_setCheckpointPoolState(0, state, [], [])
    for address in addresses:
        torch._C._cuda_cudaCachingAllocator_raw_delete(address)
    assert torch._C._cuda_checkPoolLiveAllocations(0, graph.pool(), set())


@feature
def a_mem_pool_sets_memory_apart_and_may_lend_it():
    limit_to(256 * MiB)
    pool = torch.cuda.MemPool(use_on_oom=True)
    with torch.cuda.use_mem_pool(pool):
        address = empty(200 * MiB).data_ptr()
        assert pool.use_count() == 2
    assert sum(segment["total_size"] for segment in pool.snapshot()) >= 200 * MiB
    assert empty(100 * MiB).data_ptr() == address
    del pool
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0


@feature
def a_mem_pool_with_rules_of_its_own_is_left_to_pytorch():
    pool = torch.cuda.MemPool(no_split=True)
    with torch.cuda.use_mem_pool(pool):
        tensor = pattern(4 * MiB).cuda()
    tensor.record_stream(torch.cuda.Stream())
    assert torch.cuda.memory_allocated() >= 4 * MiB
    assert lowtide.memory_allocated("cuda") == 0
    assert torch.equal(tensor.cpu(), pattern(4 * MiB))


@feature
def snapshots_have_history_and_stacks():
    early = empty(5 * MiB)
    torch.cuda.memory._record_memory_history(stacks="python")
    kept = empty(70 * MiB)
    empty(90 * MiB)
    torch.cuda.empty_cache()
    snapshot = torch.cuda.memory._snapshot()
    torch.cuda.memory._record_memory_history(None)

    blocks = {}
    for segment in snapshot["segments"]:
        assert sum(block["size"] for block in segment["blocks"]) == segment["total_size"]
        blocks |= {block["address"]: block for block in segment["blocks"]}
    assert blocks[early.data_ptr()]["state"] == "active_allocated"
    assert blocks[kept.data_ptr()]["frames"][0]["name"] == "empty"
    events = snapshot["device_traces"][0]
    sizes = {action: [] for action in ("alloc", "free_completed", "segment_map", "segment_unmap")}
    for event in events:
        sizes.get(event["action"], []).append(event["size"])
    assert (sizes["alloc"], sizes["free_completed"]) == ([70 * MiB, 90 * MiB], [90 * MiB])
    assert 64 * MiB <= sum(sizes["segment_map"]) - sum(sizes["segment_unmap"]) < 110 * MiB
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "snapshot.pickle").write_bytes(pickle.dumps(snapshot))
        from lowtide.traces import load

        assert load(Path(folder, "snapshot.pickle")).devices[0].peak_live == 165 * MiB


@feature
def the_profiler_sees_each_block():
    empty(1)
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=False) as profile:
        kept = empty(3 * MiB)
    assert max(event.device_memory_usage for event in profile.function_events) == kept.nbytes


@feature
def pinned_tensors_are_exact_and_wait_for_their_copies():
    torch.cuda.init()
    side = torch.cuda.Stream()
    pinned = pattern(33 * MiB).pin_memory()
    assert pinned.is_pinned()
    assert lowtide.memory_reserved("pinned") == 33 * MiB
    assert torch.cuda.host_memory_stats()["allocated_bytes.current"] == 33 * MiB
    with torch.cuda.stream(side):
        delay()
        copy = pinned[MiB:].to("cuda", non_blocking=True)
    del pinned
    torch.zeros(33 * MiB, dtype=torch.uint8).pin_memory()
    side.synchronize()
    assert torch.equal(copy.cpu(), pattern(33 * MiB)[MiB:])
    torch._C._host_emptyCache()
    assert lowtide.memory_reserved("pinned") == 0


@feature
def raw_blocks_and_turning_the_cache_off():
    address = torch.cuda.caching_allocator_alloc(MiB, stream=torch.cuda.Stream())
    assert torch.cuda.memory_allocated() == MiB
    torch.cuda.caching_allocator_delete(address)
    torch.cuda.caching_allocator_enable(False)
    uncached = pattern(MiB).cuda()
    torch.cuda.caching_allocator_enable(True)
    assert lowtide.memory_allocated("cuda") == 0
    assert torch.equal(uncached.cpu(), pattern(MiB))


def _receive(inbox, outbox):
    """Runs in a process that knows nothing of lowtide."""
    tensor = inbox.get()
    matches = torch.equal(tensor.cpu(), pattern(70 * MiB))
    tensor.copy_(pattern(70 * MiB, 1))
    torch.cuda.synchronize()
    del tensor
    outbox.put(matches)


@feature
def tensors_are_shared_with_another_process():
    context = torch.multiprocessing.get_context("spawn")
    inbox, outbox = context.SimpleQueue(), context.Queue()
    child = context.Process(target=_receive, args=(inbox, outbox), daemon=True)
    child.start()
    neighbour, tensor = empty(3 * MiB), pattern(70 * MiB).cuda()
    inbox.put(tensor)
    assert outbox.get(timeout=120)
    child.join()
    assert child.exitcode == 0
    assert torch.equal(tensor.cpu(), pattern(70 * MiB, 1))
    del tensor
    torch.cuda.ipc_collect()
    assert torch.cuda.memory_allocated() == neighbour.nbytes
