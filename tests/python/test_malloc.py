"""`lowtide run --malloc` on programs without Python, and beside other allocators."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from lowtide import _core
from support import LOWTIDE, PROGRAMS, MiB, output_of, run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="--malloc is for Linux")

NEXT = ["", "libtcmalloc_minimal.so.4", "libjemalloc.so.2", "libmimalloc.so.2"]


def compile_program(output, *arguments, source=""):
    command = ["c++", "-std=c++20", "-fno-builtin", "-pthread", *arguments, "-o", output]
    output_of(run(*command, stdin=source))
    return output


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mallocs")
    library = compile_program(
        folder / "libearly.so", "-shared", "-fPIC", PROGRAMS / "early_library.cpp"
    )
    shutil.copy(library, folder / "libdeep.so")
    linking = [f"-L{folder}", "-learly", f"-Wl,-rpath,{folder}"]
    return compile_program(folder / "mallocs", PROGRAMS / "mallocs.cpp", *linking)


def under_malloc(*command, options=("-q",), **variables):
    return run(LOWTIDE, "run", "--malloc", *options, "--", *command, variables=variables)


@pytest.mark.parametrize("next_allocator", NEXT)
@pytest.mark.parametrize(
    "case", ["c_functions", "operators", "reallocs", "threads", "fork_handlers", "outside_main"]
)
def test_the_whole_family_works_beside_any_allocator(program, case, next_allocator):
    result = under_malloc(program, case, LD_PRELOAD=next_allocator, BEFORE_MAIN=1)
    assert (result.returncode, result.stdout, result.stderr) == (0, "done\n", "")


@pytest.mark.parametrize("next_allocator", NEXT)
def test_a_refusal_is_null_or_bad_alloc_and_is_explained_once(program, next_allocator):
    options = ["-q", "--limit", "64MiB"]
    result = under_malloc(program, "refusals", options=options, LD_PRELOAD=next_allocator)
    assert output_of(result) == "done\n"
    (warning,) = result.stderr.splitlines()
    assert "30.00 MiB does not fit under the limit of 64.00 MiB" in warning


@pytest.mark.parametrize(
    "case",
    [
        "main_thread_ends_first",
        "forks_against_locks",
        "idles",
        "trims",
        "stays_small",
        "limits_addresses",
        "frees_past_the_preload",
    ],
)
def test_a_program_behaves_as_it_expects(program, case):
    result = under_malloc(program, case, LOWTIDE_IDLE_RELEASE=0.2)
    assert (result.returncode, result.stdout, result.stderr) == (0, "done\n", "")


@pytest.mark.parametrize("case", ["clears_its_environment", "resizes_a_sparse_block"])
def test_a_budget_holds_and_no_more(program, case):
    assert output_of(under_malloc(program, case, options=["-q", "--budget", "64MiB"])) == "done\n"


def test_a_trace_never_writes_to_a_descriptor_that_the_program_has_reused(program, tmp_path):
    result = under_malloc(program, "reuses_descriptors", options=["-q", "--trace", tmp_path / "t"])
    assert output_of(result) == "done\n"
    assert "the program has closed its descriptor" in result.stderr


@pytest.mark.parametrize("call", ["open", "pread"])
def test_lowtides_threads_leave_alone_the_files_that_take_their_numbers(tmp_path, call):
    source = PROGRAMS / "reuses_descriptors.cpp"
    result = under_malloc(compile_program(tmp_path / "reuses", "-rdynamic", source), call)
    assert (output_of(result), result.stderr) == ("0 disturbed\n", "")


def test_a_limit_on_file_sizes_does_not_end_the_program(program):
    assert output_of(under_malloc(program, "limits_file_sizes")) == "done\n"


def test_jemallocs_own_functions_take_blocks_of_the_pool(program):
    result = under_malloc(program, "calls_jemalloc", LD_PRELOAD="libjemalloc.so.2")
    assert output_of(result) == "done\n"


def test_programs_without_python_are_summarised_and_traced(program, tmp_path):
    options = ["--trace", tmp_path / "job.trace"]
    result = under_malloc("sh", "-c", f"{program} grows_with_a_child; true", options=options)
    output_of(result)
    rows = re.findall(r"cpu ([\d.]+) MiB / .* mallocs grows_with_a_child", result.stderr)
    assert rows == ["48.00", "64.00"], result.stderr
    traces = [_core.Trace.open(bytes(path)) for path in tmp_path.iterdir()]
    assert sorted(trace.devices[0].peak_live for trace in traces) == [48 * MiB, 64 * MiB]
    assert all(trace.complete for trace in traces)


TAKES_TURNS = """
import os, threading

