"""The guest's cgroup for scenarios, under either version. Only for use inside the guest."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

MiB = 2**20
V1 = Path("/sys/fs/cgroup/memory").is_dir()
FOLDER = Path("/sys/fs/cgroup/memory/job" if V1 else "/sys/fs/cgroup/job")
LIMIT = "memory.limit_in_bytes" if V1 else "memory.max"


def write(name, value):
    (FOLDER / name).write_text(str(value))


def table(path):
    rows = map(str.split, Path(path).read_text().splitlines())
    return {row[0].rstrip(":"): int(row[1]) * (1024 if "kB" in row else 1) for row in rows}


def create(limit, swap_limit):
    FOLDER.mkdir()
    write(LIMIT, limit * MiB)
    if swap_limit is not None and V1:
        write("memory.memsw.limit_in_bytes", (limit + swap_limit) * MiB)
    elif swap_limit is not None:
        write("memory.swap.max", swap_limit * MiB)


def join():
    write("cgroup.procs", os.getpid())


def remove():
    while members := (FOLDER / "cgroup.procs").read_text().split():
        for pid in members:
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        time.sleep(0.05)
    FOLDER.rmdir()


def kills():
    return table(FOLDER / ("memory.oom_control" if V1 else "memory.events"))["oom_kill"]


def limit():
    return int((FOLDER / LIMIT).read_text())


def anonymous():
    """The group's own data, in memory or in swap. It leaves out the kernel's records."""
    stat = table(FOLDER / "memory.stat")
    machine = table("/proc/meminfo")
    swapped = machine["SwapTotal"] - machine["SwapFree"] - machine["SwapCached"]
    mapped = stat["rss" if V1 else "anon"] + stat["shmem"]
    # The lists add pages on their way to swap, and lack those that were offered to the kernel.
    return max(mapped, stat["active_anon"] + stat["inactive_anon"]) + swapped


def swap_limit():
    if V1:
        allowed = int((FOLDER / "memory.memsw.limit_in_bytes").read_text()) - limit()
    else:
        allowed = int((FOLDER / "memory.swap.max").read_text().replace("max", str(2**62)))
    return min(allowed, table("/proc/meminfo")["SwapTotal"])


def room():
    return limit() + swap_limit() - anonymous()
