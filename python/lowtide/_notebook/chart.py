"""Draws a timeline. The SVG needs no script, takes a few kB, and follows the page's text colour."""

from __future__ import annotations

import html

from lowtide._core import format_bytes
from lowtide._notebook.timeline import Series
from lowtide._stages.figures import seconds_text

_WIDTH, _HEIGHT = 640, 150
_LEFT, _RIGHT, _TOP, _BOTTOM = 84, 632, 26, 130  # The edges of the plot.
_LIVE_COLOUR, _LIMIT_COLOUR = "#3b82c4", "#d9534f"
# A limit further above the peak than this would flatten the curve.
_MOST_HEADROOM = 2

_BARS = " ▁▂▃▄▅▆▇█"
_COLUMNS = 60


def as_svg(series: Series) -> str:
    seconds, peak = _extent(series)
    limit = series.limit if series.limit and series.limit <= _MOST_HEADROOM * peak else None
    top = max(peak, limit or 0)

    def x(time: float) -> int:
        return round(_LEFT + (_RIGHT - _LEFT) * time / seconds)

    def y(size: int) -> int:
        return round(_BOTTOM - (_BOTTOM - _TOP) * size / (top or 1))

    path = "".join(f"V{y(size)}H{x(time)}" for time, size in series.steps)
    title = html.escape(series.label)
    parts = [
        f'<path d="M{x(series.start)} {_BOTTOM}{path}V{_BOTTOM}" fill="{_LIVE_COLOUR}" '
        f'fill-opacity=".3" stroke="{_LIVE_COLOUR}"/>',
        f'<path d="M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}" fill="none" stroke="currentColor" '
        'stroke-opacity=".4"/>',
        _text(_LEFT, _TOP - 8, "start", title),
        _text(_LEFT - 6, y(peak) + 4, "end", format_bytes(peak)),
        _text(_LEFT, _BOTTOM + 15, "start", "0"),
        _text(_RIGHT, _BOTTOM + 15, "end", seconds_text(seconds)),
    ]
    if limit:
        parts += [
            f'<path d="M{_LEFT} {y(limit)}H{_RIGHT}" stroke="{_LIMIT_COLOUR}" '
            'stroke-dasharray="4 3"/>',
            _text(_RIGHT, _TOP - 8, "end", f"limit {format_bytes(limit)}"),
        ]
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" width="{_WIDTH}" role="img" '
        f'aria-label="{title} over time" font-size="12" fill="currentColor" '
        f'style="display:block;max-width:100%">{"".join(parts)}</svg>'
    )


def as_text(series: Series) -> str:
    seconds, peak = _extent(series)
    columns = [0] * _COLUMNS
    first = int(_COLUMNS * series.start / seconds)
    for time, size in series.steps:
        last = min(int(_COLUMNS * time / seconds), _COLUMNS - 1)
        columns[first : last + 1] = [max(size, each) for each in columns[first : last + 1]]
        first = last
    bars = "".join(_BARS[round((len(_BARS) - 1) * size / (peak or 1))] for size in columns)
    return f"|{bars}| {series.label}"


def _extent(series: Series) -> tuple[float, int]:
    return series.steps[-1][0], max(size for _, size in series.steps)


def _text(x: int, y: int, anchor: str, markup: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{markup}</text>'
