"""Each way to install lowtide works, in a new environment outside the checkout.

The wheels are those that `make wheel` has left in dist/. The other sources are the last commit.
"""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(__file__).with_name("programs")
OWN_VERSION = sysconfig.get_python_version()
VERSIONS = ["3.10", "3.11", "3.12", "3.13", "3.14", "3.15"]
PYTORCH = {
    "3.14": ROOT / "build/test-install/pytorch-3.14",
    OWN_VERSION: sysconfig.get_path("purelib"),
}


def run(*command, cwd):
    result = subprocess.run([*map(str, command)], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def wheel_for(version):
    tag = f"cp{version.replace('.', '')}"
    tags = f"{tag}-{tag}" if version in ("3.10", "3.11") else "cp312-abi3"
    (wheel,) = (ROOT / "dist").glob(f"lowtide-*-{tags}-manylinux_*.whl")
    return wheel


def source_of(kind, version, folder):
    if kind == "wheel":
        return wheel_for(version)
    if kind == "git":
        return f"git+file://{ROOT}"
    run("git", "clone", ROOT, "checkout", cwd=folder)
    run(sys.executable, "-m", "build", "--sdist", "--outdir", folder, "checkout", cwd=folder)
    (sdist,) = folder.glob("*.tar.gz")
    return sdist


@dataclass
class Install:
    folder: Path
    version: str

    @property
    def packages(self):
        return self.folder / f"env/lib/python{self.version}/site-packages"

    def call(self, *command):
        return run(*command, cwd=self.folder)

    def python(self, *arguments):
        return self.call("env/bin/python", *arguments)

    def lowtide(self, *arguments):
        return self.call("env/bin/lowtide", *arguments)


@pytest.fixture(
    scope="module",
    params=[*(("wheel", each) for each in VERSIONS), ("git", OWN_VERSION), ("sdist", OWN_VERSION)],
    ids="-".join,
)
def install(request, tmp_path_factory):
    kind, version = request.param
    made = Install(tmp_path_factory.mktemp(kind), version)
    python = sys.executable
    if version != OWN_VERSION:
        python = subprocess.check_output([ROOT / "tools/find-python.sh", version], text=True)
    made.call(python.strip(), "-m", "venv", "env")
    made.python("-m", "pip", "install", "--no-compile", source_of(kind, version, made.folder))
    shutil.copytree(PROGRAMS, made.folder, dirs_exist_ok=True)
    return made


@pytest.mark.parametrize("version", VERSIONS[:3])
def test_a_wheel_has_its_libraries_under_their_own_names_and_no_others(version):
    with zipfile.ZipFile(wheel_for(version)) as wheel:
        extension, *libraries = sorted(name for name in wheel.namelist() if ".so" in name)
    assert extension.startswith("lowtide/_core.")
    names = ["liblowtide.so", "liblowtide.so.0", "liblowtide_malloc.so"]
    assert libraries == [f"lowtide/lib/{name}" for name in names]


def test_the_library_needs_no_driver(install):
    needed = install.call("ldd", install.packages / "lowtide/lib/liblowtide.so")
    assert "vulkan" not in needed
    assert "cuda" not in needed
    assert "cpu" in install.lowtide("info")


def test_the_commands_that_read_a_trace(install):
    trace = ROOT / "tests/python/traces/version-1.trace"
    assert "smallest capacity" in install.lowtide("replay", trace)
    assert "Wrote report.html" in install.lowtide("report", trace)
    assert "Wrote snapshot.pickle" in install.lowtide("export", trace)


def test_the_commands_that_look_into_a_job(install):
    command = ["env/bin/lowtide", "run", "-q", "native.py", "leak"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=install.folder, text=True, **pipes) as job:
        assert job.stdout.readline() == "ready\n"
        processes = json.loads(install.lowtide("top", "--json"))["processes"]
        assert job.pid in [each["pid"] for each in processes]
        assert f'pid="{job.pid}"' in install.lowtide("metrics")
        found = json.loads(install.lowtide("leaks", job.pid, "--seconds", 2, "--json"))
        job.communicate()
    assert job.returncode == 0
    assert [each["function"] for each in found["sites"][0]["stack"][:2]] == ["allocate", "leak"]


def test_call_sites_are_the_stacks_that_python_reports(install):
    assert install.python("native.py", "call_sites") == "88 stacks\n"


def test_a_callback_runs_with_the_gil_and_without_it(install):
    output = install.python("native.py", "callbacks")
    assert output.startswith("['own', 'helper']\n")
    assert "inner" in output


def test_malloc_reaches_the_pool_with_its_call_sites(install):
    (install.folder / "large.py").write_text("\nkept = bytearray(64 << 20)\n")
    output = install.lowtide("run", "--malloc", "--trace", "m.trace", "--call-sites", "large.py")
    assert "main process: cpu peak 64." in output
    assert "large.py:2" in install.lowtide("report", "--text", "m.trace")


def test_pytorch_trains_with_every_adapter(install):
    if install.version not in PYTORCH:
        pytest.skip("PyTorch is installed for two versions of Python only")
    # That folder's PyTorch, but not its lowtide, which needs a .pth file of its own.
    (install.packages / "pytorch.pth").write_text(str(PYTORCH[install.version]))
    prepared = install.lowtide("prepare", "--spill", "--shared-batches")
    assert prepared.count(str(install.folder / "env/lib/lowtide")) == 3

    output = install.lowtide("run", "--malloc", "--shared-batches", "train.py")
    assert f"{install.packages}/lowtide/__init__.py pooled batches: True\n1 core\n" in output
    assert float(re.search(r"main process: cpu peak (\S+) MiB", output)[1]) >= 40
    assert "lowtide: spilled" in install.lowtide("run", "--spill", "--limit", "24MiB", "train.py")


def test_the_examples_build_against_the_package(install):
    prefix = f"-DCMAKE_PREFIX_PATH={install.packages}/lowtide"
    install.call("cmake", "-S", ROOT / "examples", "-B", "build", prefix)
    install.call("cmake", "--build", "build", "--target", "example_c", "example_cpp")
    assert "released:" in install.call("build/example_cpp")
    assert "released 4194304 bytes" in install.call("build/example_c")
