"""About a second of training a small convolutional network, on images of varying size."""

import random
from collections.abc import Iterator

import torch
from torch import nn


def steps() -> Iterator[torch.Tensor]:
    torch.manual_seed(0)
    sides = random.Random(0)
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, 32), (32, 32), (32, 32)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(4):
        images = torch.randn(8, 3, sides.randint(96, 224), sides.randint(96, 224))
        loss = nn.functional.cross_entropy(model(images), torch.randint(10, (8,)))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield loss.detach()