size = 200
threading.Thread(target=len, args=[""]).start()
idle, done = os.pipe(), os.pipe()
if os.fork() == 0:
    threading.Thread(target=len, args=[""]).start()
    assert b"x" * (size << 20)
    os.write(idle[1], b"!")
    os.read(done[0], 1)
    os._exit(0)
os.read(idle[0], 1)
try:
    print(len(b"x" * (size << 20)) >> 20)
finally:
    os.write(done[1], b"!")
"""


def test_a_malloc_gets_the_cache_of_another_process():
    result = under_malloc(sys.executable, "-c", TAKES_TURNS, options=["-q", "--budget", "300MiB"])
    assert (result.stdout, result.stderr) == ("200\n", "")


REPLACES_NEW = """
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <new>
void* operator new(std::size_t size) { return static_cast<char*>(std::malloc(size + 64)) + 64; }
void operator delete(void* block) noexcept { std::free(static_cast<char*>(block) - 64); }
int main() {
  for (std::size_t size : {100, 4 << 20}) {
    operator delete(operator new[](size), size);
    operator delete[](operator new(size, std::nothrow));
  }
  std::puts("done");
}
"""


def test_a_program_may_replace_the_basic_operators(tmp_path):
    program = compile_program(tmp_path / "replaces", "-xc++", "-", source=REPLACES_NEW)
    assert output_of(under_malloc(program)) == "done\n"


OWN_MALLOC = """
#include <cstddef>
extern "C" {
void* __libc_malloc(std::size_t);
void __libc_free(void*);
void* malloc(std::size_t size) { return __libc_malloc(size); }
void free(void* block) { __libc_free(block); }
}
int main() { free(malloc(4 << 20)); }
"""


@pytest.mark.parametrize(
    ("flags", "source", "cause"),
    [(["-static"], "int main() {}", "statically linked"), ([], OWN_MALLOC, "a malloc of its own")],
    ids=["static", "own"],
)
def test_a_program_that_is_out_of_reach_runs_and_is_named(tmp_path, flags, source, cause):
    result = under_malloc(compile_program(tmp_path / "aloof", *flags, "-xc++", "-", source=source))
    output_of(result)
    (warning,) = result.stderr.splitlines()
    assert "aloof" in warning
    assert cause in warning


def test_a_bad_setting_in_a_child_turns_it_off_there(program):
    result = under_malloc("env", "LOWTIDE_LIMIT=lots", program, "grows_with_a_child")
    assert output_of(result) == "done\n"
    assert "--malloc is off" in result.stderr
    assert "LOWTIDE_LIMIT" in result.stderr


@pytest.fixture
def exported(monkeypatch):
    from lowtide._job import preload

    def export(library):
        monkeypatch.setattr(preload, "_LIBRARY", str(library))
        for name in ("LD_PRELOAD", "LD_LIBRARY_PATH"):
            monkeypatch.setenv(name, "")
        preload.export()

    return export


def test_on_another_system_it_says_so(exported, tmp_path):
    with pytest.raises(ValueError, match="needs Linux with glibc"):
        exported(tmp_path / "absent.so")


def test_a_folder_with_a_space_in_its_name(exported, program, tmp_path):
    folder = shutil.copytree(Path(_core.__file__).with_name("lib"), tmp_path / "my projects")
    exported(folder / "liblowtide_malloc.so")
    result = run(program, "operators")
    assert (result.stdout, result.stderr) == ("done\n", "")


SHARES_THE_POOL = """
import json, lowtide

calls = []
lowtide.on_pressure(lambda: calls.append(1))
with lowtide.stage("bytes"):
    kept = bytearray(48 << 20)
try:
    bytearray(48 << 20)
except MemoryError:
    print(json.dumps([lowtide.memory_allocated("cpu") >> 20, len(calls)]))
"""


def test_python_shares_the_pool_and_malloc_calls_nothing_back(tmp_path):
    (script := tmp_path / "job.py").write_text(SHARES_THE_POOL)
    result = run(LOWTIDE, "run", "--limit", "80MiB", script, variables={"LOWTIDE_MALLOC": 1})
    allocated, calls = json.loads(output_of(result))
    assert 48 <= allocated <= 52
    assert calls == 0
    assert re.search(r"bytes .* 48\.\d\d MiB", result.stderr)
