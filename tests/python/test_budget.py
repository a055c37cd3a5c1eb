"""Real jobs of several processes, under one budget."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from support import LOWTIDE, PROGRAMS, TIMEOUT, MiB, output_of, python, run

GROW = """
def grow():
    import numpy

    global pile
    pile = globals().get("pile", [])
    try:
        while True:
            pile.append(numpy.ones(4 << 20, "u1"))
    except MemoryError:
        return 4 * len(pile)
"""


def rows_of(summary):
    return {int(row[0]): row for row in re.findall(r"^lowtide: +(\d+) +(.*)", summary, re.M)}


def assert_fills(used, budget):
    assert 0.95 * budget * MiB <= used <= 1.01 * budget * MiB


def test_torchrun_with_loader_workers(tmp_path):
    options = ["--nproc-per-node=2", "--master-port=0", "--master-addr=127.0.0.1"]
    torchrun = [LOWTIDE.with_name("torchrun"), *options, "--local-addr=127.0.0.1"]
    command = ["--budget", "1600MiB", "--", *torchrun, PROGRAMS / "loading_rank.py", tmp_path]
    result = run(LOWTIDE, "run", *command, variables={"GLOO_SOCKET_IFNAME": "lo"})
    output_of(result)
    for rank in (0, 1):
        found = json.loads((tmp_path / f"{rank}.json").read_text())
        assert_fills(found["used"], 1600)
        assert "the job's budget of 1.56 GiB" in found["message"]
        assert re.search(r"process \d+ \(rank 1, .*loading_rank.py\) holds", found["message"])
        assert [each["account"]["budget"] for each in found["ranks"]] == [1600 * MiB] * 2
    assert re.search(r"job: peak 1\.\d\d GiB .* of a budget of 1.56 GiB", result.stderr)
    assert len([row for row in rows_of(result.stderr).values() if "loading_rank" in row[1]]) >= 6


SERVERS = {
    "gunicorn": "gunicorn --workers 2 --threads 2 --preload --bind fd://{} served_model:wsgi",
    "uvicorn": "uvicorn --workers 2 --fd {} served_model:asgi",
}


@pytest.mark.parametrize(("server", "budget"), [("gunicorn", 950), ("uvicorn", 1600)])
def test_a_server_answers_requests_that_fit_only_one_at_a_time(server, budget, tmp_path):
    log = tmp_path / "log"
    with socket.create_server(("127.0.0.1", 0)) as listener, log.open("w") as errors:
        words = SERVERS[server].format(listener.fileno()).split()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/predict"
        launcher = subprocess.Popen(
            [LOWTIDE, "run", "--budget", f"{budget}MiB", "--", sys.executable, "-m", *words],
            env=os.environ | {"REQUEST_ROOM": "330MiB", "HOME": str(tmp_path)},
            pass_fds=[listener.fileno()],
            cwd=PROGRAMS,
            stdout=errors,
            stderr=errors,
        )

    def request(_):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(url, timeout=TIMEOUT) as response:
            return tuple(map(int, response.read().strip(b'"').split()))

    try:
        with ThreadPoolExecutor(4) as clients:
            answers = list(clients.map(request, range(8)))
        assert len({answer for _, answer in answers}) == 1
        workers = {pid for pid, _ in answers}
        assert workers <= {each.pid for each in psutil.Process(launcher.pid).children(True)}
        os.kill(min(workers), signal.SIGKILL)
    finally:
        launcher.terminate()
        launcher.wait(TIMEOUT)
    rows = rows_of(log.read_text())
    assert all(re.search(r"cpu [369]\d\d\.\d\d MiB /", rows[pid][1]) for pid in workers), rows
    assert "past its budget" not in log.read_text()


@pytest.mark.parametrize("way", ["flag", "install"])
def test_joblib_workers_share_the_budget(way, tmp_path):
    script = tmp_path / "job.py"
    install = "lowtide.install(budget='400MiB', numpy=True)" if way == "install" else "pass"
    script.write_text(f"""
