"""The guest's one program. It answers each line of JSON by running a scenario in a new cgroup.

It imports NumPy once and never installs lowtide, so a fork of it is a quick, fresh process.
"""

import gc
import json
import os
import subprocess
import sys
from pathlib import Path

import cgroup
import job_scenarios
import lowtide
import scenarios
from cgroup import MiB
from forked import run_forked

SWAP_DEVICE = "/dev/vdb"
CACHED_FILE = Path("cached")


def busybox(*command):
    subprocess.run(["/busybox/busybox", *command], check=True, stdout=subprocess.DEVNULL)


def write_cached_file(size):
    with CACHED_FILE.open("wb", buffering=0) as file:
        for _ in range(size):
            file.write(bytes(MiB))
        os.fsync(file.fileno())


def run(scenario, group, allocator, arguments):
    def job():
        cgroup.join()
        write_cached_file(group["page_cache"])
        return (vars(scenarios) | vars(job_scenarios))[scenario](allocator, **arguments)

    Path("/sys/kernel/mm/transparent_hugepage/enabled").write_text(group["huge_pages"])
    if group["swap"]:
        busybox("mkswap", SWAP_DEVICE, str(group["swap"] * 1024))
        busybox("swapon", SWAP_DEVICE)
    if group["cold"]:
        Path("/proc/sys/vm/drop_caches").write_text("3")
    cgroup.create(group["limit"], group["swap_limit"])
    try:
        return run_forked(job, group["timeout"])
    finally:
        cgroup.remove()
        CACHED_FILE.unlink(missing_ok=True)
        Path("/proc/sys/vm/overcommit_memory").write_text("0")
        if group["swap"]:
            busybox("swapoff", SWAP_DEVICE)


def answer(message):
    print("agent:", json.dumps(message), flush=True)


if __name__ == "__main__":
    # Loads the package's code, without making a pool.
    assert lowtide.install
    assert lowtide.memory_stats
    assert lowtide.account
    assert lowtide.reserve
    gc.freeze()
    answer(True)
    for line in sys.stdin:
        answer(run(**json.loads(line)))
