"""Runs other projects' tests with and without lowtide, and fails if any outcome differs."""

import collections
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

LOWTIDE = [sys.executable, "-m", "lowtide", "run", "--quiet"]
NUMPY_PACKAGES = ["_core", "fft", "lib", "linalg", "ma", "polynomial", "random"]
# The first asserts that NumPy's own allocator is in use, and the others compile extensions.
NUMPY_SKIPS = "not (test_mem_policy or test_cython or test_limited_api or test_extending)"
NUMPY = ["-m", "pytest", "-q", "-rA", "--tb=no", "--show-capture=no", "-p", "no:cacheprovider"]
NUMPY += ["-m", "not slow", "-k", NUMPY_SKIPS, "--pyargs", *(f"numpy.{p}" for p in NUMPY_PACKAGES)]
OPERATORS = [str(Path(__file__).resolve().with_name("operators.py"))]
CPYTHON = [str(Path(__file__).resolve().with_name("cpython.py"))]
# Each suite's arguments to Python, and the flags under which lowtide runs it in turn.
SUITES = {
    "numpy": (NUMPY, ["--numpy", "--malloc"]),
    "pytorch": (OPERATORS, ["--numpy", "--malloc"]),
    "cpython": (CPYTHON, ["--malloc"]),
}
OUTCOMES = ("PASSED", "FAILED", "ERROR", "SKIPPED", "XFAIL", "XPASS", "RESULT", "RAISED")


def outcomes(command):
    """Each line starts with an outcome, and then names its test."""
    with tempfile.TemporaryDirectory() as folder:
        run = subprocess.run(
            command, stdout=subprocess.PIPE, cwd=folder, text=True, errors="replace"
        )
    lines = (line.split(" - ")[0] for line in run.stdout.splitlines() if line.startswith(OUTCOMES))
    return {f"STATUS {run.returncode}", *lines}


def main():
    # Some samples come in the order of a set. One thread each lets two runs share two cores.
    os.environ.update(PYTHONHASHSEED="0", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    failed = False
    with ThreadPoolExecutor(2) as runner:
        runs = {}
        for name in sys.argv[1:] or SUITES:
            arguments, flags = SUITES[name]
            stock = runner.submit(outcomes, [sys.executable, *arguments])
            for flag in flags:
                runs[name, flag] = stock, runner.submit(outcomes, [*LOWTIDE, flag, *arguments])
        for (name, flag), both in runs.items():
            stock, ours = (run.result() for run in both)
            counts = collections.Counter(line.split()[0] for line in stock if "STATUS" not in line)
            print(f"{name}: {dict(counts)} without lowtide; {len(ours - stock)} differ with {flag}")
            for line in sorted(stock ^ ours, key=lambda line: line.split()[1:]):
                print("  stock:  " if line in stock else "  lowtide:", line)
            failed = failed or stock != ours or not counts
    sys.exit(failed)


if __name__ == "__main__":
    main()