import joblib, lowtide
{GROW}
if __name__ == "__main__":
    {install}
    with joblib.Parallel(3) as workers:
        def prepare():
            import numpy, time
            time.sleep(1)
        workers(joblib.delayed(prepare)() for _ in range(3))
        def keep():
            import builtins
            grow()
            builtins.kept = [*getattr(builtins, "kept", []), *pile]
        workers(joblib.delayed(keep)() for _ in range(3))
        print(lowtide.account().job.budgeted)
""")
    flag = [LOWTIDE, "run", "--numpy", "--budget", "400MiB"]
    result = run(*(flag if way == "flag" else [sys.executable]), script)
    assert_fills(int(output_of(result)), 400)


def test_forks_that_are_refused_do_not_copy_pythons_heap_past_the_budget(tmp_path):
    (tmp_path / "job.py").write_text("""
import multiprocessing, lowtide, torch
torch.set_num_threads(1)
done = multiprocessing.get_context("fork").Barrier(4)
def grow():
    pile = []
    try:
        while True:
            pile.append(torch.ones(1 << 20))
    except torch.OutOfMemoryError:
        done.wait()
        done.wait()
for _ in range(3):
    multiprocessing.get_context("fork").Process(target=grow).start()
done.wait()
print(lowtide.account().job.budgeted)
done.wait()
""")
    result = run(LOWTIDE, "run", "--budget", "900MiB", tmp_path / "job.py")
    assert_fills(int(output_of(result)), 900)


def test_the_variable_alone_gives_a_commands_processes_one_budget(tmp_path):
    (tmp_path / "job.py").write_text(f"""
import sys, time, lowtide, pathlib
{GROW}
def meet(stage):
    pathlib.Path(stage + sys.argv[1]).touch()
    while len(list(pathlib.Path().glob(stage + "?"))) < 2:
        time.sleep(0.01)
lowtide.install(numpy=True)
import numpy
meet("started")
grow()
meet("grown")
print(lowtide.account().job.budgeted, flush=True)
meet("measured")
""")
    command = ["sh", "-c", '"$0" job.py 1 & "$0" job.py 2; wait', sys.executable]
    result = run(*command, variables={"LOWTIDE_BUDGET": "300MiB"}, cwd=tmp_path)
    for used in output_of(result).split():
        assert_fills(int(used), 300)


def test_an_inner_job_is_bound_by_the_outer_budget_too(tmp_path):
    (tmp_path / "job.py").write_text(f"{GROW}\nprint(grow())")
    for outer, inner in (("200MiB", "1GiB"), ("1GiB", "200MiB")):
        command = [LOWTIDE, "run", "-q", "--budget", outer, "--", LOWTIDE, "run", "--numpy"]
        result = run(*command, "--budget", inner, tmp_path / "job.py")
        assert 150 <= int(output_of(result)) <= 200


def test_memory_that_cannot_be_refused_gets_one_warning(tmp_path):
    script = tmp_path / "job.py"
    script.write_text("import time\nkept = b'x' * (200 << 20)\ntime.sleep(1)\n")
    result = run(LOWTIDE, "run", "--budget", "100MiB", script)
    output_of(result)
    assert result.stderr.count("past its budget of 100.00 MiB") == 1


@pytest.mark.parametrize(
    ("budget", "fix"),
    [("8", "add a unit"), ("lots", "such as 8GiB"), ("1MiB", "raise it"), ("gpu=8GiB", "cuda")],
)
def test_a_wrong_budget_is_refused_before_the_job_starts(budget, fix):
    result = run(LOWTIDE, "run", "--budget", budget, "--", "echo", "started")
    assert (result.returncode, result.stdout) == (2, "")
    assert f"--budget cannot be '{budget}'" in result.stderr
    assert fix in result.stderr
    result = python(f"import lowtide; lowtide.install(budget={budget!r})")
    assert f"ValueError: budget cannot be '{budget}'" in result.stderr


def test_a_job_leaves_no_board_behind():
    code = "import os; print(os.environ['_LOWTIDE_JOB'].partition('=')[0])"
    name = output_of(run(LOWTIDE, "run", "--", sys.executable, "-c", code)).strip()
    assert not list(Path("/dev/shm").glob(f"lowtide-*{name}-*"))
