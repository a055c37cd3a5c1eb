"""A trace as one web page that needs no network. chart.js draws what this module embeds."""

from __future__ import annotations

import base64
import hashlib
import importlib.util
import json
import os
import re
from html import escape
from pathlib import Path
from typing import Any

from lowtide._base.files import replacing
from lowtide._core import Trace, TraceDevice, TraceError, analyse, format_bytes
from lowtide.accelerators.table import HOST
from lowtide.report.sites import site_table

_HERE = Path(__file__).parent
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data: blob:"
# For all devices together.
_MAX_ROWS = 40
_MAX_STAGE_NAME = 120


class Report:
    def __init__(self, trace: Trace, title: str) -> None:
        self._trace = trace
        self._title = title
        self._analysis = analyse(trace)
        self._devices = [*zip(trace.devices, self._analysis["devices"], strict=True)]

    def verdicts(self) -> list[tuple[str, str, str]]:
        """Each device's name, what filled it, and an explanation."""
        return [(each.name, found["cause"], found["explanation"]) for each, found in self._devices]

    def save(self, path: str | os.PathLike[str]) -> None:
        page = self.html().encode(errors="replace")
        with replacing(path) as file:
            file.write(page)

    def html(self) -> str:
        scripts = _plotly(), (_HERE / "chart.js").read_text(encoding="utf-8")
        # Only these two scripts may run, and nothing may be fetched.
        allowed = " ".join(f"'sha256-{_digest(script)}'" for script in scripts)
        policy = f"{_POLICY}; script-src {allowed}"
        data = json.dumps(self._chart_data(), separators=(",", ":")).replace("<", "\\u003c")
        sections = [self._section(*each) for each in self._devices]
        return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(self._title)} · lowtide</title>
<style>{(_HERE / "page.css").read_text(encoding="utf-8")}</style>
<header><h1>{escape(self._title)}</h1><p>{escape(self._about())}</p></header>
{"".join(sections) or "<p>The trace has no devices.</p>"}
<script type="application/json" id="data">{data}</script>
{"".join(f"<script>{script}</script>" for script in scripts)}
</html>
"""

    def _about(self) -> str:
        source = self._trace.source
        facts = [f"From a {'lowtide trace' if source == 'lowtide' else source}."]
        if not self._trace.complete:
            facts.append("It was cut off: this page covers it up to the cut.")
        shown, count = len(self._analysis["stages"]), self._analysis["stage_count"]
        if shown < count:
            facts.append(f"The chart shows the longest {shown:,} of its {count:,} stages.")
        return " ".join(facts)

    def _section(self, device: TraceDevice, found: dict[str, Any]) -> str:
        figures = {"Peak live": _size(device.peak_live)}
        if device.peak_reserved is not None:
            figures["Peak reserved"] = _size(device.peak_reserved)
        if device.name == HOST and (outside := self._trace.outside_pool):
            figures["Mapped files, outside the pool"] = _size(outside.mapped_files)
            figures["Other memory outside it"] = _size(outside.other)
        for key in ("limit", "capacity"):
            if found["peak"][key]:
                figures[key.capitalize()] = _size(found["peak"][key])
        figures["Allocations"] = f"{device.allocations:,}"
        for label, key in (("Under pressure", "pressure_events"), ("Refused", "failures")):
            if found[key]:
                figures[label] = f"{found[key]:,}"
        hint = "Drag across the chart to zoom in, and double-click to zoom out."
        if not device.allocations:
            hint = "The trace has no history, so this is its one state."
        rows = max(3, _MAX_ROWS // len(self._devices))
        return f"""<section>
<h2>{escape(device.name)}</h2>
<p class="verdict"><strong>{found["cause"].capitalize()}.</strong>
{_prose(found["explanation"])}</p>
<dl>{"".join(f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in figures.items())}</dl>
<div class="chart"></div>
<p class="hint">{hint}</p>
<h3>Live at the peak</h3>
{site_table(self._trace, found["at_peak"], rows)}
</section>"""

    def _chart_data(self) -> dict[str, Any]:
        stages = [(name[:_MAX_STAGE_NAME], *rest) for name, *rest in self._analysis["stages"]]
        devices = [
            {
                "columns": _columns(found["samples"]),
                "peak": found["peak"],
                "marks": found["marks"],
                "cause": found["cause"],
            }
            for _, found in self._devices
        ]
        end = self._analysis["end"]
        return {"timed": self._trace.timed, "end": end, "stages": stages, "devices": devices}


def _prose(text: str) -> str:
    return re.sub("`(.*?)`", r"<code>\1</code>", escape(text))


def _size(size: int) -> str:
    return f'<span title="{size:,} bytes">{format_bytes(size)}</span>'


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
