"""Direct calls to the CUDA driver. As a program, it prints the name of each card."""

import collections
import ctypes
import functools
import statistics
import subprocess
import sys
import time
from ctypes import byref, c_int, c_size_t, c_ubyte, c_uint64, c_void_p

# From cuda.h.
HAS_DESCRIPTORS, HAS_RDMA_ON_VIRTUAL_MEMORY = 103, 110
PINNED = ON_DEVICE = POSIX_DESCRIPTOR = 1
READ_WRITE = 3
NO_FLAGS = c_uint64(0)


class ChunkProperties(ctypes.Structure):
    """CUmemAllocationProp."""

    _fields_ = (
        *((name, c_int) for name in ("type", "handle_types", "location_type", "device")),
        ("windows_metadata", c_void_p),
        ("compression", c_ubyte),
        ("rdma", c_ubyte),
        ("unused", c_ubyte * 6),
    )


@functools.cache
def library():
    return ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    if error := getattr(library(), name)(*arguments):
        raise OSError(f"{name} returned the error {error}")


@functools.cache
def cards():
    """Their names. Another process asks, as the forks of one that has started CUDA lose it."""
    command = [sys.executable, "-I", __file__]
    return subprocess.run(
        command, stdout=subprocess.PIPE, text=True, timeout=60
    ).stdout.splitlines()


def start():
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", byref(c_void_p()), 0)


def occupy(size):
    """Takes memory for good, from the current context, as another program would."""
    call("cuMemAlloc_v2", byref(c_uint64()), c_size_t(size))


def time_chunk_calls(size, count, before_each=lambda: None):
    """The median microseconds of each call in the life of a chunk like lowtide's, on card 0."""
    properties = ChunkProperties(
        type=PINNED,
        handle_types=POSIX_DESCRIPTOR if _has(HAS_DESCRIPTORS) else 0,
        location_type=ON_DEVICE,
        rdma=_has(HAS_RDMA_ON_VIRTUAL_MEMORY),
    )
    access = (c_int * 3)(ON_DEVICE, 0, READ_WRITE)  # CUmemAccessDesc
    begin, length, whole = c_uint64(), c_size_t(size), c_size_t(size * count)
    call("cuMemAddressReserve", byref(begin), whole, c_size_t(0), c_uint64(0), NO_FLAGS)
    chunks = [(c_uint64(begin.value + index * size), c_uint64()) for index in range(count)]
    times = collections.defaultdict(list)

    def timed(name, *arguments):
        before_each()
        start = time.perf_counter()
        call(name, *arguments)
        times[name].append(time.perf_counter() - start)

    for address, handle in chunks:
        timed("cuMemCreate", byref(handle), length, byref(properties), NO_FLAGS)
        timed("cuMemMap", address, length, c_size_t(0), handle, NO_FLAGS)
        timed("cuMemSetAccess", address, length, access, c_size_t(1))
    for address, handle in chunks:
        timed("cuMemUnmap", address, length)
        timed("cuMemRelease", handle)
    call("cuMemAddressFree", begin, whole)
    return {name: statistics.median(each) * 1e6 for name, each in times.items()}


def _has(attribute):
    value = c_int()
    call("cuDeviceGetAttribute", byref(value), attribute, 0)
    return value.value


def _print_cards():
    count, name = c_int(), ctypes.create_string_buffer(256)
    call("cuInit", 0)
    call("cuDeviceGetCount", byref(count))
    for device in range(count.value):
        call("cuDeviceGetName", name, len(name), device)
        print(name.value.decode())


if __name__ == "__main__":
    try:
        _print_cards()
    except OSError as error:
        sys.exit(str(error))
