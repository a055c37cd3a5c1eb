"""Lays out tables as plain text, or as HTML for a notebook."""

from __future__ import annotations

import io
from itertools import zip_longest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

# Wide enough that no cell is ever wrapped or cut, whatever the terminal.
_PAGE_WIDTH = 1 << 20


def table_lines(rows: Iterable[Sequence[str]], align: str, widths: Sequence[int] = ()) -> list[str]:
    """`align` has "<" or ">" for each column, and `widths` the least width of each."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2, 0, 0))
    for side, width in zip_longest(align, widths):
        table.add_column(justify="left" if side == "<" else "right", min_width=width)
    for row in rows:
        table.add_row(*map(Text, row))  # As a plain string, a name such as "[bold]" is markup.
    console = Console(file=io.StringIO(), width=_PAGE_WIDTH, height=1)
    lines = console.render_lines(table, pad=False)
    return ["".join(part.text for part in line).rstrip() for line in lines]


def table_html(rows: Sequence[Sequence[str]], align: str, notes: Iterable[str] = ()) -> str:
    """The first row is the header. Every cell and note stays text, and keeps its indent."""
    from html import escape

    def row_html(row: Sequence[str], tag: str) -> str:
        cells = (
            f'<{tag} style="text-align:{"left" if side == "<" else "right"};white-space:pre">'
            f"{escape(cell)}</{tag}>"
            for side, cell in zip_longest(align, row, fillvalue="")
        )
        return f"<tr>{''.join(cells)}</tr>"

    head, body = row_html(rows[0], "th"), "".join(row_html(row, "td") for row in rows[1:])
    below = "".join(f"<p>{escape(note)}</p>" for note in notes)
    # Without these classes, a notebook typesets whatever is between two dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<table><thead>{head}</thead><tbody>{body}</tbody></table>{below}</div>"
    )
