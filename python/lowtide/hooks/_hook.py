"""What the frameworks' hooks share: a policy, the stages that are open, and the log."""

from __future__ import annotations

import contextlib
import logging
import time
from typing import TYPE_CHECKING

from lowtide._measure.state import memory_line
from lowtide._stages.stage import Stage
from lowtide.hooks._policy import Cost, Policy

if TYPE_CHECKING:
    from collections.abc import Iterator


class Hook:
    def __init__(self, policy: Policy, logger_name: str) -> None:
        policy.logger = logging.getLogger(logger_name)
        self.policy = policy
        # None stands for a stage that failed to open.
        self._open: list[Stage | None] = []

    def __getstate__(self) -> dict[str, object]:
        """The open stages belong to the run in progress, which a copy is no part of."""
        return self.__dict__ | {"_open": []}

    @property
    def cost(self) -> Cost:
        return self.policy.cost

    def _open_stage(self, name: str) -> None:
        with self._timed():
            self._open.append(self.policy.attempt("open a stage", Stage(name).open))

    def _close_stage(self) -> Stage | None:
        """Closes the innermost stage. Returns it, unless it never opened."""
        stage = self._open.pop() if self._open else None
        if stage is not None:
            with self._timed():
                self.policy.attempt("close a stage", stage.close)
        return stage

    def _end_epoch(self) -> None:
        self.policy.epoch()
        self._log("an epoch")

    def _log(self, what: str) -> None:
        if not self.policy.logger.isEnabledFor(logging.INFO):
            return
        with self._timed():
            if line := self.policy.attempt("read the devices", memory_line):
                self.policy.logger.info("after %s: %s; hook: %s", what, line, self.cost)

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.cost.seconds += time.perf_counter() - start
