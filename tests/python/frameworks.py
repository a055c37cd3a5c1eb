"""Checks a job of bench/frameworks under `--malloc`."""

import json
import re
from pathlib import Path

from support import LOWTIDE, output_of, run

ROOT = Path(__file__).parents[2]


def probe(*options, mode, name):
    command = [LOWTIDE, "run", *options, "-m", "bench.probes.framework", mode, name]
    result = run(*command, cwd=ROOT)
    return json.loads(output_of(result).splitlines()[-1]), result.stderr


def check_framework(name):
    """Its outputs are the same, most of its growth is in the pool, and a budget is an error."""
    stock, summary = probe("--limit", "128MiB", mode="sample", name=name)
    assert re.search(r"MiB was not managed.*--malloc", summary), summary
    ours, summary = probe("--malloc", mode="sample", name=name)
    assert ours["outputs"] == stock["outputs"]
    assert ours["pool"] > ours["growth"] / 2
    assert ours["cached"] > ours["pool"] / 4  # No arena has kept it.
    assert "not managed" not in summary
    found, summary = probe("--malloc", "--budget", "800MiB", mode="recover", name=name)
    assert found["raised"] is not None
    assert found["recovered"]
    assert "budget of 800.00 MiB" in summary
