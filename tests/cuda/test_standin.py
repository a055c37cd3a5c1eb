"""The stand-in objects to what would go wrong on a card. PyTorch's own allocator serves these."""

import ctypes
import threading

import pytest
import torch

import lowtide
import standin
from features import MiB, empty, pattern

OPERATORS = {
    "copy": lambda tensor: tensor.clone(),
    "array of pointers": lambda tensor: tensor + 1,
    "closure": lambda tensor: tensor[::2] + 1,
    "struct": lambda tensor: tensor.sum(),
    "table": lambda tensor: torch._foreach_add_([tensor], 1),
}
each_operator = pytest.mark.parametrize("operator", OPERATORS.values(), ids=OPERATORS)


def pinned(size):
    return torch.empty(size, dtype=torch.uint8, pin_memory=True)


@each_operator
def test_two_streams_race_unless_an_event_orders_them(operator):
    side, between = torch.cuda.Stream(), torch.cuda.Stream()
    for ordered in (False, True):
        tensor = torch.ones(1000, device="cuda")
        if ordered:
            between.wait_stream(torch.cuda.current_stream())
            side.wait_stream(between)
        with torch.cuda.stream(side):
            operator(tensor)
        assert ("race" in standin.take_misuse()) != ordered
        torch.cuda.synchronize()


def test_two_streams_may_read_one_tensor():
    tensor = pattern(MiB).cuda()
    results = [tensor + 1]
    with torch.cuda.stream(torch.cuda.Stream()):
        results += tensor + 1, tensor.clone()
    assert standin.take_misuse() == ""


@each_operator
def test_memory_cannot_be_unmapped_under_work(operator):
    lowtide.install(cuda=True)
    tensor = torch.empty(MiB // 2, device="cuda")
    operator(tensor)
    chunk = ctypes.c_uint64(tensor.data_ptr()), ctypes.c_size_t(2 * MiB)
    assert ctypes.CDLL(None).cuMemUnmap(*chunk) != 0
    assert "work that has not completed" in standin.take_misuse()


@pytest.mark.parametrize("name", ["copy", "array of pointers", "closure", "struct"])
def test_work_on_unmapped_memory_fails(name):
    lowtide.install(cuda=True)
    owner = empty(64 * MiB)
    storage = torch._C._construct_storage_from_data_pointer(owner.data_ptr(), owner.device, 4000)
    dangling = torch.empty(0, device="cuda").set_(storage)
    del owner
    torch.cuda.empty_cache()
    with pytest.raises(RuntimeError, match="ILLEGAL_ADDRESS"):
        OPERATORS[name](dangling)
    assert "no memory is at the address" in standin.take_misuse()


@pytest.mark.parametrize("size", [100, MiB])
def test_the_host_races_with_a_copy_until_it_has_waited(size):
    host, device = pinned(size), pattern(size).cuda()
    host.copy_(device, non_blocking=True)
    assert not torch.equal(host, pattern(size))
    assert "the host touches pinned memory while a copy writes" in standin.take_misuse()
    torch.cuda.synchronize()

    device.copy_(host, non_blocking=True)
    assert torch.equal(host, pattern(size))
    assert standin.take_misuse() == ""
    host.zero_()
    assert "the host touches pinned memory while a copy reads" in standin.take_misuse()
    assert not device.cpu().any()


def test_pinned_memory_is_resident_and_runs_out():
    def resident():
        with open("/proc/self/statm") as figures:
            return int(figures.read().split()[1]) * 4096

    standin.set_pinned_capacity(100 * MiB)
    torch.cuda.init()
    before, kept = resident(), pinned(64 * MiB)
    assert resident() - before >= kept.nbytes
    with pytest.raises(RuntimeError, match="out of memory"):
        pinned(64 * MiB)


def test_a_blocking_call_waits_for_a_held_stream():
    standin.set_blocking(1)
    kept, side = empty(MiB), torch.cuda.Stream()
    standin.hold_stream(side.cuda_stream, 1)
    assert standin.use(side.cuda_stream, kept.data_ptr(), MiB, 1) == 0
    allocating = threading.Thread(target=pinned, args=[MiB])
    allocating.start()
    allocating.join(0.1)
    assert allocating.is_alive()
    standin.hold_stream(side.cuda_stream, 0)
    allocating.join()
    assert side.query()
