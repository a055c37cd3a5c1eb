"""Jobs that run on lowtide and on PyTorch's allocators. Each returns figures for judge.py."""

import datetime
import gc
import itertools
import multiprocessing
import os
import tempfile
import time

import torch
import torch.distributed as dist

import lowtide
from check import driver, training
from check.training import LONGEST, REHEARSAL, STEPS, Language, Vision
from features import MiB, delay, empty, limit_to, pattern

# The memory of the jobs that need a full card, whatever the size of this one.
ROOM = 64 * MiB if REHEARSAL else 6144 * MiB


def figures(trainer):
    return trainer.outcome() | {
        "peak reserved": torch.cuda.max_memory_reserved(),
        "peak pinned": torch.cuda.host_memory_stats().get("allocated_bytes.peak", 0),
    }


def varying_lengths():
    trainer = training.start(Language)
    batches = trainer.batches()
    for _ in range(2):  # The first pass loads kernels and grows the pool.
        start = time.perf_counter()
        for batch in batches:
            trainer.step(batch)
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
    return figures(trainer) | {"ms a step": round(seconds / len(batches) * 1e3, 2)}


def moving_pages():
    """Under a limit, lowtide has to move pages behind each step, while that is still running."""
    trainer = training.start(Language)
    if managed := torch.cuda.get_allocator_backend() == "lowtide":
        limit_to(ROOM)
    for batch in trainer.batches():
        trainer.step(batch)
        if managed:
            blocks = [empty(ROOM // 10).zero_() for _ in range(8)]
            del blocks[::2]
            empty(ROOM // 10 * 3).zero_()
            del blocks
    if managed:
        assert lowtide.memory_stats("cuda")["moved_bytes"] > 0
        assert torch.cuda.max_memory_reserved() <= ROOM
    return trainer.outcome()


def spilling():
    """In 60% of the memory that its first step took. It compiles the adapter for that itself."""
    trainer = training.start(Language)
    managed = torch.cuda.get_allocator_backend() == "lowtide"
    trainer.step(trainer.batches(64, varied=False)[0])
    if managed:
        lowtide.install(spill=True)
        limit_to(ROOM // 2 if REHEARSAL else torch.cuda.max_memory_allocated() * 6 // 10)
    start = time.perf_counter()
    for batch in trainer.batches(64, varied=False):
        trainer.step(batch)
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    if REHEARSAL:  # Its model saves next to nothing.
        spilled_tensors_come_back_as_they_were()
    if managed:
        assert lowtide.memory_stats("cuda")["spilled_bytes"] > 0
    return trainer.outcome() | {"ms a step": round(seconds / STEPS * 1e3, 2)}


def spilled_tensors_come_back_as_they_were():
    """With copies alone, which run on the stand-in too."""

    class Keep(torch.autograd.Function):
        @staticmethod
        def forward(context, value, seed):
            context.seed = seed
            context.save_for_backward(pattern(4 * MiB, seed).pin_memory().cuda(non_blocking=True))
            return value.clone()

        @staticmethod
        def backward(context, gradient):
            seen[context.seed] = context.saved_tensors[0].to("cpu", non_blocking=True)
            return gradient, None

    for _ in range(2):
        seen = {}
        value = torch.ones(1, device="cuda", requires_grad=True)
        for seed in range(16):
            value = Keep.apply(value, seed)
        value.backward()
        torch.cuda.synchronize()
        assert all(torch.equal(seen[seed], pattern(4 * MiB, seed)) for seed in range(16))


def side_stream():
    """Batches arrive on a stream that runs ahead, where a block reused too soon is overwritten."""
    trainer = training.start(Vision)
    side = torch.cuda.Stream()
    for step, batch in enumerate(trainer.batches(varied=False)):
        with torch.cuda.stream(side):
            arrived = batch.pin_memory().to("cuda", non_blocking=True)
        side.synchronize()
        if step % 4 == 0:
            torch.cuda.synchronize()  # So that as many batches wait on every allocator.
            delay()
        arrived.record_stream(torch.cuda.current_stream())
        trainer.step(arrived)
        del arrived
    return figures(trainer)


def pin_thread():
    """A loader's thread pins batches while this one frees them, with their copies still queued."""
    trainer = training.start(Vision)
    loader = torch.utils.data.DataLoader(
        trainer.batches(4),  # Small enough for a container's /dev/shm.
        batch_size=None,
        num_workers=2,
        pin_memory=True,
        multiprocessing_context="fork",
    )
    for _ in range(2):
        for step, batch in enumerate(loader):
            assert batch.is_pinned()
            if step % 4 == 0:
                torch.cuda.synchronize()
                delay()
            trainer.step(batch)
    return figures(trainer)


def busy_card():
    """Nothing waits for the card, and no two uploads have one size. Memory must not pile up."""
    trainer = training.start(Language, layers=2)
    batches = itertools.cycle(trainer.batches())
    for step in range(10 * STEPS):
        upload = torch.empty(MiB + step * 16384, dtype=torch.uint8, pin_memory=True)
        upload.to("cuda", non_blocking=True)
        trainer.step(next(batches).pin_memory())
    return figures(trainer)


def graph():
    trainer = training.start(Language)
    _replay(trainer, trainer.step)
    return figures(trainer)


def _replay(trainer, step, **how_to_capture):
    """Trains on a graph of `step`, and empties the cache between replays."""
    batches = trainer.batches(varied=False)
    given = batches[0].cuda()
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step(given)
    torch.cuda.current_stream().wait_stream(side)
    trainer.optimizer.zero_grad()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured, **how_to_capture):
        step(given)
    for index, batch in enumerate(batches):
        given.copy_(batch.cuda())
        captured.replay()
        if index % 10 == 1:
            torch.cuda.empty_cache()
    torch.cuda.synchronize()
    captured.reset()  # NCCL cannot shut down while a graph has its collectives.


def nccl_graph():
    """Collectives inside a graph, on blocks of several chunks. With one card there is one rank."""
    ranks = min(2, len(driver.cards()))
    os.environ |= {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "NCCL_DEBUG": "WARN"}
    with tempfile.TemporaryDirectory() as folder:
        fork = multiprocessing.get_context("fork")  # CUDA has not started yet.
        others = [fork.Process(target=_rank, args=(n, ranks, folder)) for n in range(1, ranks)]
        for other in others:
            other.start()
        result = _rank(0, ranks, folder)
        for other in others:
            other.join()
            assert other.exitcode == 0
    return result | {"ranks": ranks}


def _rank(rank, ranks, folder):
    if REHEARSAL:
        import torch.testing._internal.distributed.fake_pg as _  # noqa: F401
    torch.cuda.set_device(rank)
    dist.init_process_group(
        "fake" if REHEARSAL else "nccl",
        store=dist.FileStore(os.path.join(folder, "store"), ranks),
        rank=rank,
        world_size=ranks,
        timeout=datetime.timedelta(seconds=30),
    )
    trainer = training.start(Language)
    torch.manual_seed(rank)

    def exchange_gradients():
        gradients = [each.grad.view(-1) for each in trainer.model.parameters()]
        flat = torch.cat(gradients)
        dist.all_reduce(flat)
        gathered = flat.new_empty(ranks * len(flat))
        dist.all_gather_into_tensor(gathered, flat)
        parts = gathered[-len(flat) :].split([len(each) for each in gradients])
        for gradient, part in zip(gradients, parts, strict=True):
            gradient.copy_(part)

    # PyTorch's watchdog queries events from its own thread, which a global capture forbids.
    _replay(
        trainer,
        lambda batch: trainer.step(batch, exchange_gradients),
        capture_error_mode="thread_local",
    )
    result = figures(trainer)
    dist.destroy_process_group()
    return result


def compiled():
    """Two shapes, so that a second graph is recorded from a checkpoint of the first one's pool."""
    trainer = training.start(Language, layers=1)
    how = {"backend": "cudagraphs"} if REHEARSAL else {"mode": "reduce-overhead"}
    # Only the layers, which compile soonest, and need no fallback to be deterministic.
    trainer.model.layers = torch.compile(trainer.model.layers, dynamic=False, **how)
    for batch in trainer.batches(8, varied=False) + trainer.batches(16, varied=False):
        torch.compiler.cudagraph_mark_step_begin()
        trainer.step(batch)
    assert any(any(each["segment_pool_id"]) for each in torch.cuda.memory_snapshot()), "no graph"
    return figures(trainer)


def autotuned():
    """cuDNN picks kernels by their times, with what workspace is free. So bits and peaks vary."""
    torch.backends.cudnn.benchmark = True
    trainer = training.start(Vision)
    for batch in trainer.batches(varied=False):
        trainer.step(batch)
    return {"distance": trainer.outcome()["distance"]}


def largest_batch():
    trainer = training.start(Language)

    def fits(size):
        trainer.optimizer.zero_grad()
        gc.collect()
        torch.cuda.empty_cache()
        try:
            for length in (LONGEST // 2, LONGEST - 100, LONGEST // 3, LONGEST):
                trainer.step(trainer.model.batch(size, length))
        except RuntimeError as error:
            # A full card can also refuse the loading of a kernel, or cuBLAS's own memory.
            if "out of memory" not in str(error) and "CUBLAS_STATUS_" not in str(error):
                raise
            return False
        finally:
            torch.cuda.synchronize()  # Raises if the error was worse than that.
        return True

    assert fits(32)  # The libraries take their own memory now.
    assert fits(1)
    torch.cuda.empty_cache()
    free = torch.cuda.mem_get_info()[0]
    assert free > ROOM, f"this needs {ROOM // MiB} MiB of the card, and {free // MiB} are free"
    driver.occupy(free - ROOM)
    fitting, too_large = 0, 256
    while too_large - fitting > 1:
        middle = (fitting + too_large) // 2
        fitting, too_large = (middle, too_large) if fits(middle) else (fitting, middle)
    assert too_large < 256, "the card never filled"
    return {"largest batch": fitting}
