"""Builds lowtide for the running Python, with neither a network nor an installation."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
FOLDER = ROOT / "build" / "gpu-check"
SITE = FOLDER / "site"
POOL_CHECKS = FOLDER / "tests" / "cuda" / "lowtide_cuda_check"


def package():
    """Leaves the package in SITE, and the program POOL_CHECKS."""
    import nanobind

    prefix = SITE / "lowtide"
    definitions = {
        "SKBUILD": "ON",
        "LOWTIDE_BUILD_CUDA_CHECK": "ON",
        "LOWTIDE_VULKAN": "off",
        "Python_EXECUTABLE": sys.executable,
        "nanobind_DIR": nanobind.cmake_dir(),
        "CMAKE_INSTALL_LIBDIR": "lib",
    }
    options = [f"-D{name}={value}" for name, value in definitions.items()]
    if shutil.which("ninja") and not (FOLDER / "CMakeCache.txt").exists():
        options.append("-GNinja")
    jobs = str(len(os.sched_getaffinity(0)))
    shutil.rmtree(prefix, ignore_errors=True)
    shutil.copytree(ROOT / "python" / "lowtide", prefix)
    for arguments in (
        ["-S", ROOT, "-B", FOLDER, *options],
        ["--build", FOLDER, "--parallel", jobs],
        ["--install", FOLDER, "--prefix", prefix],
    ):
        subprocess.run(["cmake", *arguments], check=True)


def host_adapter():
    from lowtide.adapters import pytorch

    pytorch.prepare()


def cuda_adapter():
    from lowtide.adapters import pytorch_cuda

    pytorch_cuda.prepare()
