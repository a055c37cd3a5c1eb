"""Lets a hook run around a trainer's methods, where the framework has no event for the purpose.

A wrapper stored on the trainer would have to refer to it. The trainer would then be freed only by
the garbage collector, and its copies would run the original. So the method is replaced in the
class, by a descriptor that asks each object for its hooks. An object that has none gets the
original method, and so does the class itself.
"""

from __future__ import annotations

import functools
from types import MethodType
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence


class Around(Protocol):
    def around(
        self, owner: Any, name: str, method: Callable[..., Any], /, *arguments: Any, **options: Any
    ) -> Any:
        """Is called in place of `method`, which is `owner`'s method of that name."""


class Interceptor:
    """Routes some methods of `base` and its subclasses through the hooks that an object has."""

    def __init__(
        self, base: type, names: Sequence[str], hooks_of: Callable[[Any], Sequence[Around]]
    ) -> None:
        self._base = base
        self._names = names
        self._hooks_of = hooks_of

    def install(self) -> None:
        """Covers the subclasses that exist now. Idempotent."""
        classes = [self._base]
        for each in classes:
            classes += each.__subclasses__()
            for name in self._names:
                definer = _definer(each, name)
                method = vars(definer)[name]
                if hasattr(method, "__get__") and not isinstance(method, _Method):
                    setattr(definer, name, _Method(name, method, self._hooks_of))

    def attach(self, hook: Around, owner: object) -> None:
        """Also covers methods that the program has replaced on `owner`, which hide its class's."""
        self.install()
        own = vars(owner)
        for name in own.keys() & self._names:
            own[name] = functools.partial(hook.around, owner, name, own[name])


class _Method:
    def __init__(self, name: str, method: Any, hooks_of: Callable[[Any], Sequence[Around]]) -> None:
        @functools.wraps(method)
        def hooked(owner: object, /, *arguments: object, **options: object) -> object:
            call = method.__get__(owner, type(owner))
            for hook in hooks_of(owner):
                call = functools.partial(hook.around, owner, name, call)
            return call(*arguments, **options)

        hooked.__name__ = name  # A bound method is pickled by it.
        self._name = name
        self._method = method
        self._hooked = hooked
        self._hooks_of = hooks_of

    def __get__(self, owner: object, cls: type | None = None) -> Any:
        if owner is not None and self._hooks_of(owner) and not self._is_overridden(type(owner)):
            return MethodType(self._hooked, owner)
        return self._method.__get__(owner, cls)

    def _is_overridden(self, cls: type) -> bool:
        """If so, this call comes through `super()`, and the hooks are already around it."""
        return vars(_definer(cls, self._name))[self._name] is not self


def _definer(cls: type, name: str) -> type:
    return next(each for each in cls.__mro__ if name in vars(each))
