"""Hands NumPy's table of C functions to bindings/numpy.cpp, the allocator of its arrays."""

import functools
import sys

from lowtide import _core
from lowtide._base.errors import AdapterError
from lowtide._control import refusals

# The first release with allocation handlers.
OLDEST_SUPPORTED = (1, 22)
# By major version. Another one may lay its table out differently.
_CORE_PACKAGES = {1: "numpy.core", 2: "numpy._core"}


def install() -> None:
    """NumPy must be imported. Idempotent."""
    version = sys.modules["numpy"].__version__
    major, minor = (int(part) for part in version.split(".")[:2])
    if (major, minor) < OLDEST_SUPPORTED or major not in _CORE_PACKAGES:
        oldest = ".".join(map(str, OLDEST_SUPPORTED))
        raise AdapterError(
            f"lowtide manages NumPy {oldest} to {max(_CORE_PACKAGES)}.x, and this is {version}. "
            "Install one of those, or leave out numpy=True and --numpy."
        )
    core = _CORE_PACKAGES[major]
    _core.install_numpy(sys.modules[f"{core}._multiarray_umath"]._ARRAY_API)
    if error_type := getattr(sys.modules.get(f"{core}._exceptions"), "_ArrayMemoryError", None):
        _add_explanation(error_type)


@functools.cache
def _add_explanation(error_type: type[MemoryError]) -> None:
    """An allocator can only give NumPy a null, and NumPy's error then tells only the size."""
    init, describe = error_type.__init__, error_type.__str__

    def init_and_explain(error: MemoryError, /, *arguments: object) -> None:
        init(error, *arguments)
        vars(error)["_lowtide"] = refusals.on_error(error, _core.last_error())

    def describe_both(error: MemoryError, /) -> str:
        return ". ".join(filter(None, [describe(error), vars(error).get("_lowtide")]))

    error_type.__init__ = init_and_explain  # type: ignore[method-assign, assignment]
    error_type.__str__ = describe_both  # type: ignore[method-assign, assignment]
