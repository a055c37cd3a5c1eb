"""A handler for PyTorch-Ignite."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from ignite.engine import Engine, Events

from lowtide.hooks._hook import Hook
from lowtide.hooks._intercept import Interceptor
from lowtide.hooks._policy import Policy

if TYPE_CHECKING:
    from collections.abc import Callable

    from lowtide.hooks._policy import When

__all__ = ["MemoryHandler"]


class MemoryHandler(Hook):
    """`MemoryHandler().attach(trainer)`. It takes the arguments of `lowtide.hooks.Policy`."""

    def __init__(self, release: When = "pressure", **kinds: When) -> None:
        super().__init__(Policy(release, **kinds), "ignite")

    def attach(self, engine: Engine, name: str = "train") -> None:
        """Makes each run of `engine` a stage called `name`. One handler may serve many engines."""
        if any(each.handler is self for each in _attachments(engine)):
            raise ValueError("this handler is already attached to this engine. Attach it once.")
        attachment = _Attachment(self, name)
        engine.add_event_handler(Events.ITERATION_COMPLETED, attachment)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._end_epoch)
        _interceptor.attach(attachment, engine)


class _Attachment:
    """A handler's place on one engine. It knows the engine only while that runs."""

    def __init__(self, handler: MemoryHandler, name: str) -> None:
        self.handler = handler
        self._name = name
        self._running: Engine | None = None

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_running": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)
        _interceptor.install(self)  # This may be a new process.

    # For a handler that takes the engine, Ignite keeps a weak reference. That cannot be pickled,
    # and in a deep copy it still leads to the original.
    def __call__(self) -> None:
        self.handler.policy.step(self._running.state.iteration if self._running else None)

    def around(
        self, engine: Engine, _: str, run: Callable[..., Any], /, *arguments: Any, **options: Any
    ) -> Any:
        """Closes the stage on an exception too. Handling EXCEPTION_RAISED would swallow it."""
        handler = self.handler
        outer = self._running, handler.policy.logger
        self._running, handler.policy.logger = engine, engine.logger
        handler._open_stage(self._name)
        try:
            return run(*arguments, **options)
        finally:
            handler._close_stage()
            handler._log(self._name)
            self._running, handler.policy.logger = outer


def _attachments(engine: Engine) -> list[_Attachment]:
    handlers = getattr(engine, "_event_handlers", {}).get(Events.ITERATION_COMPLETED, ())
    # HandlersTimeProfiler replaces each handler with a wrapper.
    unwrapped = (inspect.unwrap(handler) for handler, *_ in handlers)
    return [handler for handler in unwrapped if isinstance(handler, _Attachment)]


_interceptor = Interceptor(Engine, ["run"], _attachments)
