"""What runs in the guest's cgroup: NumPy jobs, and whole programs. Sizes in arguments are MiB."""

import functools
import mmap
import os
import random
import resource
import subprocess
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path

import numpy as np

import cgroup
import lowtide
from cgroup import MiB

KiB = 1024
BASE_PAGE = 4 * KiB


def scenario(function):
    @functools.wraps(function)
    def on_allocator(allocator, settings=None, **arguments):
        if allocator == "lowtide":
            lowtide.install(numpy=True, **settings or {})
        return function(**arguments)

    return on_allocator


def unwritten(size):
    return np.empty(int(size), np.uint8)


def write(array, value=1):
    """One byte in each page costs the memory that all would, and far less emulation."""
    array[::BASE_PAGE] = value
    return array


def written(size, value=1):
    return write(unwritten(size), value)


def holds(array, value, stride=BASE_PAGE):
    return bool((array[::stride] == value).all())


def leave_cache(size):
    """Twice, as the first free swaps base pages for huge ones that have no memory yet."""
    written(size)
    written(size)


def take_outside(size):
    """Memory that no allocator of arrays sees, as from `malloc`."""
    memory = mmap.mmap(-1, int(size), mmap.MAP_PRIVATE)
    write(np.frombuffer(memory, np.uint8))
    return memory


def refused(size):
    """`short` is how far the request would have stayed below the group's limit and swap."""
    return {"ending": "error", "short": (cgroup.room() - size) / MiB}


def in_child(function):
    if (child := os.fork()) == 0:
        try:
            function()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return lambda: os.waitpid(child, 0)[1] == 0


# Growth of the pool


