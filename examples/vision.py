"""An ordinary PyTorch program: a convolutional network learns to remove noise from images.

The images vary in size, as photographs do, and so no two steps ask for the same tensors.
"""

import random
import time

import torch
from torch import nn

STEPS = 24
BATCH = 8
WIDTH = 32
DEPTH = 8


def main() -> None:
    random.seed(0)
    torch.manual_seed(0)
    layers: list[nn.Module] = [nn.Conv2d(3, WIDTH, 3, padding=1)]
    for _ in range(DEPTH):
        layers += [nn.BatchNorm2d(WIDTH), nn.ReLU(), nn.Conv2d(WIDTH, WIDTH, 3, padding=1)]
    model = nn.Sequential(*layers, nn.Conv2d(WIDTH, 3, 1))
    optimizer = torch.optim.Adam(model.parameters())

    start = time.perf_counter()
    for step in range(1, STEPS + 1):
        size = random.randint(64, 192), random.randint(64, 192)
        clean = nn.functional.interpolate(torch.randn(BATCH, 3, 8, 8), size, mode="bilinear")
        loss = nn.functional.mse_loss(model(clean + torch.randn_like(clean)), clean)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step == 1 or step % 12 == 0:
            print(f"step {step:2}: loss {loss.item():.9f}", flush=True)
    print(f"trained in {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
