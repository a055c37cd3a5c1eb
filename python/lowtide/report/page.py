"""A report as one web page that needs no network. chart.js draws what this module embeds."""

from __future__ import annotations

import base64
import hashlib
import importlib.util
import json
import re
from html import escape
from pathlib import Path
from typing import Any

from lowtide._core import TraceError, format_bytes
from lowtide.report.process import SITE_TABLES, Device, Process, figures, overview, worst
from lowtide.report.sites import SiteRow, describe, short_frame
from lowtide.traces.values import Frame

_HERE = Path(__file__).parent
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data: blob:"
_MAX_STAGE_NAME = 120
_MAX_FRAMES = 24
# In pixels, as page.css lays the page out.
_SECTION_HEIGHT = 870
_ROW_HEIGHT = 31
_MOST_FRAME_HEIGHT = 1600


def render(title: str, processes: list[Process], notes: list[str]) -> str:
    scripts = _plotly(), (_HERE / "chart.js").read_text(encoding="utf-8")
    # Only these two scripts may run, and nothing may be fetched.
    allowed = " ".join(f"'sha256-{_digest(script)}'" for script in scripts)
    policy = f"{_POLICY}; script-src {allowed}"
    charts = [chart for process in processes for chart in _charts(process)]
    data = json.dumps(charts, separators=(",", ":")).replace("<", "\\u003c")
    body = _job(processes) if len(processes) > 1 else _process(processes[0])
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)} · lowtide</title>
<style>{(_HERE / "page.css").read_text(encoding="utf-8")}</style>
<header><h1>{escape(title)}</h1>{"".join(f"<p>{escape(note)}</p>" for note in notes)}</header>
{body}
<script type="application/json" id="data">{data}</script>
{"".join(f"<script>{script}</script>" for script in scripts)}
</html>
"""


def framed(title: str, processes: list[Process], notes: list[str]) -> str:
    """The page in a frame that shares neither styles, names nor an origin with its host."""
    shown = worst(processes).devices
    rows = sum(len(each[key]) for each in shown for key in SITE_TABLES) + 2 * (len(processes) - 1)
    height = min(_SECTION_HEIGHT * max(len(shown), 1) + _ROW_HEIGHT * rows, _MOST_FRAME_HEIGHT)
    page = render(title, processes, notes).replace("&", "&amp;").replace('"', "&quot;")
    return (
        f'<iframe title="{escape(title)}" sandbox="allow-scripts allow-downloads" '
        f'style="width:100%;height:{height}px;border:0" srcdoc="{page.replace("<", "&lt;")}">'
        "</iframe>"
    )


def _job(processes: list[Process]) -> str:
    head, *rows = overview(processes)
    table = "<tr>" + "".join(f"<th>{cell.capitalize()}" for cell in head)
    table += "".join("<tr>" + "".join(f"<td>{escape(cell)}" for cell in row) for row in rows)
    first = worst(processes)
    return f'<table class="overview">{table}</table>' + "".join(
        f'<details class="process"{" open" * (each is first)}>'
        f"<summary>{escape(each.label)}</summary>{_process(each)}</details>"
        for each in processes
    )


def _process(process: Process) -> str:
    facts = [process.origin]
    shown, count = len(process.analysis["stages"]), process.analysis["stage_count"]
    if shown < count:
        facts.append(f"The chart shows the longest {shown:,} of its {count:,} stages.")
    parts = [f'<p class="hint">{escape(" ".join(facts))}</p>']
    parts += (
        f'<p class="assumed"><strong>Assumed.</strong> {_prose(each)}</p>'
        for each in process.trace.assumptions
    )
    sections = [_section(each, process.trace.source == "lowtide") for each in process.devices]
    return "".join(parts + (sections or ["<p>The trace has no devices.</p>"]))


def _section(device: Device, recorded_by_lowtide: bool) -> str:
    listed = "".join(
        f"<div><dt>{label}</dt><dd{_exactly(size)}>{text}</dd></div>"
        for label, text, size in figures(device)
    )
    hint = "Drag across the chart to zoom in, and double-click to zoom out."
    if not device["allocations"]:
        hint = "The trace has no history, so this is its one state."
    tables = "".join(
        f"<h3>{heading}</h3>{_site_table(device[key])}"
        for key, heading in SITE_TABLES.items()
        if device[key]
    )
    if tables and recorded_by_lowtide and not any(row["stack"] for row in device["at_peak"]):
        tables += '<p class="hint">For call sites, record with <code>--call-sites</code>.</p>'
    return f"""<section>
<h2>{escape(device["name"])}</h2>
<p class="verdict"><strong>{device["verdict"].capitalize()}.</strong>
{_prose(device["explanation"])}</p>
<dl>{listed}</dl>
<div class="chart"></div>
<p class="hint">{hint}</p>
{tables}
</section>"""


def _site_table(rows: list[SiteRow]) -> str:
    total = sum(row["bytes"] for row in rows) or 1
    lines = "".join(
        f"<tr><td{_exactly(row['bytes'])}>{format_bytes(row['bytes'])}"
        f'<td>{row["bytes"] / total:.1%}<td><div class="bar" '
        f'style="width:{row["bytes"] / total:.1%}"></div><td>{row["blocks"]:,}<td>{_site(row)}'
        for row in rows
    )
    return f"<table><tr><th>Size<th colspan=2>Share<th>Blocks<th>Call site{lines}</table>"


def _site(row: SiteRow) -> str:
    label, stack = _frame(short_frame(row)), row["stack"]
    if len(stack) <= 1:
        return label
    lines = [_frame(each) for each in stack[:_MAX_FRAMES]] + ["…"] * (len(stack) > _MAX_FRAMES)
    return f"<details><summary>{label}</summary>{'<br>'.join(lines)}</details>"


def _frame(frame: Frame) -> str:
    function, place = describe(frame)
    return escape(function) + (f" <span>{escape(place)}</span>" if place else "")


def _prose(text: str) -> str:
    return re.sub("`(.*?)`", r"<code>\1</code>", escape(text))


def _exactly(size: int | None) -> str:
    return "" if size is None else f' title="{size:,} bytes"'


def _charts(process: Process) -> list[dict[str, Any]]:
    analysis = process.analysis
    stages = [(name[:_MAX_STAGE_NAME], *rest) for name, *rest in analysis["stages"]]
    shared = {"timed": process.trace.timed, "end": analysis["end"], "stages": stages}
    return [
        shared
        | {key: found[key] for key in ("peak", "marks", "cause", "outside_pool")}
        | {"columns": _columns(found["samples"])}
        for found in analysis["devices"]
    ]


def _columns(samples: list[dict[str, int | None]]) -> dict[str, list[int | None]]:
    """A figure that never changes is given once."""
    columns = {key: [sample[key] for sample in samples] for key in samples[0]}
    return {
        key: values[:1] if key != "moment" and len(set(values)) == 1 else values
        for key, values in columns.items()
    }


def _digest(script: str) -> str:
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


def _plotly() -> str:
    spec = importlib.util.find_spec("plotly")
    if spec is None or spec.origin is None:
        raise TraceError("a report needs the plotly package: pip install plotly")
    return Path(spec.origin).with_name("package_data").joinpath("plotly.min.js").read_text("utf-8")
