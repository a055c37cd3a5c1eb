"""Trains on a loader's batches, with 40 MiB of activations."""

from pathlib import Path

import torch

import lowtide

if __name__ == "__main__":
    weight = torch.ones(1024, requires_grad=True)
    for batch in torch.utils.data.DataLoader(torch.ones(512, 1024), 256, num_workers=1):
        x = batch * weight
        for _ in range(40):
            x = x.sin()
        x.sum().backward()
    maps = Path("/proc/self/maps").read_text()
    print(lowtide.__file__, "pooled batches:", "lowtide-batches" in maps)
    print(len({line.split()[-1] for line in maps.splitlines() if "/liblowtide.so" in line}), "core")
