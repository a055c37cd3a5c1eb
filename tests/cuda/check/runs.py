"""Runs one case on one allocator, in a process of its own.

That is a fork where it can be, which saves importing PyTorch again. Otherwise it is
`python -m check.runs CASE ALLOCATOR FOLDER`.
"""

import contextlib
import functools
import gc
import json
import os
import re
import signal
import sys
import tempfile
import time
import unittest
from dataclasses import dataclass, field
from pathlib import Path

import torch

import lowtide
import standin
from check import cases, driver
from check.processes import Child, print_stacks_when_ended


@dataclass(frozen=True)
class Allocator:
    backend: str  # What PyTorch calls it.
    virtual: bool = False
    options: str = ""  # PYTORCH_CUDA_ALLOC_CONF


ALLOCATORS = {
    "lowtide": Allocator("lowtide", virtual=True),
    "heaps": Allocator("lowtide", options="expandable_segments:False"),
    "default": Allocator("native"),
    "expandable": Allocator("native", virtual=True, options="expandable_segments:True"),
    "cudaMallocAsync": Allocator("cudaMallocAsync", options="backend:cudaMallocAsync"),
}
# What lowtide says when it carries on after a bad free, or an error from the driver.
COMPLAINT = re.compile(r"^lowtide: (ignored a free|.*\bcu\w+ failed).*", re.MULTILINE)


@dataclass
class Run:
    figures: dict = field(default_factory=dict)
    error: str = ""
    skipped: str = ""  # Why it cannot run on this machine.
    out_of_time: bool = False
    output: str = ""


def run_case(name, deadline):
    """Returns a Run for each allocator, the one on trial first."""
    case = cases.ALL[name]
    allocators = [case.allocator, *case.rivals]
    runs = {}
    for group in [[each] for each in allocators] if case.alone else [allocators]:
        runs |= _run_together(name, group, deadline)
    return runs


def _run_together(name, allocators, deadline):
    if time.monotonic() >= deadline:
        return {allocator: Run(out_of_time=True) for allocator in allocators}
    seconds = cases.ALL[name].seconds
    until = min(deadline, time.monotonic() + seconds)
    runs = {}
    with contextlib.ExitStack() as stack:
        started = {allocator: _start(name, allocator, stack) for allocator in allocators}
        for allocator, (child, folder) in started.items():
            code = child.wait(until)
            run = runs[allocator] = Run(output=child.output())
            if code is None and until == deadline:
                run.out_of_time = True
            elif code is None:
                run.error = f"it hung for {seconds} s"
            elif code < 0:
                run.error = f"it was killed by {signal.Signals(-code).name}"
            elif code > 0 or not (result := Path(folder, "result.json")).exists():
                run.error = f"it ended with exit code {code}"
            elif complaint := COMPLAINT.search(run.output):
                run.error = complaint[0]
            else:
                runs[allocator] = Run(**json.loads(result.read_text()), output=run.output)
    return runs


def _start(name, allocator, stack):
    folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
    flags = cases.ALL[name].run_flags
    # PyTorch chooses its back end as it is imported.
    can_fork = flags is None and allocator != "cudaMallocAsync" and forks_can_use_cuda()

    def work():
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = ALLOCATORS[allocator].options
        # Compiling takes memory on the card, so no run may find another's kernels.
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
        if can_fork:
            return _perform(name, allocator, folder)
        launcher = [] if flags is None else ["-m", "lowtide", "run", "--cuda", *flags]
        arguments = [*launcher, "-m", "check.runs", name, allocator, folder]
        return os.execv(sys.executable, [sys.executable, *arguments])

    return stack.enter_context(Child(work)), folder


@functools.cache
def forks_can_use_cuda():
    """They cannot if some import has started it here."""
    with Child(driver.start) as child:
        return child.wait(time.monotonic() + 20) == 0


def _perform(name, allocator, folder):
    case, wanted = cases.ALL[name], ALLOCATORS[allocator]
    gc.freeze()  # A collection that visits PyTorch's modules takes a fork a second.
    if wanted.backend == "lowtide":
        lowtide.install(cuda=True)
    elif wanted.backend == "native" and wanted.options:
        torch._C._accelerator_setAllocatorSettings(wanted.options)
    try:
        result = {"figures": case.function() or {}}
    except unittest.SkipTest as reason:
        result = {"skipped": str(reason)}
    if "figures" in result and case.rivals:
        _check_in_use(wanted)
    if standin.is_loaded() and case.run_flags is None:  # A normal exit makes this check itself.
        standin.finish()
        misuse = standin.take_misuse()
        assert not misuse, misuse
    Path(folder, "result.json").write_text(json.dumps(result))


def _check_in_use(wanted):
    backend = torch.cuda.get_allocator_backend()
    assert backend == wanted.backend, f"{backend} was in use"
    if backend != "cudaMallocAsync":  # It has no snapshots.
        virtual = any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
        assert virtual == wanted.virtual, f"virtual memory was {'on' if virtual else 'off'}"


if __name__ == "__main__":
    print_stacks_when_ended()
    _perform(*sys.argv[1:])
