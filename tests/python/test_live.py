"""`lowtide top`, `metrics` and `leaks`, on running processes."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys
import termios
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from lowtide._live.screen import draw
from lowtide._live.trends import Trends
from support import LOWTIDE, PROGRAMS, TIMEOUT, GiB, MiB, output_of, python, run

WATCHED = PROGRAMS / "watched.py"
PROMETHEUS = Path(__file__).parents[2] / "build/prometheus/usr/bin/prometheus"
ODD = '[bold]"é\\\x1b[2J\n{x}'
LABEL = r'train/[bold]"é\\x1b[2J\n{x}'


@contextmanager
def started(*command, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | options
    with subprocess.Popen([*map(str, command)], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def watched(*launcher):
    with started(*launcher, WATCHED, ODD, env=os.environ | {"RANK": "3"}) as process:
        assert process.stdout.readline() == "ready\n", process.stderr.read()
        yield process


@pytest.fixture(scope="module")
def job():
    with watched(LOWTIDE, "run", "--budget", "2GiB", "--limit", "1GiB") as process:
        yield process


def tell(process, leak):
    print(leak, file=process.stdin, flush=True)


def top(pid):
    processes = json.loads(output_of(run(LOWTIDE, "top", "--json")))["processes"]
    return next(each for each in processes if each["pid"] == pid)


def leaks(pid, *options):
    return output_of(run(LOWTIDE, "leaks", pid, "--seconds", 1.5, *options))


def until(find):
    deadline = time.monotonic() + TIMEOUT
    while time.monotonic() < deadline:
        with suppress(OSError):
            if found := find():
                return found
        time.sleep(0.05)
    pytest.fail("it never came")


def test_top_gives_the_account_the_bounds_the_stage_and_the_observed_card(job):
    seen = top(job.pid)
    host, card = seen["devices"]
    assert (seen["rank"], seen["stage"], seen["stopped"]) == (3, f"train/{ODD}", False)
    assert "watched.py" in seen["command"]
    assert 16 * MiB <= host["allocated"] <= host["reserved"] < 64 * MiB
    assert 16 * MiB <= seen["account"]["tensors"] < seen["account"]["total"] < 2 * seen["rss"]
    assert (host["name"], host["limit"], host["budget"]) == ("cpu", GiB, 2 * GiB)
    assert (card["name"], card["managed"], card["allocated"]) == ("cuda:1", False, 300 * MiB)

    text = output_of(run(LOWTIDE, "top", "--once"))
    assert "of a budget of 2.00 GiB" in text
    assert re.search(r"cuda:1\* +300M", text)
    assert '[bold]"é' in text
    assert "\x1b" not in text


def test_top_in_a_terminal_draws_a_trend_and_restores_the_terminal(job):
    screen, terminal = pty.openpty()
    before = termios.tcgetattr(terminal)
    variables = os.environ | {"TERM": "xterm", "COLUMNS": "150", "LINES": "200"}
    with started(LOWTIDE, "top", stdin=terminal, stdout=terminal, env=variables) as process:
        until(lambda: "▁".encode() in os.read(screen, 1 << 16))
        os.write(screen, b"q")
        until(lambda: b"\x1b[?1049l" in os.read(screen, 1 << 16))
        assert process.wait(TIMEOUT) == 0
    assert termios.tcgetattr(terminal) == before


def test_a_narrow_terminal_keeps_the_main_columns(job):
    figures = json.loads(output_of(run(LOWTIDE, "top", "--json")))
    header, *rows = draw(figures, Trends(), 80).plain.splitlines()
    assert max(map(len, [header, *rows])) <= 80
    assert {"PID", "DEVICE", "ALLOCATED", "LIMIT", "STAGE", "COMMAND"} <= {*header.split()}


def test_a_process_in_no_job_is_seen_while_it_hangs_and_while_it_is_stopped():
    with watched(sys.executable) as process:
        assert len(top(process.pid)["devices"]) == 2
        tell(process, "hang")
        until(lambda: "pause" in Path(f"/proc/{process.pid}/wchan").read_text())
        assert top(process.pid)["devices"][0]["allocated"] == 24 * MiB
        process.send_signal(signal.SIGSTOP)
        seen = top(process.pid)
        assert seen["stopped"]
        assert seen["devices"][0]["allocated"] == 24 * MiB
        assert "is stopped" in run(LOWTIDE, "leaks", process.pid).stderr


def test_a_job_is_seen_and_searched_before_it_has_a_pool_and_leaves_no_board():
    with started(LOWTIDE, "run", "-q", "-m", "code", "-q") as process:
        tell(process, "print('ready', flush=True)")
        process.stdout.readline()
        assert top(process.pid)["devices"] == []
        with started(LOWTIDE, "leaks", process.pid, "--seconds", 1.5, "--json") as search:
            until(lambda: "sleep" in Path(f"/proc/{search.pid}/wchan").read_text())
            tell(process, "import lowtide, numpy, select; lowtide.install(numpy=True); kept = []")
            tell(
                process, "while not select.select([0], [], [], 0.02)[0]: kept += [numpy.ones(9999)]"
            )
            tell(process, "")
            assert json.load(search.stdout)["verdict"] == "tensors"
        process.communicate()
    assert not [*Path("/dev/shm").glob(f"lowtide-*_{process.pid}_*")]


def test_printed_metrics_keep_to_the_names_and_labels(job):
    families = text_string_to_metric_families(output_of(run(LOWTIDE, "metrics")))
    samples = [s for family in families for s in family.samples if s.labels["pid"] == str(job.pid)]
    assert all(re.fullmatch(r"lowtide_\w+_(bytes|total)", each.name) for each in samples)
    values = {(each.name, each.labels["device"]): each for each in samples}
    assert values["lowtide_allocated_bytes", "cuda:1"].value == 300 * MiB
    assert values["lowtide_budget_bytes", "cpu"].value == 2 * GiB
    assert values["lowtide_misses_total", "cpu"].labels["rank"] == "3"
    assert values["lowtide_stage_allocated_bytes", "cpu"].labels["stage"] == LABEL


def test_a_programs_own_collector_can_keep_to_its_job(job):
    code = """
