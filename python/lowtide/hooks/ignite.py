"""A handler for PyTorch-Ignite."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from ignite.engine import Engine, Events

from lowtide.hooks._hook import Hook
from lowtide.hooks._policy import Policy

if TYPE_CHECKING:
    from lowtide.hooks._policy import When

__all__ = ["MemoryHandler"]


class MemoryHandler(Hook):
    """`MemoryHandler().attach(trainer)`. It takes the arguments of `lowtide.hooks.Policy`."""

    def __init__(self, release: When = "pressure", **kinds: When) -> None:
        super().__init__(Policy(release, **kinds), "ignite")

    def attach(self, engine: Engine, name: str = "train") -> None:
        """Makes each run of `engine` a stage called `name`. One handler may serve many engines."""
        if engine.has_event_handler(self._after_iteration):
            raise ValueError("this handler is already attached to this engine. Attach it once.")
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._after_iteration)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._end_epoch)
        run = engine.run

        # `run` is wrapped so that the stage closes on an exception. Handling EXCEPTION_RAISED
        # instead would stop the engine from raising it.
        @functools.wraps(run)
        def staged_run(*arguments: object, **options: object) -> object:
            outer_logger = self.policy.logger
            self.policy.logger = engine.logger
            self._open_stage(name)
            try:
                return run(*arguments, **options)
            finally:
                self._close_stage()
                self._log(name)
                self.policy.logger = outer_logger

        engine.run = staged_run

    def _after_iteration(self, engine: Engine) -> None:
        self.policy.step(engine.state.iteration)
