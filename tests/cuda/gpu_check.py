"""`make gpu-check`: builds lowtide, and tries it on this machine's GPU beside PyTorch's allocators.

It needs PyTorch, CMake, a C++ compiler and nanobind, and neither a network nor an installation.
This process never starts CUDA, so nothing that happens on the card can stop it.
"""

import argparse
import importlib
import os
import signal
import sys
import time
from pathlib import Path

import standin
from check import build, driver
from check.judge import Verdict, judge
from check.processes import Child
from check.report import BUILD, Report

# Kept back from the deadline, to end the runs that are under way.
CLOSING_SECONDS = 6


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", default="", help="names with commas between; all by default")
    parser.add_argument("--deadline", type=float, default=360, help="in seconds, with the build")
    parser.add_argument("--out", type=Path, default=build.FOLDER, help="a folder for the results")
    return parser.parse_args()


def set_environment():
    for name in list(os.environ):
        if name.startswith("LOWTIDE_") or name.endswith("_ALLOC_CONF"):
            del os.environ[name]
    sys.path.insert(0, str(build.SITE))
    paths = [str(build.SITE), str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH")]
    os.environ |= {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # So that asking for a card spoils no fork.
        "CUBLAS_WORKSPACE_CONFIG": ":4096:8",  # Deterministic kernels need it.
        "LOWTIDE_CACHE_DIR": str(build.FOLDER / "adapters"),
        "OMP_NUM_THREADS": "4",  # Several runs share the processors.
        "STANDIN_CUDA_LATE": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
    }
    if standin.is_loaded():
        standin.set_late(1)


def prepare(report, deadline):
    """Returns whether lowtide was built. Meanwhile this process imports PyTorch, for its forks."""
    with Child(build.package) as package:
        import torch._dynamo  # Each optimizer would import it, which takes seconds.

        report.say(f"PyTorch {torch.__version__}, on {', '.join(driver.cards())}")
        if not built(package, "lowtide", report, deadline):
            return False
    importlib.invalidate_caches()
    with Child(build.host_adapter) as host, Child(build.cuda_adapter) as cuda:
        return all(built(each, "an adapter", report, deadline) for each in (host, cuda))


def built(child, what, report, deadline):
    code = child.wait(deadline)
    (report.log if code == 0 else report.say)(child.output())
    if code is None:
        report.add(BUILD, Verdict.NO_TIME, f"{what} is still building, so no case has run")
    elif code != 0:
        report.add(BUILD, Verdict.FAILED, f"{what} cannot be built, so no case has run")
    return code == 0


def run_cases(chosen, report, deadline):
    """Runs the cases that `chosen` names, in that order, or all of them."""
    from check import cases, runs  # They import what has just been built.

    names = list(dict.fromkeys(chosen.replace(",", " ").split() or cases.ALL))
    if unknown := [name for name in names if name not in cases.ALL]:
        sys.exit(f"There is no case {', '.join(unknown)}. The cases are: {', '.join(cases.ALL)}")
    report.say(f"Running {len(names)} of {len(cases.ALL)} cases")
    for name in names:
        results = runs.run_case(name, deadline)
        report.add(name, *judge(results), results)


def main():
    options = parse_options()
    deadline = time.monotonic() + options.deadline - CLOSING_SECONDS
    if not driver.cards():
        sys.exit("gpu-check needs an NVIDIA GPU, and this machine has none. Try `make test-cuda`.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the children are ended.
    set_environment()
    report = Report(options.out)
    if prepare(report, deadline):
        run_cases(options.cases, report, deadline)
    what = "The rehearsal, whose figures mean nothing," if standin.is_loaded() else "gpu-check"
    sys.exit(0 if report.conclude(what) else 1)


if __name__ == "__main__":
    main()
