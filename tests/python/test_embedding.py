"""lowtide in a process that also has sub-interpreters, or hooks on the C library."""

import sys

import pytest

from support import LOWTIDE, output_of, python, run

SUB_INTERPRETER = """
try:
    import _interpreters as interpreters
except ImportError:
    import _xxsubinterpreters as interpreters

interpreters.destroy(interpreters.create())
"""

PRESSURE = """
import ctypes

calls = []
lowtide.configure("cpu", limit="16MiB")
lowtide.on_pressure(lambda size: calls.append(size))
library = ctypes.{loader}("liblowtide.so.0")
pool, block = ctypes.c_void_p(), ctypes.c_void_p()
library.lowtide_shared_pool(b"cpu", ctypes.byref(pool))
library.lowtide_allocate(pool, ctypes.c_size_t(32 << 20), ctypes.byref(block))
print(calls)
"""


@pytest.mark.parametrize("loader", ["PyDLL", "CDLL"], ids=["with the GIL", "without it"])
def test_a_callback_runs_after_a_sub_interpreter_has_come_and_gone(loader):
    result = python("import lowtide" + SUB_INTERPRETER + PRESSURE.format(loader=loader))
    assert output_of(result) == f"[{32 << 20}]\n"


def test_a_sub_interpreter_changes_nothing_under_run(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(
        "import lowtide, numpy"
        + SUB_INTERPRETER
        + "array = numpy.ones(1 << 20, 'u1')\nprint(lowtide.memory_allocated() >> 20)"
    )
    result = run(LOWTIDE, "run", "--numpy", script)
    assert output_of(result) == "1\n"
    assert "Error" not in result.stderr
    assert result.stderr.count("main process") == 1


MREMAP_HOOK = """
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

int dropping = 0, dropped = 0;

void* mremap(void* from, size_t size, size_t new_size, int flags, void* to) {
  const int fixed = 2;
  if (dropping && (flags & fixed)) flags &= ~fixed, to = NULL, ++dropped;
  return (void*)syscall(SYS_mremap, from, size, new_size, flags, to);
}
"""

FRAGMENTING_JOB = """
import ctypes, lowtide, numpy

lowtide.install(numpy=True, limit="200MiB")
arrays = [numpy.ones(16 << 20, "u1") for _ in range(10)]
process = ctypes.CDLL(None)
ctypes.c_int.in_dll(process, "dropping").value = 1
del arrays[::2]
arrays.append(numpy.ones(80 << 20, "u1"))
moved = lowtide.memory_stats("cpu")["moved_bytes"] > 0
print(all(array.all() for array in arrays), moved, ctypes.c_int.in_dll(process, "dropped").value)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux moves pages")
def test_moves_bypass_a_hook_that_drops_the_target_of_mremap(tmp_path):
    hook = tmp_path / "hook.so"
    output_of(run("cc", "-shared", "-fPIC", "-xc", "-", "-o", hook, stdin=MREMAP_HOOK))
    assert output_of(python(FRAGMENTING_JOB, variables={"LD_PRELOAD": hook})) == "True True 0\n"


REQUESTS = {
    "numpy": "import numpy; lowtide.install(numpy=True); request = lambda n: numpy.ones(n, 'u1')",
    "torch": "import torch; lowtide.install(); request = lambda n: torch.empty(n, dtype=bool)",
}

CALLBACK_JOB = """
import os, signal, sys, time, lowtide
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell job ignores it.
{setup}
lowtide.configure("cpu", limit="64MiB")
kept = [request(40 << 20)]

def callback():
    {callback}

lowtide.on_pressure(callback)
try:
    try:
        request(40 << 20)
        print("served")
    except (MemoryError, RuntimeError):
        print("refused")
except BaseException as error:
    print(repr(error))
"""


@pytest.mark.parametrize("framework", REQUESTS)
@pytest.mark.parametrize(
    ("callback", "raised"),
    [
        ("sys.exit(3)", "SystemExit(3)"),
        ("kept.clear(); sys.exit('stop')", "SystemExit('stop')"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt()"),
        ("os.kill(os.getpid(), signal.SIGINT); time.sleep(0.2)", "KeyboardInterrupt()"),
    ],
)
def test_an_exit_or_interrupt_in_a_callback_replaces_the_result(framework, callback, raised):
    result = python(CALLBACK_JOB.format(setup=REQUESTS[framework], callback=callback))
    assert output_of(result) == f"{raised}\n"


@pytest.mark.parametrize(("framework", "servings"), [("numpy", 2), ("torch", 1)])
def test_a_child_that_was_forked_in_a_callback_returns_from_it(framework, servings):
    callback = "kept.clear(); child = os.fork(); child and print('status', os.wait()[1])"
    result = python(CALLBACK_JOB.format(setup=REQUESTS[framework], callback=callback))
    assert sorted(output_of(result).splitlines()) == ["served"] * servings + ["status 0"]


DONTFORK_JOB = """
import ctypes, mmap, os, lowtide, numpy

lowtide.install(numpy=True, reset_dontfork=True)
marked = numpy.ones(8 << 20, "u1")
address = marked.ctypes.data
assert ctypes.CDLL(None).madvise(ctypes.c_void_p(address), 8 << 20, mmap.MADV_DONTFORK) == 0
del marked
reused = numpy.ones(8 << 20, "u1")
if os.fork() == 0:
    os._exit(0 if reused.all() else 1)
print(reused.ctypes.data == address, os.wait()[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has this advice")
def test_dontfork_does_not_pass_to_the_next_block_when_it_is_reset():
    assert output_of(python(DONTFORK_JOB)) == "True 0\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reserves addresses this way")
def test_memray_does_not_count_reserved_addresses_as_memory(tmp_path):
    import memray

    job, capture = tmp_path / "job.py", tmp_path / "capture.bin"
    job.write_text("import numpy\nkept = numpy.ones(4 << 20)\n")
    memray_run = ["-m", "memray", "run", "--output", capture, job]
    assert run(LOWTIDE, "run", "--numpy", *memray_run).returncode == 0
    assert memray.FileReader(capture).metadata.peak_memory < 1 << 30
