"""`lowtide.record` and `lowtide run --trace`."""

import os
import resource
import shlex
import signal
import sys
import threading

import pytest
import torch

import lowtide
from lowtide import traces
from support import LOWTIDE, MiB, in_fork, output_of, run
from trace_support import blocks_of, command


def tensor(size):
    return torch.empty(size, dtype=torch.uint8)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my job.trace"


@pytest.mark.forked
def test_a_trace_has_the_blocks_stages_and_failures_of_a_job(path):
    lowtide.install(limit="32MiB")
    earlier = tensor(1000)
    outer = lowtide.stage("begun earlier").open()
    with lowtide.record(path):
        outer.close()
        with lowtide.stage("étape"):
            tensor(5 * MiB)
        del earlier
        with pytest.raises(torch.OutOfMemoryError):
            tensor(64 * MiB)
    tensor(7)
    trace = traces.load(path)
    assert trace.complete
    assert blocks_of(trace) == [1000, 5 * MiB, -5 * MiB, -1000]
    assert [e.text for e in trace.events() if e.text] == ["étape", "étape"]
    assert trace.devices[0].peak_reserved == lowtide.max_memory_reserved()
    assert trace.devices[0].fatal_request == 64 * MiB


@pytest.mark.forked
def test_call_sites_are_those_of_the_thread_that_allocates(path):
    def größe_字():  # fmt: skip
        return torch.ones(MiB)

    lowtide.install()
    with lowtide.record(path, call_sites=True):
        thread = threading.Thread(target=größe_字)
        thread.start()
        thread.join()
        for _ in range(2):
            tensor(MiB)
    trace = traces.load(path)
    first, second, third = (
        e.site for e in trace.events() if e.kind == "allocate" and e.size >= MiB
    )
    assert trace.frames(first)[0] == (__file__, größe_字.__code__.co_firstlineno + 1, "größe_字")
    assert trace.frames(first)[1][2] == "run"
    assert second == third
    assert trace.frames(second)[0][2] == "tensor"


@pytest.mark.forked
def test_a_forked_child_has_a_file_of_its_own(path):
    lowtide.install()
    with lowtide.record(path):
        kept = tensor(100)
        child = in_fork(lambda: (tensor(200), os.getpid())[1])
        del kept
    assert blocks_of(traces.load(path)) == [100, -100]
    own = traces.load(path.with_name(f"my job.{child}.trace"))
    assert (blocks_of(own), own.complete) == ([100, 200, -200], True)


@pytest.mark.forked
@pytest.mark.parametrize("full", ["at once", "later"])
def test_a_full_disk_ends_the_recording_and_not_the_job(path, capfd, full):
    lowtide.install()
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
    with lowtide.record("/dev/full" if full == "at once" else path):
        for _ in range(20_000):
            tensor(MiB)
    warnings = capfd.readouterr().err
    assert warnings.count("ends here, and the job goes on") == 1
    if full == "at once":
        assert "No space left" in warnings
    else:
        trace = traces.load(path)
        assert not trace.complete
        assert 1000 < trace.devices[0].allocations < 20_000


@pytest.mark.forked
def test_a_forked_child_makes_no_file_beside_a_device(path):
    path.symlink_to(os.devnull)
    with lowtide.record(path):
        in_fork(lambda: None)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.forked
def test_only_a_trace_is_replaced_and_only_one_is_recorded(path):
    path.write_text("print('my script')")
    with pytest.raises(lowtide.TraceError, match="is not a lowtide trace"):
        lowtide.record(path)
    assert "is not a lowtide trace" in command("run", "--trace", path, "data.txt").stderr
    assert path.read_text() == "print('my script')"
    with pytest.raises(lowtide.TraceError, match="No such file"):
        lowtide.record(path.with_name("absent") / "trace")
    path.unlink()
    lowtide.record(path).stop()
    with lowtide.record(path), pytest.raises(RuntimeError, match="already"):
        lowtide.record(path)


def test_a_killed_job_keeps_every_event(path, tmp_path):
    script = tmp_path / "job.py"
    script.write_text(
        "import os, numpy\n"
        "kept = [numpy.empty(1 << 20, 'u1') for _ in range(77)]\n"
        "os.kill(os.getpid(), 9)\n"
    )
    result = run(LOWTIDE, "run", "--numpy", "--trace", path, "--call-sites", script)
    assert result.returncode == -signal.SIGKILL
    assert blocks_of(traces.load(path)).count(MiB) == 77
    result = command("report", path, "-o", tmp_path / "report.html")
    assert "up to the cut" in result.stderr
    assert "job.py:2" in (tmp_path / "report.html").read_text()


def test_each_process_has_a_trace_and_the_summary_names_the_fullest(path):
    child = "import numpy; numpy.empty(9 << 20, 'u1')"
    parent = f"import numpy, subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    result = run(LOWTIDE, "run", "--numpy", "--trace", path, "--", sys.executable, "-c", parent)
    output_of(result)
    *words, fullest = shlex.split(result.stderr.splitlines()[-1])
    assert words[-2:] == ["lowtide", "report"]
    assert sorted(map(str, path.parent.iterdir())) == sorted([str(path), fullest])
    assert traces.load(fullest).devices[0].peak_live >= 9 * MiB
    assert traces.load(path).complete
