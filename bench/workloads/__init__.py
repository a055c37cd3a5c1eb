"""Seeded PyTorch jobs that know nothing of lowtide.

Each module's `steps()` builds its model, then yields one result a step.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

CORE = ("gpt2", "mobilenet", "resnet", "images")
# These download published weights.
PUBLISHED = ("distilgpt2", "minilm")
USUAL = CORE + PUBLISHED
NAMES = (*USUAL, "short", "embedding", "loader", "serving")

# The seconds that each request took, for a workload that serves them.
latencies: list[float] = []


def load(name: str) -> Callable[[], Iterator[torch.Tensor]]:
    """Does all of a workload's imports, so that measurements can leave them out."""
    steps: Callable[[], Iterator[torch.Tensor]]
    steps = importlib.import_module(f"{__name__}.{name}").steps
    return steps
