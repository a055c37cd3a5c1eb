"""Builds the stand-in for the installed PyTorch, and steers it from Python.

`python tests/cuda/standin.py COMMAND...` runs a command on it.
"""

import ctypes
import functools
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
_RESULTS = {"take_misuse": ctypes.c_char_p, "leaks": ctypes.c_char_p, "use": ctypes.c_int}


def cuda_headers():
    """Found without importing PyTorch, which takes seconds."""
    site = Path(importlib.util.find_spec("torch").origin).parents[1]
    found = sorted(site.glob("nvidia/cu1?/include/cuda_runtime_api.h"))
    if not found:
        sys.exit("The CUDA stand-in needs a build of PyTorch for CUDA 13 or later, from a wheel.")
    return [ROOT / "python/lowtide/adapters/pytorch_cuda/toolkit", found[-1].parent]


@functools.cache
def build():
    """Returns the variables with which a process runs on the stand-in."""
    folder = ROOT / "build" / "cuda-standin"
    headers = ";".join(map(str, cuda_headers()))
    for arguments in (
        ["-S", ROOT / "tests/cuda/runtime", "-B", folder, f"-DCUDA_HEADERS={headers}"],
        ["--build", folder, "--parallel"],
    ):
        subprocess.run(["cmake", *arguments], check=True, stdout=subprocess.DEVNULL)
    return {
        "LD_PRELOAD": str(folder / "libcudart_standin.so"),
        "LD_LIBRARY_PATH": str(folder / "driver"),
    }


def is_loaded():
    return hasattr(ctypes.CDLL(None), "standin_reset")


def __getattr__(name):
    """The functions of driver/standin.h, less their prefix. Strings and large numbers convert."""
    function = getattr(ctypes.CDLL(None), f"standin_{name}")
    function.restype = _RESULTS.get(name, ctypes.c_uint64)

    def call(*arguments):
        result = function(
            *(
                each.encode() if isinstance(each, str) else ctypes.c_int64(each)
                for each in arguments
            )
        )
        return result.decode() if isinstance(result, bytes) else result

    return call


if __name__ == "__main__":
    os.execvpe(sys.argv[1], sys.argv[1:], os.environ | build())
