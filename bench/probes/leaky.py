"""Runs one job until it is killed: with a planted leak, or healthy. A leak's line is marked."""

import collections
import functools
import itertools
import mmap
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

Job = Callable[[], Iterator[object]]
MIB = 1 << 20
STEP_PAUSE = 0.02

# Each leak has the part that must be named, or None for the line that is marked with its name.
LEAKS: dict[str, tuple[Job, str | None]] = {}
HEALTHY: dict[str, Job] = {}
kept: list[Any] = []


def leak(part: str | None = None) -> Callable[[Job], Job]:
    return lambda job: LEAKS.setdefault(job.__name__, (job, part))[0]


def healthy(job: Job) -> Job:
    return HEALTHY.setdefault(job.__name__, job)


def mlp(width: int = 256, depth: int = 3) -> nn.Module:
    layers = ((nn.Linear(width, width), nn.ReLU()) for _ in range(depth))
    return nn.Sequential(*itertools.chain.from_iterable(layers))


def batch(least: int = 32, most: int = 256) -> torch.Tensor:
    return torch.randn(random.randint(least, most), 256)


def training(model: nn.Module | None = None) -> Iterator[torch.Tensor]:
    """Yields each step's output."""
    model = model or mlp()
    optimizer = torch.optim.AdamW(model.parameters())
    while True:
        output = model(batch())
        output.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        yield output.detach()


@leak()
def graphs() -> Iterator[object]:
    model, total = mlp(), torch.zeros(())
    while True:
        loss = model(batch()).sum()  # graphs
        total = total + loss
        yield


@leak()
def outputs() -> Iterator[object]:
    for output in training():
        yield kept.append(output[:16].clone())  # outputs


@leak()
def views() -> Iterator[object]:
    for output in training():
        scores = output.softmax(1)  # views
        yield kept.append(scores[0, 0])


@leak()
def forward_hook() -> Iterator[object]:
    def remember(_module: object, _inputs: object, output: torch.Tensor) -> None:
        kept.append(output.detach().half())  # forward_hook

    model = mlp()
    model[0].register_forward_hook(remember)
    yield from training(model)


@leak()
def concatenation() -> Iterator[object]:
    history = torch.zeros(0, 256)
    for output in training():
        history = torch.cat([history, output[:16]])  # concatenation
        yield


@leak()
def arrays_on_a_thread() -> Iterator[object]:
    def collect() -> None:
        while True:
            kept.append(np.ones(20_000))  # arrays_on_a_thread
            time.sleep(0.1)

    threading.Thread(target=collect, daemon=True).start()
    yield from training()


@leak()
def snapshots() -> Iterator[object]:
    """One every two seconds, beside a queue that takes in more but is full."""
    model, queue = mlp(), collections.deque((torch.ones(4096) for _ in range(5000)), maxlen=5000)
    last = time.monotonic()
    for _ in training(model):
        queue.append(torch.ones(4096))
        if time.monotonic() - last > 2:
            last = time.monotonic()
            kept.append([weight.clone() for weight in model.state_dict().values()])  # snapshots
        yield


@leak("other")
def large_bytes() -> Iterator[object]:
    for _ in training():
        yield kept.append(b"x" * (MIB // 4))


@leak("other")
def small_objects() -> Iterator[object]:
    for output in training():
        yield kept.append(output[:4].tolist())


@leak("shared")
def shared_memory() -> Iterator[object]:
    for _ in training():
        kept.append(mmap.mmap(-1, MIB // 4))
        yield kept[-1].write(bytes(MIB // 4))


@healthy
def steady() -> Iterator[object]:
    yield from training()


@healthy
def warm_up() -> Iterator[object]:
    """It loads its layers one by one, and only then trains."""
    for _ in range(100):
        yield kept.append(nn.Linear(512, 512))
    yield from training()


@healthy
def cache_that_fills() -> Iterator[object]:
    lookup = functools.lru_cache(200)(lambda key: torch.full((MIB // 8,), key))
    for key, _ in enumerate(training()):
        yield lookup(key)


@healthy
def cache_of_random_keys() -> Iterator[object]:
    mask = functools.cache(lambda size: torch.ones(size, size).tril())
    for _ in training():
        yield mask(random.randint(200, 260))


@healthy
def one_forward_pass() -> Iterator[object]:
    value = batch(1024, 1024)
    for layer in mlp(depth=100).children():
        yield (value := layer(value))
    yield from itertools.repeat(None)


@healthy
def full_queue() -> Iterator[object]:
    """A replay buffer, of which only a part turns over during the search."""
    queue = collections.deque((batch(8, 24) for _ in range(5000)), maxlen=5000)
    for _ in training():
        yield queue.append(batch(8, 24))


@healthy
def epochs() -> Iterator[object]:
    """It keeps each epoch's outputs for a metric, and then drops them."""
    for step, output in enumerate(training()):
        kept.append(output)
        yield kept.clear() if step % 80 == 0 else None


@healthy
def scalars() -> Iterator[object]:
    for output in training():
        yield kept.append(output.mean())


@healthy
def generation() -> Iterator[object]:
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(n_layer=4, n_embd=256, n_head=4)
    model = GPT2LMHeadModel(config).eval()
    while True:
        prompt = torch.randint(1000, (8, random.randint(8, 64)))
        yield model.generate(prompt, max_new_tokens=random.randint(20, 60), pad_token_id=0)


@healthy
def loader() -> Iterator[object]:
    """A convolution, fed by workers that start anew in each epoch."""
    data = torch.utils.data.TensorDataset(torch.randn(512, 3, 64, 64))
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3))
    while True:
        for (images,) in torch.utils.data.DataLoader(data, 16, num_workers=2):
            yield model(images).mean().backward()


def main() -> None:
    name = sys.argv[1]
    torch.set_num_threads(1)
    steps = (LEAKS[name][0] if name in LEAKS else HEALTHY[name])()
    next(steps)
    print("ready", flush=True)
    for _ in steps:
        time.sleep(STEP_PAUSE)


if __name__ == "__main__":
    main()
