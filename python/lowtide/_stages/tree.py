"""The tree of finished stages, as a table or as JSON."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lowtide._base.tables import table_html, table_lines
from lowtide._stages.figures import Result, change_text, peak_text, seconds_text, size_text
from lowtide.accelerators.table import HOST

if TYPE_CHECKING:
    from lowtide._core import Node

_HEADER = ["stage", "runs", "time", "device", "peak", "change", "peak reserved", "peak RSS"]
_SPILL_HEADER = ["spilled", "stalled"]
_ALIGN = "<>><>>>>>>"
_FOOTNOTE = ">= marks a sampled peak, which is a lower bound"


@dataclass(frozen=True, repr=False)
class StageTree:
    """A copy of the tree at one moment."""

    _branches: list[tuple[Result, StageTree]]

    @classmethod
    def of(cls, node: Node) -> StageTree:
        return cls(
            [
                (Result.of(name, child.host, child.accelerators), cls.of(child))
                for name, child in node.children.copy().items()
            ]
        )

    @classmethod
    def of_one(cls, result: Result) -> StageTree:
        return cls([(result, cls([]))])

    def __len__(self) -> int:
        return len(self._branches)

    def to_dict(self) -> dict[str, Any]:
        """`{"stages": [...]}`, where each stage has its own "stages"."""
        return {"stages": [_to_dict(result) | inner.to_dict() for result, inner in self._branches]}

    def to_json(self, indent: int | None = None) -> str:
        return json.dumps(self.to_dict(), indent=indent)

    def __repr__(self) -> str:
        if not self._branches:
            return "no stage has finished"
        rows, notes = self._table()
        return "\n".join([*table_lines(rows, _ALIGN[: len(rows[0])]), *notes])

    def _repr_html_(self) -> str | None:
        rows, notes = self._table()
        return table_html(rows, _ALIGN[: len(rows[0])], notes) if self._branches else None

    def _table(self) -> tuple[list[list[str]], list[str]]:
        rows = [*self._rows(depth=0)]
        spilled = any(len(row) > len(_HEADER) for row in rows)
        rows.insert(0, _HEADER + _SPILL_HEADER * spilled)
        sampled = any(cell.startswith(">=") for row in rows for cell in row[1:])
        return rows, [_FOOTNOTE] if sampled else []

    def _rows(self, depth: int) -> Iterator[list[str]]:
        for result, inner in self._branches:
            label = "  " * depth + (result.name if result.name.isprintable() else repr(result.name))
            if result.count == 0:
                yield [f"{label} (open)"]
            else:
                yield from _device_rows(label, result)
            yield from inner._rows(depth + 1)


def _device_rows(label: str, result: Result) -> Iterator[list[str]]:
    stage = [label, f"{result.count:,}", seconds_text(result.seconds)]
    spilling = [size_text(result.spilled), seconds_text(result.stalled)]
    for name, figures in result.devices.items():
        yield [
            *(stage if name == HOST else [""] * len(stage)),
            name,
            peak_text(figures.peak, figures.exact),
            change_text(figures),
            size_text(figures.peak_reserved),
            peak_text(result.rss.peak, result.rss.exact) if name == HOST else "",
            *(spilling if name == HOST and (result.spilled or result.stalled) else []),
        ]


def _to_dict(result: Result) -> dict[str, Any]:
    """An open stage is in the tree once a child has finished, but has no figures yet."""
    return result.to_dict() if result.count else result.to_dict() | {"devices": {}}
