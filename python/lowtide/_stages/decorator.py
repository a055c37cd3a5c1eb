"""Measures each call of a function as a run of a stage."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, Protocol, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class Closable(Protocol):
    def close(self) -> None: ...


def decorate(function: Function, start: Callable[[], Closable]) -> Function:
    """A coroutine's or generator's run covers its execution, not the call that creates it."""
    if not callable(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"a stage cannot decorate {function!r}. Use it in a `with` block instead.")

    def call(*arguments: Any, **keywords: Any) -> Any:
        with closing(start()):
            return function(*arguments, **keywords)

    async def wait(*arguments: Any, **keywords: Any) -> Any:
        with closing(start()):
            return await function(*arguments, **keywords)

    def generate(*arguments: Any, **keywords: Any) -> Generator[Any, Any, Any]:
        with closing(start()):
            return (yield from function(*arguments, **keywords))

    wrapper: Callable[..., Any] = call
    if inspect.iscoroutinefunction(function):
        wrapper = wait
    elif inspect.isgeneratorfunction(function):
        wrapper = generate
    return cast(Function, functools.wraps(function)(wrapper))
