"""That `make gpu-check` can fail, and loses no result. `make gpu-rehearsal` runs all its cases."""

import ctypes
import dataclasses
import json
import math
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
import torch

import gpu_check
import lowtide
import standin
from check import cases, training
from check.cases import Case
from check.judge import MiB, Verdict, judge
from check.report import Report
from check.runs import Run, forks_can_use_cuda, run_case
from lowtide.adapters import pytorch_cuda
from support import output_of, run


def verdict_on(name, rivals=("default",)):
    cases.ALL[name] = dataclasses.replace(cases.ALL[name], rivals=rivals)
    runs = run_case(name, math.inf)
    print(*(each.output for each in runs.values()))
    return judge(runs)


@pytest.fixture(scope="module", autouse=True)
def _runs_are_forks():
    assert forks_can_use_cuda()  # Asked here, the answer is cached for every test.


@pytest.fixture(scope="module")
def saboteur(tmp_path_factory):
    """A folder with sabotage.so, and a copy of the adapter: the original is bound already."""
    folder, prefix = tmp_path_factory.mktemp("saboteur"), Path(lowtide._core.__file__).parent
    source = Path(__file__).with_name("sabotage.cpp")
    link = f"-L{prefix}/lib", "-Wl,--no-as-needed", "-llowtide", "-o", folder / "sabotage.so"
    output_of(run("c++", "-shared", "-fPIC", f"-I{prefix}/include", source, *link))
    shutil.copytree(os.environ["LOWTIDE_CACHE_DIR"], folder, dirs_exist_ok=True)
    return folder


@pytest.mark.parametrize(
    ("fault", "name", "reason"),
    [
        ("none", "side_stream", ""),
        ("overlap", "varying_lengths", "the weights differ"),
        ("early reuse", "side_stream", "the weights differ"),
        ("waste", "varying_lengths", "above the bound"),
        ("waste", "largest_batch", "the largest batch is"),
    ],
)
def test_a_sabotaged_allocator_fails(saboteur, fault, name, reason):
    os.environ |= {"SABOTAGE": fault, "LOWTIDE_CACHE_DIR": str(saboteur)}
    ctypes.CDLL(str(saboteur / "sabotage.so"), ctypes.RTLD_GLOBAL)
    pytorch_cuda.prepare()
    standin.set_races(0)  # A card would not report them: the check has to notice by itself.
    verdict, reasons = verdict_on(name)
    assert verdict == (Verdict.FAILED if reason else Verdict.OK)
    assert reason in reasons


@pytest.mark.parametrize("name", ["moving_pages", "pin_thread", "nccl_graph", "compiled"])
def test_a_job_runs_on_lowtide(name):
    cases.ALL[name] = dataclasses.replace(cases.ALL[name], rivals=())
    [own] = run_case(name, math.inf).values()
    assert not own.error, own.output
    assert own.figures["distance"] > 0


def test_a_job_whose_optimizer_is_off_fails_though_stocks_is_too():
    training.CopyingTrainer.update = lambda *_: None
    assert verdict_on("autotuned") == (
        Verdict.FAILED,
        "nothing was trained: the weights moved by 0.0",
    )


@pytest.mark.parametrize("model", [lambda: training.Language(1, 8), training.Vision])
def test_the_real_models_repeat_on_the_host_unless_the_optimizer_is_off(model):
    def trained(*, optimizer):
        torch.manual_seed(0)
        trainer = training.Trainer(model(), "cpu")
        if not optimizer:
            trainer.optimizer.step = lambda: None
        trainer.step(trainer.batches(1, steps=1)[0])
        return Run(trainer.outcome())

    torch.set_num_threads(1)
    stock = trained(optimizer=True)
    assert judge({"own": trained(optimizer=True), "stock": stock})[0] == Verdict.OK
    assert judge({"own": trained(optimizer=False), "stock": stock})[0] == Verdict.FAILED


def test_the_judge_holds_lowtide_to_the_best_of_stock():
    for figure, own, stock, expected in [
        ("largest batch", 1, (45, 45), Verdict.FAILED),
        ("largest batch", 43, (40, 45), Verdict.FAILED),
        ("largest batch", 44, (40, 45), Verdict.OK),
        ("largest batch", 1, (1, 1), Verdict.UNDECIDED),
        ("peak reserved", 1300 * MiB, (2000 * MiB, 1000 * MiB), Verdict.OK),
        ("peak reserved", 1400 * MiB, (2000 * MiB, 1000 * MiB), Verdict.FAILED),
        ("peak pinned", 32400 * MiB, (480 * MiB,), Verdict.FAILED),
        ("weights", "c", ("a", "b"), Verdict.UNDECIDED),
        ("distance", 1.01, (1.0,), Verdict.OK),
        ("distance", 1.1, (1.0,), Verdict.FAILED),
        ("distance", math.nan, (math.nan,), Verdict.FAILED),
    ]:
        runs = {index: Run({figure: value}) for index, value in enumerate([own, *stock])}
        assert judge(runs)[0] == expected, (figure, own, stock)
    assert judge({"own": Run({"weights": "a"}), "stock": Run(error="died")})[0] == Verdict.UNDECIDED


def test_a_crash_or_a_hang_loses_no_other_result(tmp_path):
    def saved():
        lines = (tmp_path / "gpu-check.jsonl").read_text().splitlines()
        return {each["case"]: each for each in map(json.loads, lines)}

    cases.ALL |= {
        "crash": Case(lambda: os.kill(os.getpid(), signal.SIGKILL), allocator="default"),
        "hang": Case(signal.pause, allocator="default", seconds=0.1),
        "quit": Case(lambda: os._exit(0), allocator="default"),
        "last": Case(lambda: {"saved by now": list(saved())}, allocator="default"),
    }
    report = Report(tmp_path)
    gpu_check.run_cases("crash,hang,quit,last", report, math.inf)
    assert not report.conclude("It")
    assert [(each["verdict"], each["reason"]) for each in saved().values()] == [
        ("FAILED", "it was killed by SIGKILL"),
        ("FAILED", "it hung for 0.1 s"),
        ("FAILED", "it ended with exit code 0"),
        ("ok", ""),
    ]
    assert saved()["last"]["figures"]["default"]["saved by now"] == ["crash", "hang", "quit"]


def test_the_deadline_ends_a_case_and_names_all_that_had_no_time(tmp_path):
    cases.ALL["slow"] = Case(signal.pause, allocator="default")
    report = Report(tmp_path)
    gpu_check.run_cases("chunk_costs", report, math.inf)
    gpu_check.run_cases("slow,graph", report, time.monotonic() + 0.1)
    assert not report.conclude("It")
    log = (tmp_path / "gpu-check.log").read_text()
    assert "ok: chunk_costs" in log
    assert "NO TIME: CASES=slow,graph\nIt is incomplete" in log


def test_an_unknown_case_is_named_before_any_runs(tmp_path):
    with pytest.raises(SystemExit, match=r"no case grpah\. The cases are: varying_lengths, "):
        gpu_check.run_cases("graph,grpah", Report(tmp_path), math.inf)
    assert (tmp_path / "gpu-check.jsonl").read_text() == ""


def test_without_a_gpu_it_says_so():
    result = run(sys.executable, gpu_check.__file__, variables={"STANDIN_CUDA_DEVICES": 0})
    assert result.returncode == 1
    assert "this machine has none" in result.stderr
