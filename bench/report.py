"""Summaries of repeated measurements, tables and verdicts."""

import os
import platform
import random
import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

MIB = 1 << 20


def ratios(tops: Iterable[float], bottoms: Iterable[float]) -> list[float]:
    """Pairs the runs of one round, which cancels the machine's slow drift."""
    return [top / bottom for top, bottom in zip(tops, bottoms, strict=True)]


def spread(values: Sequence[float], digits: int = 2) -> str:
    """The median, then the lowest and highest."""
    median = f"{statistics.median(values):.{digits}f}"
    if len(values) == 1:
        return median
    return f"{median} ({min(values):.{digits}f}-{max(values):.{digits}f})"


def interval(values: Sequence[float]) -> str:
    """The median, then its 95% confidence interval from a seeded bootstrap over the rounds."""
    chance = random.Random(0)
    samples = [statistics.median(chance.choices(values, k=len(values))) for _ in range(2000)]
    low, *_, high = statistics.quantiles(samples, n=40)
    return f"{statistics.median(values):.3f} [{low:.2f}, {high:.2f}]"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints Markdown, ready for the docs."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    print()
    for line in lines:
        cells = (cell.ljust(width) for cell, width in zip(line, widths, strict=True))
        print("|", " | ".join(cells), "|")
    print()


def target(goal: str, measured: str, *, met: bool) -> None:
    print(f"{'met   ' if met else 'MISSED'}  {goal}: {measured}", flush=True)


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    switch = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    huge_pages = re.search(r"\[(.*)]", switch.read_text()) if switch.exists() else None
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"Linux {platform.release()}, huge pages: {huge_pages[1] if huge_pages else 'absent'}"
    )
