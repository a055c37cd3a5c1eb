"""Installing lowtide cannot be undone and importing PyTorch takes seconds. So this process imports
PyTorch once and never installs lowtide, and a test marked `forked` runs in a copy of it."""

import ctypes
import inspect
import os
import sys

import pytest

from support import MiB, in_fork


def pytest_configure(config):
    config.addinivalue_line("markers", "forked: runs in a forked copy of the test process")


def use_up_free_heap():
    """So that a large `malloc` raises the RSS and its `free` lowers it, whatever ran before."""
    libc = ctypes.CDLL(None)
    libc.malloc.restype = libc.sbrk.restype = ctypes.c_void_p
    libc.malloc_trim(0)
    # Only a hole gives a block of this size an address in the heap. None is ever written.
    while (block := libc.malloc(32 * MiB)) < libc.sbrk(0):
        pass
    libc.free(ctypes.c_void_p(block))


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if pyfuncitem.get_closest_marker("forked") is None:
        return None
    test = pyfuncitem.obj
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    if sys.platform == "linux":
        use_up_free_heap()
    in_fork(lambda: test(**arguments))
    return True


@pytest.fixture(scope="session", autouse=True)
def clean_environment(tmp_path_factory):
    """No settings of the user's, and an adapter that this test run compiles."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("LOWTIDE_")]:
            patch.delenv(name)
        patch.setenv("LOWTIDE_CACHE_DIR", str(tmp_path_factory.mktemp("adapters")))
        yield
