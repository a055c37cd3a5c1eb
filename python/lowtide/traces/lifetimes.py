"""Reads a lifetime list: a CSV file with a row for each block, as minimalloc defines it."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from lowtide._core import Trace, TraceBuilder, TraceError
from lowtide.traces.assumptions import Assumptions
from lowtide.traces.values import MAX_BLOCK, whole

MAX_BYTES = 256 << 20

_TITLE_LINES = 50
_COLUMNS = (("lower", "start", "begin"), ("upper", "end"), ("size",))
# Whole numbers as spreadsheets show them: 1234.00, 1.234,00 or 1 234. U+FFFD is what is left of a
# no-break space in a legacy encoding.
_PLAIN = re.compile(r"([0-9]{1,19})(?:[.,]0*)?")
_GROUPED = re.compile(
    r"([1-9][0-9]{0,2}([.,'\s\u2019\ufffd])(?:[0-9]{2,3}\2){0,5}[0-9]{3})(?:(?!\2)[.,]0*)?"
)
_SCIENTIFIC = re.compile(r"([0-9])(?:[.,]([0-9]{1,30}))?[eE]\+?([0-9]{1,2})")
_NEVER_LIVE = "A row that ends as it begins is taken as never live: {blocks}."


class _Header(NamedTuple):
    lines: int  # up to and including it
    delimiter: str
    names: list[str]


def has_header(text: str) -> bool:
    return _find_header(io.StringIO(text, newline=None)) is not None


def read(text: str) -> Trace:
    # A free comes before an allocation at the same time, and otherwise rows keep their order.
    events = []
    assumed = Assumptions()
    for block, (lower, upper, size) in enumerate(_lifetimes(text)):
        if size and lower < upper:
            events += [(lower, True, block, size), (upper, False, block, size)]
        elif size:
            assumed.add(_NEVER_LIVE, size)
    if not events:
        raise TraceError("it is a lifetime list with no blocks")
    builder = TraceBuilder("lifetime list")
    device = builder.device("device")
    for _, begins, block, size in sorted(events):
        if begins:
            builder.allocate(device, block, size)
        else:
            builder.free(device, block)
    assumed.state(builder)
    return builder.finish()


def _names(cells: list[str]) -> list[str]:
    return [cell.strip(" \t\xa0\ufeff\u200b\ufffd").lower() for cell in cells]


def _find_header(lines: io.StringIO) -> _Header | None:
    """The delimiter is the one with which the csv module finds the three columns.

    That is exact, where a sniffer guesses: `csv.Sniffer` and CleverCSV can both take the comma in
    another column's name, such as "size, MB", for the delimiter.
    """
    for number, line in enumerate(islice(lines, _TITLE_LINES), start=1):
        for delimiter in ",;\t|":
            try:
                names = _names(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
            except csv.Error:
                continue
            if all(set(aliases) & set(names) for aliases in _COLUMNS):
                return _Header(number, delimiter, names)
    return None


def _lifetimes(text: str) -> Iterator[tuple[int, int, int]]:
    lines = io.StringIO(text, newline=None)
    header = _find_header(lines)
    if header is None:
        raise TraceError("its header is damaged")
    columns = [_column(header, aliases) for aliases in _COLUMNS]
    inclusive = header.names[columns[1]] == "end"
    numbers = _Numbers()
    rows = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
    try:
        for row in rows:
            cells = [row[index].strip() if index < len(row) else "" for index in columns]
            if _is_note(row, cells) or (not cells[0].isdigit() and _names(row) == header.names):
                continue
            line = f"line {header.lines + rows.line_num:,}"
            if any(cell.strip() for cell in row[len(header.names) :]):
                raise TraceError(f"{line} has more cells than the header")
            lower, upper, size = (
                numbers.parse(cell, f"{line}: `{header.names[index]}`")
                for cell, index in zip(cells, columns, strict=True)
            )
            if upper + inclusive < lower:
                raise TraceError(f"{line}: the block ends before it begins")
            yield lower, upper + inclusive, whole(size, f"{line}: `size`", MAX_BLOCK)
    except csv.Error as error:
        raise TraceError(f"line {header.lines + rows.line_num:,} is not CSV ({error})") from None
    numbers.finish()


def _column(header: _Header, aliases: tuple[str, ...]) -> int:
    found = [index for index, name in enumerate(header.names) if name in aliases]
    if len(found) > 1:
        raise TraceError(f"its header has more than one column for `{aliases[0]}`")
    return found[0]


def _is_note(row: list[str], cells: list[str]) -> bool:
    """A blank row, a comment, or a spreadsheet's sum."""
    first = next((cell.strip() for cell in row if cell.strip(" \t\xa0\x1a")), "")
    is_sum = first.lower().rstrip(":") in ("total", "sum")
    return not first or is_sum or (first.startswith("#") and not any(map(str.isdigit, cells)))


def _exact_scientific(cell: str) -> int | None:
    """Reads 0E+00 or 1.024E+03, but not 1E+03, which a spreadsheet may have rounded."""
    if not (match := _SCIENTIFIC.fullmatch(cell)):
        return None
    fraction, exponent = match[2] or "", int(match[3])
    digits = int(match[1] + fraction)
    if exponent > len(fraction):
        return None if digits else 0
    number, rest = divmod(digits, int(10 ** (len(fraction) - exponent)))
    return None if rest else number


class _Numbers:
    """Reads whole numbers. "1.000" is a thousand only if another number groups its digits so."""

    def __init__(self) -> None:
        self._grouping: set[str] = set()
        self._ambiguous: dict[str, str] = {}

    def parse(self, cell: str, what: str) -> int:
        plain = _PLAIN.fullmatch(cell)
        if grouped := _GROUPED.fullmatch(cell):
            digits, mark = grouped.groups()
            if plain:
                self._ambiguous.setdefault(mark, f"{what} is {cell}")
            else:
                self._grouping.add(mark)
            return int(digits.replace(mark, ""))
        if plain:
            return int(plain[1])
        if (number := _exact_scientific(cell)) is not None:
            return number
        if not cell:
            raise TraceError(f"{what} is missing")
        raise TraceError(f"{what} is {cell[:40]!r}. Write it as a whole number, with every digit")

    def finish(self) -> None:
        for mark, number in self._ambiguous.items():
            if mark not in self._grouping:
                raise TraceError(f"{number}, which has two readings. Write it without separators")
