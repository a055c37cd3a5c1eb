"""Calls a function once a module has been imported, without importing it. Runs on Python 3.6."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


def after_import(name: str, callback: "Callable[[], None]") -> None:
    """Calls `callback` now if `name` is imported, and otherwise as the last step of its import."""
    if sys.modules.get(name) is not None:
        callback()
    else:
        sys.meta_path.insert(0, _Finder(name, callback))


class _Finder:
    """Asks the later finders of `sys.meta_path` for the module, and wraps its loader.

    It is never removed: that could make an import in another thread skip a finder.
    """

    def __init__(self, name: str, callback: "Callable[[], None]") -> None:
        self._name = name
        self._callback = callback

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name != self._name:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                # A bare folder with the module's name has no loader, and is not the module.
                if spec.loader is not None:
                    spec.loader = _Loader(spec, self._callback)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """Calls back after the module has run, so that `find_spec` alone triggers nothing."""

    def __init__(self, spec: "ModuleSpec", callback: "Callable[[], None]") -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._callback = callback

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        self._callback()
