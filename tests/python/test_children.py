"""lowtide carries over to a job's other processes, and the summary says what each did."""

import json
import os
import re
import shutil
import sys
import venv
from pathlib import Path

import pytest

from lowtide.report import Report
from support import LOWTIDE, PROGRAMS, MiB, output_of, run


def summary_of(result):
    assert result.returncode == 0, result.stderr
    return [line for line in result.stderr.splitlines() if line.startswith("lowtide: ")]


def test_the_script_imports_pytorch_when_it_chooses(tmp_path):
    script = tmp_path / "job.py"
    script.write_text("""
import os
os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
import torch
print(torch.get_num_threads())
for _ in range(3):
    torch.empty(2**20)
os.fork() and os.wait() or os._exit(0)
""")
    result = run(LOWTIDE, "run", script)
    assert output_of(result) == "1\n"
    main, job, _heading, *rows = summary_of(result)
    assert main == (
        "lowtide: main process: cpu peak 4.00 MiB allocated, 4.00 MiB reserved; "
        "2 of 3 allocations from the cache"
    )
    assert job.startswith("lowtide: job: peak ")
    assert "cpu 4.00 MiB / 4.00 MiB" in rows[0]
    assert "cpu 0 B / 0 B" in rows[-1]


def test_spawned_dataloader_workers_are_managed(tmp_path):
    result = run(LOWTIDE, "run", PROGRAMS / "spawning.py", variables={"TMPDIR": tmp_path})
    assert output_of(result) == "1000 True\n5000 True\n"
    main, _job, _heading, *rows = summary_of(result)
    assert main.startswith("lowtide: main process: cpu peak 8.0")
    assert any(" cpu " in row and "from multiprocessing.spawn" in row for row in rows)


def test_torchrun_under_a_shell_and_gathering_its_ranks(tmp_path):
    torchrun = LOWTIDE.with_name("torchrun")
    options = ["--nproc-per-node=2", "--master-port=0", "--master-addr=127.0.0.1"]
    options += ["--local-addr=127.0.0.1"]
    command = ["sh", "-c", '"$@"; true', "sh", torchrun, *options, PROGRAMS / "rank.py"]
    variables = {"GLOO_SOCKET_IFNAME": "lo"}
    trace = tmp_path / "job.trace"
    shutil.copy(
        Path(__file__).with_name("traces") / "version-1.trace", tmp_path / "job.rank7.trace"
    )
    flags = ["--numpy", "--trace", trace]
    result = run(LOWTIDE, "run", *flags, "--", *command, tmp_path, variables=variables)
    assert {"job.rank0.trace", "job.rank1.trace"} <= {path.name for path in tmp_path.iterdir()}
    assert not trace.exists()
    assert summary_of(result)[-1].endswith(f"lowtide report {trace}")
    traced = [each for each in Report.load(trace).to_dict()["processes"] if not each["pid"]]
    assert [(p["rank"], p["devices"][0]["peak_live"] // MiB) for p in traced] == [(0, 16), (1, 32)]
    for rank, size in enumerate((16, 32)):
        row = rf"lowtide: +\d+ +{rank} .* cpu {size}\.00 MiB / "
        assert any(re.match(row, line) for line in summary_of(result))

    results = [json.loads(path.read_text()) for path in tmp_path.glob("*.json")]
    assert len(results) == 4
    for gathered in results:
        assert gathered["fullest"] == {"rank": 1, "device": "cpu"}
        assert [rank["rank"] for rank in gathered["ranks"]] == [0, 1]
        for rank, size in zip(gathered["ranks"], (16, 32), strict=True):
            (host,) = rank["devices"]
            assert host["managed"]
            assert host["peak"] // MiB == size
            assert f"work of {rank['rank']}" in json.dumps(rank["stages"])
    assert "fullest: rank 1 of 2, 32.00 MiB on cpu" in result.stdout
    assert "work of 1" in result.stdout


def test_a_child_that_imports_no_framework_loads_no_lowtide():
    code = "import sys; print('lowtide' in sys.modules)"
    assert output_of(run(LOWTIDE, "run", "--", sys.executable, "-c", code)) == "False\n"


def test_a_job_within_a_job_prints_its_own_summary():
    result = run(LOWTIDE, "run", "--", LOWTIDE, "run", "report.py", cwd=PROGRAMS)
    assert len(summary_of(result)) == 2
    assert result.stdout == run(sys.executable, "report.py", cwd=PROGRAMS).stdout


def test_a_child_that_cannot_build_the_adapter_warns_and_runs(tmp_path):
    variables = {"LOWTIDE_CACHE_DIR": tmp_path, "CXX": "g++-99"}
    code = "import torch; print(torch.ones(3).sum().item())"
    result = run(LOWTIDE, "run", "--", sys.executable, "-c", code, variables=variables)
    assert output_of(result) == "3.0\n"
    warning, summary = summary_of(result)
    assert "runs unmanaged: lowtide needs a C++ compiler" in warning
    assert "nothing to report" in summary


def other_pythons():
    """This Python, and whichever others pyenv has."""
    versions = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"), "versions")
    return [
        pytest.param(None, id="another environment"),
        *(pytest.param(path, id=path.parts[-3]) for path in sorted(versions.glob("*/bin/python"))),
    ]


@pytest.mark.parametrize("interpreter", other_pythons())
def test_a_python_without_lowtide_runs_unmanaged(interpreter, tmp_path):
    if interpreter is None:
        venv.create(tmp_path / "environment", symlinks=True)
        interpreter = tmp_path / "environment/bin/python"
    # These Pythons have no PyTorch, and its name is all that the bootstrap looks at.
    (tmp_path / "torch.py").touch()
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.customized = True")
    code = "import sys, torch; print(sys.customized); print(sys.version_info >= (3, 6))"
    variables = {"PYTHONPATH": tmp_path}
    result = run(LOWTIDE, "run", "-q", "--", interpreter, "-c", code, variables=variables)
    customized, can_warn = output_of(result).split()
    assert customized == "True"
    warnings = result.stderr.splitlines()
    assert len(warnings) == (can_warn == "True")
    assert all("runs unmanaged: it cannot import lowtide" in line for line in warnings)
