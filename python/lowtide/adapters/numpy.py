"""Hands NumPy's table of C functions to bindings/numpy.cpp, the allocator of its arrays."""

import sys

from lowtide import _core
from lowtide._base.errors import AdapterError

# The first release with allocation handlers.
OLDEST_SUPPORTED = (1, 22)
# By major version. Another one may lay its table out differently.
_TABLE_MODULES = {1: "numpy.core._multiarray_umath", 2: "numpy._core._multiarray_umath"}


def install() -> None:
    """NumPy must be imported. Idempotent."""
    version = sys.modules["numpy"].__version__
    major, minor = (int(part) for part in version.split(".")[:2])
    if (major, minor) < OLDEST_SUPPORTED or major not in _TABLE_MODULES:
        oldest = ".".join(map(str, OLDEST_SUPPORTED))
        raise AdapterError(
            f"lowtide manages NumPy {oldest} to {max(_TABLE_MODULES)}.x, and this is {version}. "
            "Install one of those, or leave out numpy=True and --numpy."
        )
    _core.install_numpy(sys.modules[_TABLE_MODULES[major]]._ARRAY_API)
