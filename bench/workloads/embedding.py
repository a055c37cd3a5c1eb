"""Random lookups in an embedding table of 768 MiB, which lives as long as the job."""

import random
from collections.abc import Iterator

import torch
from torch import nn

ROWS = 3 << 20
WIDTH = 64


@torch.inference_mode()
def steps() -> Iterator[torch.Tensor]:
    torch.manual_seed(0)
    batches = random.Random(0)
    table = nn.EmbeddingBag(ROWS, WIDTH)
    head = nn.Linear(WIDTH, 1)
    for _ in range(160):
        yield head(table(torch.randint(ROWS, (batches.randint(2048, 6144), 32))))
