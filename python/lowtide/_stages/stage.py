"""Stages, and the tree in which their runs add up. `open` and `__exit__` are hot paths."""

from __future__ import annotations

import gc
from contextvars import ContextVar

from lowtide._control.pools import empty_cache
from lowtide._core import Node, Run
from lowtide.accelerators import host, in_use

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any, TypeVar

    from lowtide._stages.figures import Figures, Result, Rss
    from lowtide._stages.tree import StageTree
    from lowtide._stages.watching import RunWatches
    from lowtide.accelerators.protocol import DeviceName

    Function = TypeVar("Function", bound=Callable[..., Any])

_root = Node()
# The run that this thread or task opened last. It may have closed since, from any context.
_latest: ContextVar[Run | None] = ContextVar("lowtide_stage", default=None)


class Stage:
    """Measures every device in use, as a `with` block, a decorator, or from `open` to `close`.

    With `collect`, it first collects garbage and empties the caches. Its figures are those of its
    latest run, and keep changing until that run closes.
    """

    __module__ = "lowtide"
    __slots__ = ("_collect", "_run", "name")

    def __init__(self, name: str, collect: bool = False) -> None:
        if not isinstance(name, str):
            raise TypeError(f'a stage needs a name, as in lowtide.stage("train"), not {name!r}')
        self.name = name
        self._collect = collect
        self._run: Run | None = None

    def open(self) -> Stage:
        if self._run is not None and self._run.is_open:
            raise RuntimeError(
                f"stage {self.name!r} is open already. Close it, or call lowtide.stage again."
            )
        if self._collect:
            gc.collect()
            empty_cache()
        run = self._run = Run(self.name, _latest.get())
        _latest.set(run)
        if (devices := in_use()) or not host.is_managed():
            _watching(run).begin(devices)
        return self

    def close(self) -> None:
        """Any thread may close a stage, in any order. Closing again changes nothing."""
        self.__exit__(None, None, None)

    __enter__ = open

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        run = self._run
        if run is None or (node := run.finish(host.is_managed(), _root)) is None:
            return
        if (devices := in_use()) or run.watching:
            _watching(run).end(devices, node.accelerators)

    def __call__(self, function: Function) -> Function:
        """Measures each call of a function, a coroutine function or a generator function."""
        from lowtide._stages.decorator import decorate

        return decorate(function, self._open_copy)

    def __getitem__(self, device: DeviceName) -> Figures:
        return self._result()[device]

    def __iter__(self) -> Iterator[str]:
        return iter(self.devices)

    @property
    def devices(self) -> list[str]:
        return [*self._result().devices]

    @property
    def rss(self) -> Rss:
        return self._result().rss

    @property
    def seconds(self) -> float:
        return self._result().seconds

    @property
    def spilled(self) -> int:
        """The bytes that all devices wrote to the level below."""
        return self._result().spilled

    @property
    def stalled(self) -> float:
        """The seconds that the program's threads waited for spilling."""
        return self._result().stalled

    def to_dict(self) -> dict[str, Any]:
        return self._result().to_dict()

    def __repr__(self) -> str:
        if self._run is None:
            return f"<stage {self.name!r}, not yet opened>"
        state = "open for" if self._run.is_open else "took"
        return f"<stage {self.name!r} {state} {self._result().describe()}>"

    def _repr_html_(self) -> str | None:
        from lowtide._stages.tree import StageTree

        if self._run is None or self._run.is_open:
            return None  # The plain text says so.
        return StageTree.of_one(self._result())._repr_html_()

    def _open_copy(self) -> Stage:
        """Calls of a decorated function may recurse or overlap, so each has a stage of its own."""
        copy = Stage(self.name, self._collect).open()
        self._run = copy._run
        return copy

    def _result(self) -> Result:
        from lowtide._stages.figures import Result

        if (run := self._run) is None:
            raise RuntimeError(f"stage {self.name!r} has no figures until it is opened")
        if run.is_open and (devices := in_use()):
            _watching(run).refresh(devices)
        watched = run.watching.figures() if run.watching else {}
        return Result.of(self.name, run.read(host.is_managed()), watched)


stage = Stage


def _watching(run: Run) -> RunWatches:
    watching: RunWatches | None = run.watching
    if watching is None:
        from lowtide._stages.watching import RunWatches

        watching = run.watching = RunWatches()
    return watching


def stages() -> StageTree:
    """Every finished run so far, added up by name under its parents."""
    from lowtide._stages.tree import StageTree

    return StageTree.of(_root)


def has_stages() -> bool:
    return bool(_root.children)


def reset_stages() -> None:
    """Empties the tree. A stage that is open goes on, and joins the tree as it closes."""
    _root.children.clear()
