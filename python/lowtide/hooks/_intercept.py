"""Lets a hook run around a trainer's methods, where the framework has no event for the purpose.

A wrapper stored on the trainer would have to refer to it. The trainer would then be freed only by
the garbage collector, and its copies would run the original. So the method is wrapped in the class,
for as long as any hook lives. The wrapper asks each object for its hooks. It is a plain function,
so that other code can inspect it, pickle it or wrap it again.
"""

from __future__ import annotations

import functools
import threading
import weakref
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    HooksOf = Callable[[Any], Sequence["Around"]]


class Around(Protocol):
    def around(
        self, owner: Any, name: str, method: Callable[..., Any], /, *arguments: Any, **options: Any
    ) -> Any:
        """Is called in place of `method`, which is `owner`'s method of that name."""


class Interceptor:
    """Routes some methods of `base` and its subclasses through the hooks that an object has."""

    def __init__(self, base: type, names: Sequence[str], hooks_of: HooksOf) -> None:
        self._base = base
        self._names = names
        self._hooks_of = hooks_of
        self._lock = threading.RLock()  # The garbage collector may free a hook while it is held.
        self._hooks: set[int] = set()  # The ids of those that live.
        self._changed: weakref.WeakSet[type] = weakref.WeakSet()

    def install(self, hook: Around) -> None:
        """Covers the subclasses that exist now, at least until `hook` is freed. Idempotent."""
        with self._lock:
            if id(hook) not in self._hooks:
                self._hooks.add(id(hook))
                weakref.finalize(hook, self._forget, id(hook)).atexit = False
            classes = [self._base]
            for each in classes:
                classes += type.__subclasses__(each)
                for name in self._names:
                    self._wrap(_definer(each, name), name)

    def attach(self, hook: Around, owner: object) -> None:
        """Also covers methods that the program has replaced on `owner`, which hide its class's."""
        self.install(hook)
        own = vars(owner)
        for name in own.keys() & self._names:
            route = _Route(name, self._hooks_of)
            own[name] = functools.partial(route.call, owner, own[name])

    def _wrap(self, cls: type, name: str) -> None:
        method = vars(cls)[name]
        if not hasattr(method, "__get__") or isinstance(method, (staticmethod, classmethod)):
            return
        self._changed.add(cls)
        if not _is_wrapper(method):
            setattr(cls, name, _wrapper(method, _Route(name, self._hooks_of)))

    def _forget(self, hook_id: int) -> None:
        """A wrapper that other code has wrapped must stay. It then only passes calls on."""
        with self._lock:
            self._hooks.remove(hook_id)
            while self._changed and not self._hooks:
                cls = self._changed.pop()
                for name in self._names:
                    if _is_wrapper(vars(cls).get(name)):
                        setattr(cls, name, vars(cls)[name].__wrapped__)


class _Running(threading.local):
    def __init__(self) -> None:
        self.routes: dict[tuple[int, str], _Route] = {}  # By the owner's id and the method's name.


_running = _Running()


class _Route:
    """One wrapper's way through the hooks.

    A call may pass several wrappers, through `super()` or other code's wrappers, and only the first
    runs the hooks. If it comes to that one again, the method has called itself: a new call.
    """

    def __init__(self, name: str, hooks_of: HooksOf) -> None:
        self.name = name
        self._hooks_of = hooks_of

    def call(
        self, owner: object, method: Callable[..., Any], /, *arguments: Any, **options: Any
    ) -> Any:
        key, routes = (id(owner), self.name), _running.routes
        outer = routes.get(key)
        hooks = self._hooks_of(owner) if outer in (None, self) else ()
        for hook in hooks:
            method = functools.partial(hook.around, owner, self.name, method)
        if outer is not None or not hooks:
            return method(*arguments, **options)
        routes[key] = self
        try:
            return method(*arguments, **options)
        finally:
            del routes[key]


def _wrapper(method: Any, route: _Route) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(owner: object, /, *arguments: object, **options: object) -> object:
        return route.call(owner, method.__get__(owner, type(owner)), *arguments, **options)

    wrapper.__name__ = route.name  # A bound method is pickled by it.
    vars(wrapper)["_lowtide_wraps"] = method
    return wrapper


def _is_wrapper(method: object) -> bool:
    """`functools.wraps` copies the mark to other code's wrappers, but they wrap something else."""
    attributes = getattr(method, "__dict__", {})
    mark = attributes.get("_lowtide_wraps")
    return mark is not None and mark is attributes.get("__wrapped__")


def _definer(cls: type, name: str) -> type:
    return next(each for each in cls.__mro__ if name in vars(each))
