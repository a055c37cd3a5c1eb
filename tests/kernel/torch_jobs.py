"""Imports PyTorch inside the group, which takes minutes, then runs each job in a fork.

It prints their outcomes as JSON. Whether lowtide is on is up to how it was started.
"""

import functools
import gc
import json
import random
from contextlib import suppress

import torch

import cgroup
from cgroup import MiB
from forked import run_forked

STALL_SECONDS = 240


def ones(share_of_room):
    return torch.ones(int(share_of_room * cgroup.room()) // 4)


def pile_up(seed):
    dice, pile = random.Random(seed), []
    with suppress(torch.OutOfMemoryError):
        while True:
            size = dice.randint(1, 32) * MiB
            pile.append(torch.ones(size // 8, dtype=torch.int64))
    return {"ending": "error", "short": (cgroup.room() - size) / MiB}


def sort():
    torch.sort(ones(0.3))


def frexp():
    torch.frexp(ones(0.4))


def to_empty():
    width = int(0.3 * cgroup.room()) // 4096
    layers = (torch.nn.Linear(1024, width, device="meta") for _ in range(4))
    for parameter in torch.nn.Sequential(*layers).to_empty(device="cpu").parameters():
        parameter.data.fill_(1)


def two_empty_then_filled():
    size = int(0.6 * cgroup.room()) // 4
    for tensor in [torch.empty(size), torch.empty(size)]:
        tensor.fill_(1)


def leave_cache():
    size = int(0.7 * cgroup.room())
    for _ in range(2):
        torch.ones(size // 4)
    return size


def free_then_bytes():
    assert len(b"x" * leave_cache())


class Hungry(torch.utils.data.IterableDataset):
    def __init__(self, size):
        self.size = size

    def __iter__(self):
        self.kept = b"x" * (self.size // 2), torch.ones(self.size // 8)
        yield from range(4)


def free_then_start_loader_workers():
    loader = torch.utils.data.DataLoader(Hungry(leave_cache() // 2), num_workers=2)
    assert len(list(loader)) == 8


JOBS = [sort, frexp, to_empty, two_empty_then_filled, free_then_bytes]
JOBS += [free_then_start_loader_workers, *(functools.partial(pile_up, seed) for seed in range(4))]

if __name__ == "__main__":
    torch.set_num_threads(1)
    gc.freeze()
    names = [getattr(job, "func", job).__name__ for job in JOBS]
    outcomes = [run_forked(job, STALL_SECONDS) for job in JOBS]
    print(json.dumps(list(zip(names, outcomes, strict=True))))
