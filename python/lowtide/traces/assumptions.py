"""Counts the blocks for which a reader had to assume something, and says so in the trace."""

from __future__ import annotations

from collections import Counter

from lowtide._core import TraceBuilder, format_bytes

# A sentence may name its `{blocks}`, or only their `{size}`.
BEFORE_THE_START = (
    "The history begins mid-run, or its ring buffer has dropped the start. An earlier peak is not "
    "seen, and what it does not allocate is taken as live from its start: {blocks}."
)
ADDRESS_REUSED = (
    "Frees are missing. A block is taken as freed when its address is used again, so the peak may "
    "be too high: {blocks}."
)


class Assumptions:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()

    def add(self, sentence: str, size: int = 0) -> None:
        self._counts[sentence] += 1
        self._bytes[sentence] += size

    def state(self, builder: TraceBuilder, device: str = "") -> None:
        for sentence, count in self._counts.items():
            size = format_bytes(self._bytes[sentence])
            blocks = f"1 block of {size}" if count == 1 else f"{count:,} blocks, {size} in all"
            text = sentence.format(blocks=blocks, size=size)
            builder.assume(f"{device}: {text}" if device else text)
