"""PyTorch's MPS watermarks, hooks and summary on a stand-in, and the adapter's build on macOS."""

import dataclasses
import os
import sys
import warnings

import pytest
import torch

import lowtide
import lowtide.hooks
import stand_ins
from lowtide.accelerators import mps
from lowtide.adapters import pytorch
from lowtide.adapters.compiler import compile_adapter
from stand_ins import CAPACITY
from support import LOWTIDE, PROGRAMS, run

LOW, HIGH = "PYTORCH_MPS_LOW_WATERMARK_RATIO", "PYTORCH_MPS_HIGH_WATERMARK_RATIO"


def exported():
    return float(os.environ[LOW]), float(os.environ[HIGH])


def become_a_mac(**variables):
    os.environ.update(variables)
    return stand_ins.install("mps")


@pytest.mark.forked
@pytest.mark.parametrize(
    ("variables", "pair"),
    [
        ({}, (0.85, 1.7)),
        ({"LOWTIDE_LIMIT": "8GiB"}, (0.85, 1.7)),
        ({"LOWTIDE_LIMIT": "mps=50%"}, (0.425, 0.5)),
        ({HIGH: "0.7"}, (0.595, 0.7)),  # Alone, PyTorch refuses it.
        ({HIGH: "0.0", "LOWTIDE_LIMIT": "mps=50%"}, (0.425, 0.5)),
        ({HIGH: "0.0", "LOWTIDE_HIGH_WATERMARK": "mps=1"}, (0.85, 1)),
        ({LOW: "1.4"}, (1.4, 1.7)),
    ],
)
def test_settings_become_a_pair_that_a_child_keeps(variables, pair):
    become_a_mac(**variables)
    for _ in range(2):
        mps.export_watermarks()
        assert exported() == pair


@pytest.mark.forked
def test_install_exports_only_where_pytorch_has_mps():
    mps.export_watermarks()
    assert HIGH not in os.environ
    module = become_a_mac()
    lowtide.install()
    assert exported() == (0.85, 1.7)
    assert module.fraction is None


@pytest.mark.forked
def test_after_the_start_only_the_high_mark_and_the_hooks_follow():
    module = become_a_mac()
    lowtide.configure("mps", low_watermark=0.6)
    assert exported() == (0.6, 1.7)
    with pytest.warns(RuntimeWarning, match="keeps its low watermark"):
        lowtide.configure(torch.device("mps:0"), limit="50%")
    assert module.fraction == 0.5

    module.cards[0].spike(CAPACITY // 4)
    lowtide.hooks.Policy(cpu="never").step()
    assert module.cards[0].reserved > 0
    module.cards[0].spike(CAPACITY // 3)
    lowtide.hooks.Policy(cpu="never").step()
    assert module.cards[0].reserved == 0


@pytest.mark.forked
def test_a_stage_or_a_report_leaves_the_watermarks_open():
    module = become_a_mac()
    with lowtide.stage("load"):
        lowtide.memory_summary()
    assert not module.started
    warnings.simplefilter("error")
    lowtide.configure("mps", low_watermark=0.6)


@pytest.mark.forked
def test_a_tensor_that_lowtide_has_not_seen_makes_a_setting_late():
    become_a_mac().cards[0].allocate(1)
    with pytest.warns(RuntimeWarning, match="keeps its low watermark"):
        lowtide.configure("mps", low_watermark=0.6)


@pytest.mark.forked
def test_a_wrong_setting_changes_nothing():
    become_a_mac()
    for settings, fix in [
        ({"low_watermark": 1, "high_watermark": 0.5}, "lower it"),
        ({"limt": "50%"}, "did you mean 'limit'"),
        ({"idle_release": 5}, "mps has no idle_release"),
        ({"limit": "1GiB"}, "Metal needs macOS"),
    ]:
        with pytest.raises(ValueError, match=fix):
            lowtide.configure("mps", **settings)
    assert HIGH not in os.environ
    os.environ[HIGH] = "lots"
    with pytest.raises(ValueError, match=f"{HIGH}=lots"):
        mps.export_watermarks()


@pytest.mark.parametrize(
    ("peaks", "line"),
    [
        (True, "mps 300.00 MiB / 300.00 MiB  "),
        (False, "mps 0 B / 301.00 MiB at exit"),
    ],
)
def test_run_reports_on_mps(peaks, line):
    # NumPy makes the process a managed one, and is far quicker to import than PyTorch.
    code = (
        f"import numpy, stand_ins; stand_ins.install('mps', mps_peaks={peaks})"
        ".cards[0].spike(300 << 20)"
    )
    result = run(LOWTIDE, "run", "--numpy", "--", sys.executable, "-c", code, cwd=PROGRAMS.parent)
    assert line in result.stderr


def test_the_adapter_links_the_libraries_by_their_names_on_macos(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    recipe = dataclasses.replace(pytorch.recipe(), source=tmp_path / "adapter.cpp")
    monkeypatch.setenv("CXX", "false")
    with pytest.raises(lowtide.AdapterError, match=r"libc10\.dylib \S*liblowtide\.dylib"):
        compile_adapter(recipe, tmp_path / "adapter.so")
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(lowtide.AdapterError, match="xcode-select --install"):
        compile_adapter(recipe, tmp_path / "adapter.so")
