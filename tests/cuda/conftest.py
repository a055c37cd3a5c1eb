"""`make test-cuda` runs these on the stand-in. This process imports PyTorch and never starts CUDA,
and each test runs in a forked copy of it, which fails if it has misused the driver."""

import inspect
import os
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "python"))

import standin
from support import in_fork


def pytest_sessionstart():
    if not standin.is_loaded():
        pytest.exit("These tests need the stand-in for CUDA. Run `make test-cuda`.", returncode=1)
    for name in [name for name in os.environ if name.startswith(("LOWTIDE_", "PYTORCH_", "NCCL_"))]:
        del os.environ[name]
    os.environ["LOWTIDE_CACHE_DIR"] = str(standin.ROOT / "build" / "cuda-standin" / "adapters")

    import torch._dynamo  # noqa: F401 (each optimizer would import it, which takes seconds)

    from lowtide.adapters import pytorch, pytorch_cuda

    pytorch.prepare()
    pytorch_cuda.prepare()


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    test = pyfuncitem.obj
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}

    def strictly():
        standin.set_late(1)
        test(**arguments)
        standin.finish()
        assert standin.take_misuse() == ""

    in_fork(strictly)
    return True
