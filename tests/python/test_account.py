"""The parts of an account, against the kernel's own figures."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch

import lowtide
from support import MiB

pytestmark = pytest.mark.forked


def kernel_total(pids):
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text().split() for pid in pids)
    return sum(int(fields[fields.index("Pss:") + 1]) * 1024 for fields in rollups)


def change_in(part, action):
    before = getattr(lowtide.account().process, part)
    kept = action()
    return (getattr(lowtide.account().process, part) - before) / MiB, kept


def test_each_kind_of_memory_is_in_its_part_and_they_add_up():
    torch.set_num_threads(1)
    lowtide.install()
    kept = []
    for part, action in {
        "tensors": lambda: torch.ones(64 * MiB, dtype=torch.uint8),
        "shared": lambda: torch.ones(64 * MiB, dtype=torch.uint8).share_memory_(),
        "other": lambda: b"x" * (64 * MiB),
    }.items():
        grown, memory = change_in(part, action)
        kept.append(memory)
        assert 63 <= grown <= 72, part

    if (child := os.fork()) == 0:
        time.sleep(100)
        os._exit(0)
    try:
        found = lowtide.account()
        assert [process.pid for process in found.processes] == [os.getpid(), child]
        assert found.job.total == pytest.approx(kernel_total([os.getpid(), child]), rel=0.02)
        assert found.process.total == pytest.approx(kernel_total([os.getpid()]), rel=0.02)
        # The kernel may merge a thread's stack into the pool's first mapping.
        assert 63 * MiB <= found.job.tensors <= lowtide.memory_reserved() + MiB // 4
        job = found.job
        assert job.tensors + job.shared + job.mapped + job.other + job.code == job.total
    finally:
        psutil.Process(child).kill()


def test_mapped_weights_appear_and_a_budget_counts_them_once_written(tmp_path):
    from safetensors.torch import load_file, save_file

    if subprocess.check_output(["stat", "-f", "-c", "%T", tmp_path]).strip() == b"tmpfs":
        pytest.skip("a file in memory is shared memory")
    torch.set_num_threads(1)
    save_file({"weight": torch.ones(16 * MiB)}, tmp_path / "model.safetensors")
    lowtide.install()
    weight = load_file(tmp_path / "model.safetensors")["weight"]
    assert lowtide.account().mapped_size >= 64 * MiB
    assert change_in("budgeted", weight.sum)[0] < 16
    assert lowtide.account().process.mapped_clean >= 63 * MiB
    assert 63 <= change_in("mapped_written", weight.zero_)[0] <= 66


def test_a_command_stays_text_wherever_it_is_shown():
    name = b"<script>[bold]\x1b[2J\xff\xc3\xa9"
    with subprocess.Popen(
        [sys.executable, "-c", "print();input()", name], stdin=-1, stdout=-1
    ) as child:
        child.stdout.readline()
        found = lowtide.account()
        child.communicate(b"\n")
    assert "<script>[bold] [2J\ufffd\xe9" in repr(found)
    assert "<script>" not in found._repr_html_()
    assert json.loads(json.dumps(found.to_dict()))["processes"][1]["pid"] == child.pid
