"""Seeded training steps whose blocks are large and uneven, which strand the most in chunks."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice

from lowtide._core import Trace, TraceBuilder

MIB = 1 << 20
PEAK = 20 << 30
SMALLEST, LARGEST = 40 * MIB, 535 * MIB
STEPS = 2


@dataclass(frozen=True)
class Kind:
    shapes: int  # How many sizes there are.
    weights: float  # Their share of the peak.
    temporaries: int = 2  # The most that come with each saved block.


KINDS = {
    "six sizes": Kind(shapes=6, weights=0.25),
    "any sizes": Kind(shapes=1000, weights=0.25),
    "no weights": Kind(shapes=1000, weights=0, temporaries=4),
}


class _Job:
    def __init__(self) -> None:
        self.builder = TraceBuilder("generated")
        self.builder.device("cuda:0")
        self.live = 0
        self._sizes: dict[int, int] = {}
        self._names = count()

    def allocate(self, size: int) -> int:
        block = next(self._names)
        self.builder.allocate(0, block, size)
        self._sizes[block] = size
        self.live += size
        return block

    def free(self, block: int) -> None:
        self.builder.free(0, block)
        self.live -= self._sizes.pop(block)


def training(kind: Kind, seed: int) -> Trace:
    job, chance = _Job(), random.Random(seed)
    spread = math.log(LARGEST / SMALLEST)
    shapes = [int(SMALLEST * math.exp(chance.uniform(0, spread))) for _ in range(kind.shapes)]
    weights = []
    while job.live < kind.weights * PEAK:
        weights.append(chance.choice(shapes))
        job.allocate(weights[-1])
    for _ in range(STEPS):
        _step(job, kind, shapes, weights, random.Random(seed + 1))
    return job.builder.finish()


def _step(
    job: _Job, kind: Kind, shapes: list[int], weights: list[int], chance: random.Random
) -> None:
    blocks: Iterator[int] = (job.allocate(chance.choice(shapes)) for _ in count())
    temporaries: list[int] = []

    def drop_temporaries() -> None:
        for _ in range(len(temporaries) - chance.randint(0, 3)):
            job.free(temporaries.pop(chance.randrange(len(temporaries))))

    saved = []
    while job.live < PEAK:
        temporaries += islice(blocks, chance.randint(0, kind.temporaries))
        saved.append(next(blocks))
        drop_temporaries()
    gradients = []
    for layer, block in enumerate(reversed(saved)):
        temporaries += islice(blocks, chance.randint(1, kind.temporaries + 1))
        job.free(block)
        if len(gradients) * len(saved) < layer * len(weights):
            gradients.append(job.allocate(weights[len(gradients)]))
        drop_temporaries()
    for block in temporaries + gradients:
        job.free(block)
