"""The guests, and the table of how each job ended with and without lowtide."""

import shutil
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

import pytest

import lowtide
from guest import HERE, ROOT, Guest

ENDINGS = defaultdict(lambda: defaultdict(Counter))  # By test, then by allocator.
NOTES = []


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="every seed, stock, and PyTorch")


def pytest_configure(config):
    config.addinivalue_line("markers", "long: runs only with --long")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        items[:] = [item for item in items if item.get_closest_marker("long") is None]


def pytest_terminal_summary(terminalreporter):
    def cell(endings):
        return ", ".join(f"{ending} {count}" for ending, count in endings.items())

    terminalreporter.write_line("\n| Job | Stock | lowtide |\n|---|---|---|")
    for name, runs in ENDINGS.items():
        terminalreporter.write_line(f"| {name} | {cell(runs['stock'])} | {cell(runs['lowtide'])} |")
    for line in NOTES:
        terminalreporter.write_line(line)


@pytest.fixture(scope="session")
def long(request):
    return request.config.getoption("--long")


@pytest.fixture(scope="session")
def guests(tmp_path_factory):
    """One for each version of cgroups. A second processor shows the kernel's per-CPU batches."""
    folders = [tmp_path_factory.mktemp("guest") for _ in range(2)]
    guests = [Guest(folders[0], cgroup_version=1, cpus=1), Guest(folders[1], 2, cpus=2)]
    NOTES.append(f"Linux {guests[0].release}")
    yield guests
    for guest, folder in zip(guests, folders, strict=True):
        guest.close()
        shutil.rmtree(folder)


@pytest.fixture
def record():
    def add(job, allocator, ending):
        ENDINGS[job][allocator][ending] += 1

    return add


@pytest.fixture
def note():
    return NOTES.append


@pytest.fixture(scope="session")
def threads_program():
    prefix = Path(lowtide._core.__file__).parent
    program = ROOT / "build/test-kernel/threads"
    program.parent.mkdir(exist_ok=True)
    library = ["-L", prefix / "lib", f"-Wl,-rpath,{prefix / 'lib'}", "-llowtide", "-pthread"]
    compiler = ["c++", "-std=c++20", "-O1", "-I", prefix / "include"]
    subprocess.run([*compiler, HERE / "threads.cpp", *library, "-o", program], check=True)
    return str(program)
