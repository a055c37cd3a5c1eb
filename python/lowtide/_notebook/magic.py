"""`%%lowtide`, which shows a cell's peak and its timeline.

A cell magic is a plain function, so it cannot await, and it has to imitate how the shell runs a
cell. So the first line becomes the line magic, which only starts to measure, and the shell runs the
rest as it does any cell.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import Any

from lowtide._notebook import chart
from lowtide._notebook.timeline import Series, Timeline
from lowtide._stages.stage import Stage

_NAME = "lowtide"


@dataclass(frozen=True)
class CellReport:
    stage: Stage
    series: list[Series]

    def __repr__(self) -> str:
        return "\n".join([repr(self.stage), *map(chart.as_text, self.series)])

    def _repr_html_(self) -> str:
        return "".join([self.stage._repr_html_() or "", *map(chart.as_svg, self.series)])


def register(shell: Any) -> None:
    """Idempotent."""
    if _as_line_magic in shell.input_transformers_cleanup:
        return
    shell.input_transformers_cleanup.append(_as_line_magic)

    def lowtide(line: str, cell: str | None = None) -> object:
        """%%lowtide [NAME]

        Shows the cell's peak memory and its timeline, for each device in use. The cell is also a
        stage of that name in `lowtide.stages()`.
        """
        measured = _MeasuredCell(shell, line.strip() or "cell")
        if cell is None:
            return None
        try:
            return _evaluate(shell, cell)
        finally:
            measured.finish()

    lowtide._ipython_magic_no_var_expand = True  # type: ignore[attr-defined]
    shell.register_magic_function(lowtide, "line_cell", _NAME)


class _MeasuredCell:
    """Measures from now until the running cell ends. That may run other cells inside it."""

    def __init__(self, shell: Any, name: str) -> None:
        self._events = shell.events
        self._depth = 1
        self._stage = Stage(name).open()
        self._timeline = Timeline()
        self._events.register("pre_execute", self._on_start)
        self._events.register("post_execute", self._on_end)

    def finish(self) -> None:
        from IPython.display import display

        self._events.unregister("pre_execute", self._on_start)
        self._events.unregister("post_execute", self._on_end)
        series = self._timeline.close()
        self._stage.close()
        display(CellReport(self._stage, series))

    def _on_start(self) -> None:
        self._depth += 1

    def _on_end(self) -> None:
        self._depth -= 1
        if self._depth == 0:
            self.finish()


def _as_line_magic(lines: list[str]) -> list[str]:
    """Another cell magic must start its cell, so above one this stays a cell magic too."""
    if not lines or lines[0].split()[:1] != [f"%%{_NAME}"]:
        return lines
    if "".join(lines[1:]).lstrip().startswith("%%"):
        return lines
    return [lines[0].replace("%", "", 1), *lines[1:]]


# IPython then leaves it out as it asks whether a cell is complete, so a terminal waits for more.
_as_line_magic.has_side_effects = True  # type: ignore[attr-defined]


def _evaluate(shell: Any, cell: str) -> object:
    """Returns the value of the last expression."""
    code = shell.transform_cell(cell)
    name = shell.compile.cache(code)
    module = ast.parse(code, name)
    last = module.body.pop() if module.body and isinstance(module.body[-1], ast.Expr) else None
    shell.ex(compile(module, name, "exec", dont_inherit=True))
    if not isinstance(last, ast.Expr):
        return None
    return shell.ev(compile(ast.Expression(last.value), name, "eval", dont_inherit=True))
