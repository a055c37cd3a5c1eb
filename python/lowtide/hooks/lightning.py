"""A callback for Lightning."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lightning.pytorch import Callback, Trainer

from lowtide.hooks._hook import Hook
from lowtide.hooks._policy import Policy

if TYPE_CHECKING:
    from lowtide.hooks._policy import When

__all__ = ["MemoryCallback"]


class MemoryCallback(Hook, Callback):
    """`Trainer(callbacks=[MemoryCallback()])`. It takes the arguments of `lowtide.hooks.Policy`."""

    def __init__(self, release: When = "pressure", **kinds: When) -> None:
        super().__init__(Policy(release, **kinds), "lightning.pytorch")
        self._last_step = 0

    def on_train_start(self, trainer: Trainer, *_: object) -> None:
        self._last_step = trainer.global_step
        self._open_stage("train")

    def on_validation_start(self, trainer: Trainer, *_: object) -> None:
        self._open_stage("sanity_check" if trainer.sanity_checking else "eval")

    def on_test_start(self, *_: object) -> None:
        self._open_stage("test")

    def on_predict_start(self, *_: object) -> None:
        self._open_stage("predict")

    def on_train_batch_end(self, trainer: Trainer, *_: object, **__: object) -> None:
        # The step stands still while gradients accumulate, and jumps with several optimizers.
        for number in range(self._last_step + 1, trainer.global_step + 1):
            self.policy.step(number)
        self._last_step = trainer.global_step
        self.policy.watch()

    def on_validation_batch_end(self, *_: object, **__: object) -> None:
        self.policy.watch()

    on_test_batch_end = on_predict_batch_end = on_validation_batch_end

    def on_train_epoch_end(self, *_: object) -> None:
        self._end_epoch()

    def on_train_end(self, trainer: Trainer, *_: object) -> None:
        if stage := self._close_stage():
            self._log(stage.name)
            peaks = {name: stage[name].peak for name in stage.devices} | {"rss": stage.rss.peak}
            metrics = {
                f"memory/{stage.name}/{name.replace(':', '_')}_peak": peak
                for name, peak in peaks.items()
                if peak is not None
            }
            for logger in trainer.loggers:
                self.policy.attempt("log metrics", logger.log_metrics, metrics, trainer.global_step)

    on_validation_end = on_test_end = on_predict_end = on_train_end

    def on_exception(self, *_: object) -> None:
        while self._open:
            self._close_stage()
        self.teardown()

    def teardown(self, *_: object, **__: object) -> None:
        # For each run, Lightning lends every callback these methods, which hold the model.
        for name in ("log", "log_dict"):
            self.__dict__.pop(name, None)
