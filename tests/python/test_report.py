"""`lowtide report`: its files and forms, and its page in a real browser."""

import json
import os
import random
import shutil
import subprocess

import pytest
from playwright.sync_api import sync_playwright

from lowtide import traces
from lowtide._core import analyse
from lowtide.report import Report
from support import LOWTIDE, MiB
from trace_support import build, command, fragmented_snapshot, saved

HOSTILE = """</script><img src=x onerror="document.title='run'"><b>%{x} &amp;"""


def test_a_long_trace_is_thinned_and_keeps_its_exact_peak():
    chance = random.Random(0)

    def step(builder, number):
        stage = builder.begin_stage("step")
        builder.allocate(0, 1, 123_456_789 if number == 31_337 else chance.randrange(1, 50 * MiB))
        builder.free(0, 1)
        builder.end_stage(stage)

    analysis = analyse(build(100_000, step))
    (device,) = analysis["devices"]
    assert len(device["samples"]) <= 16_000
    assert device["peak"] in device["samples"]
    assert (device["peak"]["live"], device["peak"]["moment"]) == (123_456_789, 2 * 31_337 + 1)
    assert device["at_peak"] == [(0, 123_456_789, 1)]
    assert (len(analysis["stages"]), analysis["stage_count"]) == (500, 100_000)


@pytest.mark.parametrize("verb", ["report", "export"])
def test_an_output_never_replaces_the_trace(tmp_path, verb):
    path = saved(tmp_path, fragmented_snapshot())
    assert "is the trace itself" in command(verb, path, "-o", path).stderr
    assert "cannot write" in command(verb, path, "-o", tmp_path / "absent" / "out").stderr
    assert traces.load(path).source == "PyTorch snapshot"


def test_the_page_draws_zooms_and_shows_names_as_text_with_no_network(tmp_path):
    output = tmp_path / "report.html"
    result = command(
        "report", saved(tmp_path, fragmented_snapshot(HOSTILE), "<i>.pickle"), "-o", output
    )
    assert result.stdout.startswith("cuda:0: fragmentation. When a request for 40.00 MiB")
    assert output.stat().st_size < 10_000_000
    problems, requests = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda line: line.type == "error" and problems.append(line.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(output.as_uri())

        assert page.title() == "<i>.pickle · lowtide"
        legend = page.locator(".legendtext").all_text_contents()
        assert {"live", "stranded", "capacity", "refused", "peak live"} <= set(legend)
        assert page.locator(".bartext").text_content() == HOSTILE
        assert page.locator("table").inner_text().count("Call site") == 1
        assert page.locator("img, b, i").count() == 0

        def span():
            left, right = page.evaluate("document.querySelector('.chart').layout.xaxis.range")
            return right - left

        whole, box = span(), page.locator(".chart").bounding_box()
        page.mouse.move(box["x"] + 0.4 * box["width"], box["y"] + 0.6 * box["height"])
        page.mouse.down()
        page.mouse.move(box["x"] + 0.6 * box["width"], box["y"] + 0.6 * box["height"], steps=4)
        page.mouse.up()
        assert 0 < span() < whole / 3
        browser.close()
    assert (problems, requests) == ([], [output.as_uri()])


def recorded(path, *sizes, age=0):
    """A lowtide trace of one device, in which a block of each size under 128 bytes is allocated."""
    blocks = b"".join(bytes([9, 2, size]) for size in sizes)
    path.write_bytes(b"\x89LOWTIDE\x02\0\0\0\x01\x07lowtide\x02\x03cpu\0" + blocks + b"\x12")
    os.utime(path, (1e9 - age, 1e9 - age))
    return path


@pytest.fixture
def job(tmp_path):
    for infix, size in {"rank10": 30, "rank2": 20, "rank2.77": 5, "old": 99, "rank": 99}.items():
        recorded(tmp_path / f"job.{infix}.trace", size)
    return tmp_path / "job.trace"


def test_a_jobs_name_gives_one_report_by_rank_in_each_form(job):
    def found(*files):
        data = json.loads(command("report", *files, "--json").stdout)
        rows = [(p["rank"], p["pid"], p["devices"][0]["peak_live"]) for p in data["processes"]]
        return rows, data["notes"]

    ranks = [(2, None, 20), (2, 77, 5), (10, None, 30)]
    assert found(job) == (ranks, [])
    assert found(job, *job.parent.glob("job.rank[0-9]*")) == (ranks, [])
    text = command("report", job, "--text").stdout
    assert text.index("== rank 2 ==") < text.index("== rank 2, process 77 ==")
    assert [name for name, *_ in Report.load(job).verdicts()][-1] == "rank 10, cpu"
    assert "Choose the file of one" in command("replay", job).stderr
    assert "trace itself" in command("report", job, "-o", job.with_name("job.rank2.trace")).stderr

    recorded(job)
    recorded(job.with_name("job.41.trace"), 1, age=60)
    job.with_name("job.42.trace").touch()
    rows, (damaged, stale, launcher) = found(job)
    assert rows == ranks
    assert "job.42.trace: it is empty" in damaged
    assert stale == "Left out job.41.trace: older than this run."
    assert launcher == "Left out job.trace: no blocks."
    assert "No such file" in command("report", job, job.with_name("absent")).stderr


def test_every_form_says_what_was_assumed_and_keeps_names_as_text(tmp_path):
    path = saved(tmp_path, fragmented_snapshot("\x1b[2J"), "\x1b[2J.pickle")
    other = saved(tmp_path, fragmented_snapshot(), "snapshot_rank1.pickle")
    page = tmp_path / "report.html"
    outputs = [
        command(*words).stdout
        for files in ([path], [path, other])
        for words in (["report", *files, form] for form in ("--text", "--json", f"-o{page}"))
    ]
    outputs += [command("replay", path).stdout, command("replay", path, "--json").stdout]
    outputs += [command("export", path, "-o", tmp_path / "out").stderr, repr(Report.load(path))]
    for output in outputs:
        assert "live from its start: 2 blocks, 25.00 MiB" in output
        assert "\x1b" not in output
    assert page.read_text().count("live from its start") == 2


@pytest.mark.parametrize("words", ["--help", "info", "report t --text", "export t -o /dev/stdout"])
def test_a_reader_that_has_gone_is_met_with_silence(tmp_path, words):
    recorded(tmp_path / "t", 1)
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        result = subprocess.run(
            [LOWTIDE, *words.split()], stdout=pipe, stderr=subprocess.PIPE, cwd=tmp_path
        )
    assert result.stderr == b""


def test_reports_in_a_notebook_keep_apart_from_it_and_from_each_other(tmp_path, job):
    reports = Report(traces.load(saved(tmp_path, fragmented_snapshot())), HOSTILE), Report.load(job)
    host = "<style>p { display: none }</style><h1>notebook</h1>"
    host = "<meta charset=utf-8>" + host + "".join(each._repr_html_() for each in reports)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True, viewport={"width": 1000, "height": 2400})
        page.goto(saved(tmp_path, host, "notebook.html").as_uri())
        single, ranks = page.main_frame.child_frames
        assert single.locator("h1").inner_text() == HOSTILE
        assert single.locator(".verdict").is_visible()
        assert "refused" in single.locator(".legendtext").all_text_contents()
        assert ranks.locator(".chart .plot-container").count() == 1
        ranks.locator("summary").first.click()
        ranks.locator(".chart .plot-container").nth(1).wait_for()
        assert page.evaluate("typeof Plotly") == "undefined"
        assert page.locator("h1").evaluate("h => getComputedStyle(h).fontSize") == "32px"
        browser.close()
