"""The last minute of each row of `lowtide top`."""

from __future__ import annotations

import statistics
from collections import deque
from collections.abc import Hashable, Mapping

_MEMORY = 60.0  # seconds
_BARS = "▁▂▃▄▅▆▇█"
_WIDTH = 10
# A swing of less than this share of the highest reading is drawn lower than the full height.
_LEAST_SWING = 0.1


class Trends:
    def __init__(self) -> None:
        self._readings: dict[Hashable, deque[tuple[float, int]]] = {}

    def add(self, now: float, sizes: Mapping[Hashable, int]) -> None:
        """Forgets the rows that are not among `sizes`."""
        self._readings = {row: self._readings.get(row, deque()) for row in sizes}
        for row, readings in self._readings.items():
            readings.append((now, sizes[row]))
            while now - readings[0][0] > _MEMORY and len(readings) > _WIDTH:
                readings.popleft()

    def bars(self, row: Hashable) -> str:
        sizes = [size for _, size in self._readings.get(row, ())]
        if len(sizes) < 2:
            return ""
        count = min(len(sizes), _WIDTH)
        peaks = [
            max(sizes[bar * len(sizes) // count : (bar + 1) * len(sizes) // count])
            for bar in range(count)
        ]
        lowest = min(peaks)
        swing = max(max(peaks) - lowest, _LEAST_SWING * max(peaks), 1)
        return "".join(_BARS[round((peak - lowest) / swing * (len(_BARS) - 1))] for peak in peaks)

    def per_minute(self, row: Hashable) -> float | None:
        readings = self._readings.get(row, deque())
        if len(readings) < 3:
            return None
        times, sizes = zip(*readings, strict=True)
        return 60 * statistics.linear_regression(times, sizes).slope
