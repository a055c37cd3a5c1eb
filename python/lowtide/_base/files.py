"""Writes a file atomically."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """What was at `path` stays until the new content is complete."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a terminal
        with open(path, "wb") as file:
            yield file
        return
    target = Path(path).resolve()
    temporary = target.with_name(f".lowtide-{os.urandom(6).hex()}")
    try:
        with open(temporary, "xb") as file:
            yield file
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
