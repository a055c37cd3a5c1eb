"""Jobs of several managed processes, for the guest. Sizes in arguments are MiB."""

import errno
import os
import random
import re
import resource
import subprocess
import sys
import threading
import time
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

import cgroup
import lowtide
from cgroup import MiB
from scenarios import BASE_PAGE, KiB, holds, in_child, leave_cache, scenario, unwritten, written

FORK = get_context("fork")
CLONE_NEWNS, CLONE_NEWPID = 0x20000, 0x20000000
NOBODY = 65534


def busybox(*command):
    subprocess.run(["/busybox/busybox", *map(str, command)], check=True)


def unshare(flags):
    import ctypes

    assert ctypes.CDLL(None).unshare(flags) == 0


def boards():
    return list(Path("/dev/shm").glob("lowtide-*"))


def in_pid_namespace(function):
    """As `in_child`, for the first process of a namespace with a /proc of its own."""

    def first_process():
        busybox("mount", "-t", "proc", "none", "/proc")
        function()

    def outside():
        unshare(CLONE_NEWNS | CLONE_NEWPID)
        assert in_child(first_process)()

    return in_child(outside)


def touch(array):
    """As `write`, but with no temporary array, for which there may be no room."""
    pages = array.data[::BASE_PAGE]
    pages[:] = b"\1" * len(pages)


def race(count, seed, most, measure, start=in_child):
    """All grow until they are refused, and keep what they have. Returns `measure()` of that."""
    ready, begun, refused, measured = (FORK.Barrier(count + 1) for _ in range(4))

    def grow(index):
        dice = random.Random(f"{seed} {index}")
        pile, late = [], []
        ready.wait()
        begun.wait()
        size = most
        while size >= MiB:  # Smaller requests take up what a refused one has left.
            try:
                pile.append(unwritten(size * dice.random() ** 2 + 4096))
            except MemoryError:
                size //= 2
                continue
            late.append(pile[-1]) if dice.random() < 0.3 else touch(pile[-1])
            if dice.random() < 0.15:
                del pile[dice.randrange(len(pile))]
        for array in late:
            touch(array)
        refused.wait()
        assert all(set(array.data[::BASE_PAGE]) == {1} for array in pile)
        measured.wait()

    children = [start(lambda index=index: grow(index)) for index in range(count)]
    ready.wait()
    measure()  # From an inner pid namespace, the rest of the job is as it was last measured.
    begun.wait()
    refused.wait()
    figure = measure()
    measured.wait()
    assert all(wait() for wait in children)
    return figure


@scenario
def grow_together(seed):
    dice = random.Random(seed)
    most = int(cgroup.limit() / dice.choice([3, 8, 32]))
    return {"left": race(dice.randint(2, 8), seed, most, cgroup.room) / MiB}


@scenario
def grow_together_in_pid_namespaces(budget=None):
    if budget:
        lowtide.install(budget=budget * MiB)
    seen = []
    race(3, 0, 32 * MiB, lambda: seen.append(lowtide.account().job), in_pid_namespace)
    before, after = seen
    # All that those processes can know: the pools as they are, and the rest as it was last seen.
    return {"known": (after.tensors + before.budgeted - before.tensors) / MiB}


@scenario
def take_a_siblings_cache(size):
    idle, done = FORK.Event(), FORK.Event()

    def sibling():
        leave_cache(size * MiB)
        idle.set()
        done.wait()

    wait = in_child(sibling)
    idle.wait()
    assert holds(written(size * MiB), 1)
    done.set()
    assert wait()


@scenario
def serve_with_reservations(size):
    """Two processes with two requests each, of which one fits at a time."""

    def serve():
        served = []

        def request():
            with lowtide.reserve((size + 4) * MiB):
                served.append(holds(written(size * MiB), 1))

        threads = [threading.Thread(target=request) for _ in range(2)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert served == [True, True]

    assert all(wait() for wait in [in_child(serve) for _ in range(2)])


def fill_budget(budget):
    """Returns the arrays that fit, once lowtide's threads have had time to run."""
    lowtide.install(budget=budget * MiB)
    pile = []
    with suppress(MemoryError):
        while True:
            pile.append(written(2 * MiB))
    time.sleep(0.5)
    return pile


@scenario
def work_alone(fault, budget):
    """With no use of /dev/shm, a budget still holds."""
    unshare(CLONE_NEWNS)
    options = {"read-only": "ro", "full": "size=64k"}[fault]
    busybox("mount", "-t", "tmpfs", "-o", options, "none", "/dev/shm")
    with suppress(OSError):
        Path("/dev/shm/filler").write_bytes(bytes(MiB))
    _pile = fill_budget(budget)
    sys.stderr.flush()
    return {"used": lowtide.account().job.budgeted / MiB, "boards": len(boards())}


def resident(address, size):
    """By the page map, since the kernel may have merged the mapping with its neighbour."""
    with open("/proc/self/pagemap", "rb") as entries:
        entries.seek(address // BASE_PAGE * 8)
        words = memoryview(entries.read(size // BASE_PAGE * 8)).cast("Q")
    return BASE_PAGE * sum(word >> 63 for word in words)


@scenario
def weigh_stacks_after_an_error():
    """Returns the resident KiB of each thread's stack, which begins above a guard page."""
    _pile = fill_budget(120)  # Its error starts one more thread.
    size = resource.getrlimit(resource.RLIMIT_STACK)[0]
    mappings = re.findall(r"(?m)^(\w+)-(\w+) (\S+)", Path("/proc/self/maps").read_text())
    stacks = [
        int(end, 16)
        for begin, end, access in mappings
        if access == "---p" and int(end, 16) - int(begin, 16) == BASE_PAGE
    ]
    return {"stacks": [resident(stack, size) / KiB for stack in stacks]}


@scenario
def share_with_another_user():
    """That user can neither open this one's board, nor get it to use a file of theirs."""
    Path("/dev/shm").chmod(0o1777)
    array = written(8 * MiB)
    (board,) = (path for path in boards() if "cgroup" in path.name)

    def other_user():
        os.setuid(NOBODY)
        for change in (board.read_bytes, lambda: board.open("r+b"), board.unlink):
            try:
                change()
            except OSError as error:
                assert error.errno in (errno.EACCES, errno.EPERM)  # noqa: PT017
            else:
                raise AssertionError(change)

    assert in_child(other_user)()
    planted = board.with_name("planted")
    planted.touch(0o666)
    os.chown(planted, NOBODY, NOBODY)
    planted.rename(board)
    assert holds(written(64 * MiB), 1)
    size = board.stat().st_size
    board.unlink()
    assert holds(array, 1)
    return {"written_to_theirs": size}
