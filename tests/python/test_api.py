"""The package's functions, on real tensors."""

import importlib.metadata
import sys
from pathlib import Path

import pytest
import torch

import lowtide
from support import MiB, output_of, python, run

pytestmark = pytest.mark.forked


def block(size):
    return torch.empty(size, dtype=torch.uint8)


def test_the_version_is_the_distributions():
    assert lowtide.__version__ == importlib.metadata.version("lowtide")
    assert output_of(run(sys.executable, "-m", "lowtide", "--version")).split() == [
        "lowtide",
        lowtide.__version__,
    ]


def test_import_and_install_load_no_framework_and_nothing_slow():
    loaded = python(
        "import sys; before = set(sys.modules); import lowtide; lowtide.install();"
        "print(*set(sys.modules) - before)"
    )
    assert not {"torch", "numpy", "typing", "subprocess", "re"} & set(output_of(loaded).split())


def test_a_job_and_its_launcher_load_no_dependency():
    loaded = python("import sys, lowtide.cli.run, lowtide._job.member; print(*sys.modules)")
    assert not {"ijson", "plotly", "rich", "webencodings"} & set(output_of(loaded).split())


def test_a_job_starts_without_what_only_a_framework_needs():
    loaded = python(
        "import sys; before = set(sys.modules); import lowtide._job.member;"
        "print(*set(sys.modules) - before)"
    )
    later = {"lowtide.accelerators", "lowtide.adapters", "lowtide._stages"}
    assert not later & set(output_of(loaded).split())


def test_install_waits_for_pytorch():
    code = """
import importlib.util, lowtide
lowtide.install()
lowtide.install()
assert importlib.util.find_spec("torch").loader.is_package("torch")
import torch
assert torch.__loader__ is torch.__spec__.loader
tensor = torch.ones(1024)
print(lowtide.memory_allocated(), type(torch.__loader__).__name__)
"""
    assert output_of(python(code)) == "4096 SourceFileLoader\n"


def test_a_second_install_changes_only_what_it_is_given():
    lowtide.install(huge_pages="never")
    first = block(MiB)
    lowtide.install()
    second = block(MiB)
    assert lowtide.memory_allocated() == first.nbytes + second.nbytes
    assert "huge_pages = never (argument)" in lowtide.memory_summary()


def test_the_extension_and_the_adapter_share_one_library():
    lowtide.install()
    maps = Path("/proc/self/maps").read_text().split()
    assert len({path for path in maps if "liblowtide" in path}) == 1


def test_the_counters_follow_tensors_exactly():
    lowtide.install()
    kept = block(1000)
    block(8 * MiB)
    assert lowtide.memory_allocated() == 1024
    assert lowtide.max_memory_allocated() == 8 * MiB + 1024
    assert lowtide.max_memory_reserved() == lowtide.memory_reserved() > 8 * MiB

    stats = lowtide.memory_stats()
    assert stats["requested_bytes.all.current"] == kept.nbytes
    assert stats["allocated_bytes.all.freed"] == 8 * MiB
    assert stats["allocation.all.allocated"] == stats["num_hits"] + stats["num_misses"] == 2
    states = ("allocated", "pending", "held", "cached", "stranded")
    assert lowtide.memory_reserved() == sum(stats[f"{each}_bytes.all.current"] for each in states)

    assert lowtide.empty_cache() == stats["cached_bytes.all.current"] >= 8 * MiB
    assert lowtide.empty_cache("cpu") == 0
    lowtide.reset_peak_memory_stats()
    assert lowtide.max_memory_allocated() == 1024
    assert lowtide.max_memory_reserved() == lowtide.memory_reserved() < 8 * MiB


def test_the_summary_shows_current_peak_and_total():
    lowtide.install()
    block(8 * MiB)
    block(8 * MiB)
    rows = [" ".join(line.split()) for line in lowtide.memory_summary().splitlines()]
    assert "allocated 0 B 8.00 MiB 16.00 MiB" in rows
    assert "blocks 0 1 2" in rows


@pytest.mark.parametrize("device", ["cpu", "cpu:0", torch.device("cpu"), torch.device("cpu", 0)])
def test_a_device_may_be_named_in_any_of_pytorchs_ways(device):
    lowtide.install()
    tensor = block(MiB)
    assert lowtide.memory_allocated(device) == tensor.nbytes


@pytest.mark.parametrize("call", [lowtide.memory_stats, lowtide.empty_cache, lowtide.configure])
def test_an_unknown_device_lists_the_known(call):
    with pytest.raises(ValueError, match=r"tpu.*cpu"):
        call("tpu")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"huge_pages": "sometimes"}, r"sometimes.*auto.*always.*never"),
        ({"huge_pages": "never", "huge_page": "never"}, r"huge_page\b.*huge_pages"),
    ],
)
def test_a_wrong_setting_is_refused_and_changes_nothing(settings, message):
    with pytest.raises(ValueError, match=message):
        lowtide.install(**settings)
    assert "huge_pages = auto (default)" in lowtide.memory_summary()
    block(MiB)
    assert not lowtide.devices()[0].managed


@pytest.mark.parametrize("variable", ["LOWTIDE_HUGE_PAGES", "LOWTIDE_DISABLE"])
def test_install_refuses_a_wrong_variable(variable, monkeypatch):
    monkeypatch.setenv(variable, "perhaps")
    with pytest.raises(ValueError, match=variable):
        lowtide.install()


def test_disable_leaves_pytorch_alone(monkeypatch):
    monkeypatch.setenv("LOWTIDE_DISABLE", "1")
    lowtide.install()
    block(MiB)
    assert not lowtide.devices()[0].managed
    assert lowtide.empty_cache() == 0


def test_a_daemon_thread_may_be_inside_the_pool_at_exit():
    code = """
import threading, time, lowtide
def trim():
    while True:
        lowtide.empty_cache("cpu")
threading.Thread(target=trim, daemon=True).start()
time.sleep(0.05)
"""
    result = python(code)
    assert (result.returncode, result.stderr) == (0, "")


def test_every_public_name_loads():
    assert all(getattr(lowtide, name) for name in dir(lowtide))
    assert not hasattr(lowtide, "instal")
