"""One notebook, run by a real kernel and shown by a real browser."""

import json
import shutil

import nbformat
import pytest
from nbclient import NotebookClient
from nbconvert import HTMLExporter
from playwright.sync_api import sync_playwright

from lowtide._notebook.timeline import Series
from support import TIMEOUT

HOSTILE = """<img src=x onerror="document.title='run'"> {1/0} $HOME$ &amp;"""
CELLS = {
    "load": "%load_ext lowtide",
    "observed": "%%lowtide\nimport time\ndata = b'x' * (32 << 20)\ntime.sleep(0.05)\ndel data",
    "install": """%%lowtide
import asyncio, sys, torch, lowtide
lowtide.install(limit="256MiB")
def block(mebibytes):
    return torch.empty(mebibytes << 20, dtype=torch.uint8)
def overflow():
    held = block(240)
    return [block(240) for _ in range(1) if held is not None]
""",
    "expression": f"""%%lowtide {HOSTILE}
kept = block(16)
time.sleep(0.05)
block(200)
time.sleep(0.05)
kept.numel() >> 20""",
    "await": "%%lowtide\nawait asyncio.sleep(0.01)\nsize = kept.numel() >> 20\ndel kept\nsize",
    "raises": "%%lowtide\noverflow()",
    "debug": "block(8)\nsys.last_traceback.tb_next.tb_next.tb_frame.f_locals['held'].numel() >> 20",
    "typo": "def (",
    "needs": "block(200).numel() >> 20",
    "above": "%%lowtide\n%%time\nblock(24).numel() >> 20",
    "below": "%%time\n%%lowtide\nblock(28).numel() >> 20",
    "nests": "%%lowtide\nget_ipython().run_cell('inner = 1')\nblock(32);",
    "stage": f"with lowtide.stage({HOSTILE!r}) as stage:\n    block(12)\nstage",
    "stages": "lowtide.stages()",
    "account": "lowtide.account()",
    "others": "display(lowtide.memory_summary(), lowtide.devices(), lowtide.gather())",
}


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    cells = [nbformat.v4.new_code_cell(source, id=name) for name, source in CELLS.items()]
    notebook = nbformat.v4.new_notebook(cells=cells)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(tmp_path_factory.mktemp("ipython")))
        NotebookClient(notebook, timeout=TIMEOUT, allow_errors=True).execute()
    return notebook


def outputs(notebook, name, kind):
    (cell,) = [cell for cell in notebook.cells if cell.id == name]
    return [output for output in cell.outputs if output.output_type == kind]


def value(notebook, name):
    (result,) = outputs(notebook, name, "execute_result")
    return result.data["text/plain"]


def report(notebook, name):
    (shown,) = outputs(notebook, name, "display_data")
    return shown.data


def test_a_measured_cell_runs_as_any_other(notebook):
    assert [name for name in CELLS if outputs(notebook, name, "error")] == ["raises", "typo"]
    values = [value(notebook, name) for name in ("expression", "await", "above", "below")]
    assert values == ["16", "16", "24", "28"]
    assert not outputs(notebook, "nests", "execute_result")


def test_it_shows_its_own_peak_in_a_few_kilobytes(notebook):
    peaks = {"expression": 216, "await": 16, "raises": 240, "above": 24, "below": 28, "nests": 32}
    for name, peak in peaks.items():
        shown = report(notebook, name)
        assert f"cpu peak {peak}.00 MiB" in shown["text/plain"]
        assert f">{peak}.00 MiB</text>" in shown["text/html"]  # However brief it was.
    assert "cpu, RSS" in report(notebook, "observed")["text/html"]
    assert len(json.dumps(report(notebook, "install"))) < 8_000


def test_a_long_timeline_stays_short_and_keeps_its_peak():
    series = Series("cpu")
    for sample in range(20_000):
        series.add(sample / 100, 9 if sample == 12_345 else 1)
    assert 100 < len(series.steps) <= 240
    assert [round(time) for time, size in series.steps if size == 9] == [124]


def test_a_traceback_keeps_its_variables_until_a_cell_needs_the_memory(notebook):
    (error,) = outputs(notebook, "raises", "error")
    assert "limit of 256.00 MiB, set by lowtide.install()" in error.evalue
    assert (value(notebook, "debug"), value(notebook, "needs")) == ("240", "200")
    assert "the last traceback held 240.00 MiB" in outputs(notebook, "needs", "stream")[0].text


def test_a_browser_shows_tables_and_charts_and_names_as_text(notebook, tmp_path):
    assert " at 0x" not in json.dumps(outputs(notebook, "others", "display_data"))
    html, _ = HTMLExporter(exclude_input=True).from_notebook_node(notebook)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True)
        page.set_content(html)
        for name in ("expression", "stage", "stages"):
            assert HOSTILE in page.locator(f'[id="cell-id={name}"] td').all_text_contents()
        assert page.locator("img").count() == 0
        assert "this process" in page.locator('[id="cell-id=account"] th').all_text_contents()
        for name in ("observed", "expression"):
            curve = page.locator(f'[id="cell-id={name}"] svg path').first.bounding_box()
            assert curve["width"] > 100
            assert curve["height"] > 80
        page.screenshot(path=tmp_path / "notebook.png", full_page=True)
