"""Eight threads answer requests of varying length with one small transformer."""

import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

from bench import workloads

THREADS = 8
WORDS = 4096


def steps() -> Iterator[torch.Tensor]:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    lengths = random.Random(0)
    layer = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
    model = nn.Sequential(nn.Embedding(WORDS, 128), nn.TransformerEncoder(layer, 2)).eval()

    @torch.inference_mode()
    def answer(tokens: torch.Tensor) -> torch.Tensor:
        start = time.perf_counter()
        result: torch.Tensor = model(tokens).mean(1)
        workloads.latencies.append(time.perf_counter() - start)
        return result

    requests = [torch.randint(WORDS, (1, lengths.randint(8, 128))) for _ in range(2000)]
    with ThreadPoolExecutor(THREADS) as threads:
        yield from threads.map(answer, requests)
