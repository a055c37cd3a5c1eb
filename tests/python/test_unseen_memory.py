"""Memory that does not come through a framework's allocator hook, on the real frameworks."""

import copy
import json
import pickle
import re
import sys
from pathlib import Path

import numpy
import pytest
import torch

import lowtide
from frameworks import check_framework
from support import LOWTIDE, MiB, output_of, run

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="--malloc is for Linux")


def peak_rss_growth(work):
    def status(field):
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10

    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    work()
    return status("VmHWM") - before


@pytest.mark.forked
@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        lambda tensor: pickle.loads(pickle.dumps(tensor)),
        lambda tensor: torch.UntypedStorage(tensor.nbytes),
        lambda tensor: tensor.untyped_storage().clone(),
    ],
    ids=["deepcopy", "pickle", "storage", "clone"],
)
def test_every_storage_counts_against_the_limit(duplicate):
    older = duplicate(torch.ones(1000))
    lowtide.install(limit="200MiB")
    kept = [torch.ones(64 * MiB, dtype=torch.uint8)]
    kept += [duplicate(kept[0]), duplicate(kept[0])]
    assert lowtide.memory_allocated("cpu") // MiB == 192
    with pytest.raises(torch.OutOfMemoryError):
        duplicate(kept[0])
    del older


@pytest.mark.forked
@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
def test_sharing_a_model_does_not_double_it(strategy):
    lowtide.install()
    torch.multiprocessing.set_sharing_strategy(strategy)
    model = torch.nn.ParameterList([torch.ones(2 * MiB) for _ in range(16)])
    assert peak_rss_growth(model.share_memory) < 32 * MiB
    assert all(each.is_shared() and each.sum() == 2 * MiB for each in model)


@pytest.mark.forked
def test_a_growing_array_is_never_in_memory_twice():
    lowtide.install(numpy=True)
    rows = ["1 " * 1000] * 8000  # 61 MiB
    tables = []
    assert peak_rss_growth(lambda: tables.append(numpy.loadtxt(iter(rows)))) < 85 * MiB
    assert tables[0].sum() == 8_000_000


WRITES_WEIGHTS = """
import torch, transformers

def main():
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    with torch.no_grad():
        for weight in model.parameters():
            weight += 1
    return model

model = main()
"""


@on_linux
def test_mapped_weights_are_in_the_summary_and_the_replay(tmp_path):
    (tmp_path / "job.py").write_text(WRITES_WEIGHTS)
    result = run(LOWTIDE, "run", "--limit", "64MiB", "--trace", "t", "job.py", cwd=tmp_path)
    output_of(result)
    assert re.search(r"mapped files 3\d\d\.\d\d MiB", result.stderr)
    replay = [LOWTIDE, "replay", tmp_path / "t", "--capacity"]
    text = output_of(run(*replay, "128MiB"))
    assert re.search(r"outside the pool +3\d\d\.\d\d MiB of mapped files", text)
    assert re.search(r"fits 128.00 MiB +no", text)
    (device,) = json.loads(output_of(run(*replay, "4GiB", "--json")))["devices"]
    assert device["fits"]
    assert device["mapped_files"] > 312 * MiB


@on_linux
@pytest.mark.parametrize("name", ["onnx_minilm", "paddle_mobilenet"])
def test_a_framework_with_no_hook(name):
    check_framework(name)


TENSORS = """
import lowtide, torch

kept = torch.ones(48 << 20, dtype=torch.uint8)
try:
    torch.ones(48 << 20, dtype=torch.uint8)
except RuntimeError:
    print(lowtide.memory_allocated("cpu") >= 48 << 20, torch.ones(1 << 20).sum().item())
"""


@on_linux
def test_with_no_compiler_pytorch_is_offered_malloc_and_runs_on_it(tmp_path):
    (tmp_path / "job.py").write_text(TENSORS)
    variables = {"CXX": "no-such-compiler", "LOWTIDE_CACHE_DIR": tmp_path, "LOWTIDE_LIMIT": "90MiB"}
    lost = "no callbacks, no last-resort garbage collection and no spilling"
    refused = run(LOWTIDE, "run", tmp_path / "job.py", variables=variables)
    assert refused.returncode == 1
    assert "--malloc" in refused.stderr
    assert lost in refused.stderr
    result = run(LOWTIDE, "run", "--malloc", tmp_path / "job.py", variables=variables)
    assert output_of(result) == "True 1048576.0\n"
    assert lost in result.stderr
