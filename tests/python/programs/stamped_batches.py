"""Keeps, drops, views, sends on and inherits batches at random, and checks every one's stamp.

The arguments are a seed, a start method and a number of epochs.
"""

import multiprocessing
import os
import random
import signal
import sys
import time

import numpy
import torch
from torch.utils.data import DataLoader, Dataset

import lowtide

CACHED = 5


class Stamped(Dataset):
    """An index is a stamp. The worker keeps every fifth sample, and sends it again and again."""

    def __init__(self):
        self.cache = {}

    def __getitem__(self, stamp):
        if stamp % CACHED != 0:
            return stamp, torch.full([(50, 3000, 400_000)[stamp % 3] + stamp % 7], stamp)
        stamp %= 40
        if stamp not in self.cache:
            self.cache[stamp] = torch.full([2000], stamp)
        check(stamp, self.cache[stamp])
        return stamp, self.cache[stamp]


def collate(samples):
    ((stamp, tensor),) = samples
    return stamp, torch.utils.data.default_collate([tensor])[0] if stamp % 2 else tensor


def check(stamp, view):
    assert (numpy.asarray(view) == stamp).all(), f"batch {stamp} has changed"


def hold_a_while(inbox, outbox, seed):
    """Receives batches, checks them later, and sends some back."""
    dice, kept = random.Random(seed), []
    while (item := inbox.get()) is not None:
        kept.append(item)
        back = None
        if len(kept) > 6:
            back = kept.pop(dice.randrange(len(kept)))
            check(*back)
        outbox.put(back if dice.random() < 0.3 else None)
    for item in kept:
        check(*item)


def fork_checker(kept, seconds):
    if (child := os.fork()) != 0:
        return child
    try:
        os.closerange(3, 4096)
        time.sleep(seconds)
        for item in kept:
            check(*item)
    except BaseException:
        os._exit(1)
    os._exit(0)


def main(seed, method, epochs):
    lowtide.install(shared_batches=True)
    dice, context = random.Random(seed), multiprocessing.get_context(method)
    inbox, outbox = context.Queue(), context.Queue()
    holder = context.Process(target=hold_a_while, args=(inbox, outbox, seed), daemon=True)
    holder.start()
    kept, children, stamps, addresses = [], [], [], set()
    checked = 0

    def take(stamp, batch):
        check(stamp, batch)
        assert batch.is_shared()
        address = batch.data_ptr()
        addresses.add(address)
        views = [batch, batch[1:], batch.numpy(), numpy.from_dlpack(batch)]
        if dice.random() < 0.3:
            kept.append((stamp, dice.choice(views)))
        if dice.random() < 0.2:
            inbox.put((stamp, batch.share_memory_()))
            if back := outbox.get(timeout=120):
                kept.append(back)
        assert batch.data_ptr() == address
        if dice.random() < 0.02:
            children.append(fork_checker(kept, dice.random()))
            del kept[::2]
        while len(kept) > 12:
            check(*kept.pop(dice.randrange(len(kept))))

    def new_loader():
        options = {"multiprocessing_context": context, "persistent_workers": dice.random() < 0.6}
        return DataLoader(Stamped(), sampler=stamps, num_workers=2, collate_fn=collate, **options)

    loader = new_loader()
    for epoch in range(epochs):
        stamps[:] = range(1000 * epoch, 1000 * epoch + 150)
        ending, at = dice.choice(["end", "end", "break", "kill"]), dice.randrange(20, 140)
        batches = iter(loader)
        try:
            for index, (stamp, batch) in enumerate(batches):
                assert stamp == (stamps[index] % 40 if index % CACHED == 0 else stamps[index])
                take(stamp, batch)
                checked += 1
                if index == at and ending == "break":
                    break
                if index == at and ending == "kill":
                    os.kill(dice.choice(batches._workers).pid, signal.SIGKILL)
                    time.sleep(60)  # PyTorch's handler raises.
        except RuntimeError as error:
            if "killed by signal" not in str(error):
                raise
            batches._shutdown_workers()
            time.sleep(0.4)  # For the sweep of the dead worker's memory.
            loader = new_loader()
        del batches
        for item in kept:
            check(*item)

    inbox.put(None)
    holder.join()
    assert holder.exitcode == 0
    assert all(os.waitpid(child, 0)[1] == 0 for child in children)
    print(checked, len(addresses))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
