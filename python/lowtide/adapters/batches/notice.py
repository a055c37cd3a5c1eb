"""What users are told about shared batches. It imports no PyTorch."""

from __future__ import annotations

import sys

_SYMPTOMS = ("bus error", "too many open files", "items of ancdata", "no space left on device")


def keep_own_way(cause: str) -> None:
    first_line = cause.partition("\n")[0].rstrip(":")
    print(f"lowtide: note: DataLoader batches go PyTorch's own way: {first_line}", file=sys.stderr)


def advice() -> list[str]:
    """A line for a process that is dying of the way in which PyTorch passes batches."""
    error = getattr(sys, "last_value", None)
    if error is None or "lowtide.adapters.batches.worker" in sys.modules:
        return []
    import traceback

    text = "".join(traceback.format_exception(error)).lower()
    if "torch/utils/data" not in text or not any(each in text for each in _SYMPTOMS):
        return []
    return ["the DataLoader ran out of /dev/shm or of descriptors: --shared-batches needs neither"]