@scenario
def pile_up(size, zeroed=False):
    pile = []
    with suppress(MemoryError):
        while True:
            pile.append(write((np.zeros if zeroed else np.empty)(int(size * MiB), np.uint8)))
    figures = refused(size * MiB)
    assert all(holds(array, 1) for array in pile[:: 1 + len(pile) // 1000])
    return figures


@scenario
def grow_at_random(seed):
    """Sizes from 1 KiB to half the limit. Some arrays are freed, and some are written late."""
    dice = random.Random(seed)
    limit = cgroup.limit()
    largest = dice.choice([limit // 2, limit // 2, limit // 16, limit // 128])
    pile, late, refusals, outside = [], [], [], cgroup.anonymous()
    # After each refusal it goes on with smaller sizes, so it ends right at the ceiling.
    while largest >= 64 * KiB:
        size = int(KiB * (largest / KiB) ** dice.random() ** 0.5)
        try:
            late.append(unwritten(size))
            fits = True
        except MemoryError:
            fits = False
        if not fits or dice.random() < 0.7:
            pile += [write(array, 1 + array.size % 255) for array in late]
            late.clear()
        if not fits:
            # Every array is written by now, so what the pool has beyond that lies between them.
            unwritten_gaps = lowtide.memory_reserved() - (cgroup.anonymous() - outside)
            refusals.append((refused(size)["short"], max(0, unwritten_gaps) / MiB))
            largest = min(largest, size) // 4
        elif pile and dice.random() < 0.25:
            pile.pop(dice.randrange(len(pile)))
    # To read every page would take all of them through the swap.
    assert all(holds(array, 1 + array.size % 255, stride=MiB) for array in pile)
    return {
        "ending": "error",
        "short": max(short - gaps for short, gaps in refusals),
        "short_with_gaps": max(short for short, _ in refusals),
    }


@scenario
def allocate_then_write(sizes, read_first=False):
    arrays = []
    for size in sizes:
        arrays.append(unwritten(size * MiB))
        if read_first:
            holds(arrays[-1], 0)
    for array in arrays:
        write(array)


@scenario
def allocate_and_never_write(sizes):
    return {"arrays": len([unwritten(size * MiB) for size in sizes])}


@scenario
def sparse_tables(sizes):
    tables = [np.zeros(size * MiB, np.uint8) for size in sizes]
    for table in tables:
        table[:MiB:BASE_PAGE] = 1
    assert holds(written(64 * MiB), 1)


@scenario
def reuse_sparse_tables():
    """Freed, they are cache that has no memory."""
    [np.zeros(150 * MiB, np.uint8) for _ in range(4)].clear()
    return {"arrays": len([written(100 * MiB) for _ in range(6)])}


@scenario
def reuse_cache_that_was_taken(read_first):
    leave_cache(180 * MiB)
    with take_outside(180 * MiB) as outside:
        if not read_first:
            return {"size": written(150 * MiB).size + len(outside)}
    first = unwritten(150 * MiB)
    holds(first, 0)
    second = unwritten(150 * MiB)
    return {"size": write(first).size + write(second).size}


@scenario
def lose_a_block_before_writing_it():
    """The kernel takes a block's pages after they were granted, and they are then only read."""
    leave_cache(180 * MiB)
    first = unwritten(180 * MiB)
    take_outside(200 * MiB).close()
    holds(first, 0)
    second = unwritten(150 * MiB)
    return {"size": write(first).size + write(second).size}


@scenario
def grow_over_reused_cache():
    leave_cache(180 * MiB)
    live = written(180 * MiB)
    return {"size": live.size + written(150 * MiB).size}


@scenario
def reuse_memory_that_a_child_keeps():
    array = written(150 * MiB)
    in_child(lambda: time.sleep(600))
    del array
    written(150 * MiB)


@scenario
def grow_with_no_descriptors():
    pile = [written(8 * MiB)]
    with suppress(OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        while True:
            os.dup(0)
    while True:
        pile.append(written(8 * MiB))


@scenario
def grow_once_descriptors_return():
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    descriptors = []
    with suppress(OSError):
        while True:
            descriptors.append(os.dup(0))
    pile = [written(8 * MiB)]
    for descriptor in descriptors:
        os.close(descriptor)
    while True:
        pile.append(written(8 * MiB))


@scenario
def grow_over_kernel_caches(names):
    """Each look-up of a missing name leaves an entry in the kernel's cache."""
    for number in range(names):
        os.access(f"missing-{number:0200}", os.F_OK)
    return {"size": written(cgroup.limit() - 40 * MiB).size}


@scenario
def grow_over_dirty_cache():
    with open("cached", "wb", buffering=0) as file:
        for _ in range(300):
            file.write(bytes(MiB))
    return {"size": written(cgroup.limit() - 40 * MiB).size}


# Cache that must give way


@scenario
def free_then_malloc(size, pieces=1):
    for _ in range(2):
        [written(size * MiB / pieces) for _ in range(pieces)].clear()
    assert len(b"x" * (size * MiB))


@scenario
def free_then_start_workers(size):
    leave_cache(size * MiB)
    workers = [in_child(lambda: (take_outside(size * MiB / 2), time.sleep(2))) for _ in range(2)]
    assert all(succeeded() for succeeded in workers)


@scenario
def free_then_start_a_worker_with_arrays(size, pieces):
    """The worker's own pool must see that the parent's cache is not in use."""
    leave_cache(size * MiB)
    assert in_child(lambda: [written(size * MiB / pieces) for _ in range(pieces)])()


@scenario
def fork_then_write_then_grow_in_the_child():
    array = unwritten(100 * MiB)
    reader, writer = os.pipe()
    succeeded = in_child(lambda: (os.read(reader, 1), written(100 * MiB)))
    write(array)
    os.write(writer, b"x")
    assert succeeded()


@scenario
def free_then_start_a_neighbour(size):
    leave_cache(size * MiB)
    dd = ["/busybox/dd", "if=/dev/zero", "of=/dev/null", f"bs={size}M", "count=1"]
    subprocess.run(dd, check=True)


@scenario
def fork_then_free_then_malloc(size):
    leave_cache(size * MiB)
    array = written(size * MiB)
    assert in_child(lambda: None)()
    del array
    leave_cache(size * MiB)
    take_outside(size * MiB)


@scenario
def free_then_lower_the_limit():
    leave_cache(180 * MiB)
    cgroup.write(cgroup.LIMIT, 100 * MiB)
    assert holds(written(40 * MiB), 1)


@scenario
def idle_then_free_then_malloc():
    array = written(400 * MiB)
    time.sleep(3)
    with take_outside(cgroup.room() - 100 * MiB):
        del array
        take_outside(400 * MiB)


@scenario
def read_directly_into_reused_cache():
    Path("cached").write_bytes(b"\7" * (32 * MiB))
    os.sync()
    leave_cache(180 * MiB)
    pressure = in_child(lambda: [take_outside(170 * MiB).close() for _ in range(4)])
    with open(os.open("cached", os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file:
        for _ in range(12):
            array = unwritten(33 * MiB)
            aligned = array[-array.ctypes.data % BASE_PAGE :][: 32 * MiB]
            os.preadv(file.fileno(), [aligned], 0)
            assert holds(aligned, 7)
            del array, aligned
    assert pressure()


@scenario
def hold_cache_over_memory_high():
    leave_cache(150 * MiB)
    cgroup.write("memory.high", 100 * MiB)
    live = written(90 * MiB)
    deadline = time.monotonic() + 20
    while lowtide.memory_reserved() > 100 * MiB and time.monotonic() < deadline:
        time.sleep(0.1)
    return {"reserved": lowtide.memory_reserved() / MiB, "live": live.size}


# Limits on mappings


@scenario
def cap_mappings_late(name_of_limit, first):
    limit = getattr(resource, f"RLIMIT_{name_of_limit}")
    figure = {"AS": "VmSize", "DATA": "VmData"}[name_of_limit]
    kept = written(first * MiB)
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    resource.setrlimit(limit, (int(status[figure].split()[0]) * KiB + 600 * MiB,) * 2)
    for size in range(100, 501, 20):
        unwritten(size * MiB)[:: 16 * MiB] = 1
    assert len(bytes(500 * MiB)) + kept.size


@scenario
def free_past_the_commit_limit():
    arrays = [written(32 * MiB) for _ in range(2)]
    machine = cgroup.table("/proc/meminfo")
    with mmap.mmap(-1, machine["CommitLimit"], mmap.MAP_PRIVATE):
        with open("/proc/sys/vm/overcommit_memory", "wb", buffering=0) as setting:
            setting.write(b"2")
        arrays.pop()
        with suppress(OSError):
            mmap.mmap(-1, MiB, mmap.MAP_PRIVATE)
            raise AssertionError("the machine is not at its commit limit")
    assert holds(arrays[0], 1)


@scenario
def free_then_malloc_under_strict_overcommit():
    Path("/proc/sys/vm/overcommit_memory").write_text("2")
    machine = cgroup.table("/proc/meminfo")
    size = (machine["CommitLimit"] - machine["Committed_AS"]) * 3 // 4
    unwritten(size)
    assert len(bytes(size))


# Whole programs


def program(allocator, command, flag="--numpy"):
    """Python's own, or a native one. It ends with 3 after catching an out-of-memory error."""
    if command[0].endswith(".py"):
        launcher = ["-m", "lowtide", "run", flag] if allocator == "lowtide" else []
        command = [sys.executable, *launcher, *command]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    endings = {0: "finished", 3: "error"}
    return {"ending": endings.get(done.returncode, "crashed"), "printed": done.stdout}