import os, lowtide, prometheus_client
lowtide.install()
registry = prometheus_client.CollectorRegistry(auto_describe=True)
registry.register(lowtide.metrics.Collector(own_job=True))
pids = {sample.labels["pid"] for family in registry.collect() for sample in family.samples}
assert pids == {str(os.getpid())}, pids
"""
    output_of(python(code))


def test_a_real_prometheus_scrapes_the_server(job, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        own = f"127.0.0.1:{free.getsockname()[1]}"
    with started(LOWTIDE, "metrics", "--port", 0) as server:
        address, port = re.findall(r"//(127\.0\.0\.1:(\d+))/", server.stderr.readline())[0]
        busy = run(LOWTIDE, "metrics", "--port", port)
        assert busy.returncode == 1
        assert f"port {port} of '127.0.0.1': Address already in use" in busy.stderr

        scrape = {"job_name": "ml", "scrape_interval": "1s"}
        scrape["static_configs"] = [{"targets": [address]}]
        (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
        options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"]
        query = f"http://{own}/api/v1/query?query=lowtide_stage_allocated_bytes"
        query += f'{{pid="{job.pid}",device="cuda:1"}}'
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with started(PROMETHEUS, f"--web.listen-address={own}", *options, cwd=tmp_path):
            (series,) = until(lambda: json.load(opener.open(query))["data"]["result"])
    assert series["metric"]["stage"] == LABEL
    assert int(series["value"][1]) == 300 * MiB


def test_leaks_names_the_line_the_part_or_nothing():
    line = 1 + next(n for n, text in enumerate(WATCHED.open()) if "# the leak" in text)
    with watched(sys.executable) as process:
        found = json.loads(leaks(process.pid, "--json"))
        assert (found["verdict"], found["sites"]) == ("none", [])

        tell(process, "arrays")
        (site,) = json.loads(leaks(process.pid, "--json"))["sites"]
        assert (site["file"], site["line"]) == (str(WATCHED), line)
        assert site["grown"] == pytest.approx(site["blocks"] * MiB, abs=MiB)

        tell(process, "bytes")
        text = leaks(process.pid)
        assert text.startswith("Memory outside the tensors keeps growing")
        assert f"memray attach {process.pid}" in text

        tell(process, "buffer")
        assert "being written for the first time" in leaks(process.pid)

        tell(process, "card")
        assert "lowtide only observes cuda:1" in leaks(process.pid)
        process.kill()
        assert process.stderr.read() == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["leaks", 2**22 + 1], "there is no process 4194305"),
        (["leaks", 2**40], "is not a process id"),
        (["leaks", os.getpid(), "--seconds", "nan"], "from 0.5 seconds to a day"),
        (["leaks", os.getpid()], "is not managed by lowtide"),
        (["metrics", "--port", 70000], "from 0 to 65535"),
    ],
    ids=["unknown", "huge", "nan", "unmanaged", "port"],
)
def test_bad_input_gets_a_message(arguments, message):
    result = run(LOWTIDE, *arguments)
    assert result.returncode in (1, 2)
    assert message in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.forked
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_sees_nothing_and_can_ask_nothing(job):
    from lowtide import _core

    os.seteuid(54321)
    assert _core.Viewer().look() == []
    with pytest.raises(ValueError, match="belongs to user 0"):
        _core.LeakSearch(job.pid, 1)
