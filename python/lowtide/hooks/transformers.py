"""A callback for transformers' Trainer, with the metrics of its TrainerMemoryTracker."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

from transformers import Trainer, TrainerCallback, TrainerState, TrainingArguments

from lowtide.accelerators.table import HOST
from lowtide.hooks._hook import Hook
from lowtide.hooks._intercept import Interceptor
from lowtide.hooks._policy import Policy

if TYPE_CHECKING:
    from collections.abc import Callable

    from lowtide._stages.stage import Stage
    from lowtide.hooks._policy import When

__all__ = ["MemoryCallback"]

_STAGE_OF_METHOD = {"train": "train", "evaluate": "eval", "predict": "test"}


class MemoryCallback(Hook, TrainerCallback):
    """`Trainer(..., callbacks=[MemoryCallback()])`. It takes `lowtide.hooks.Policy`'s arguments.

    The stage "init" runs from this call to the end of the Trainer's. With `collect`, it
    collects garbage and empties the cache as each outermost stage starts and ends.
    """

    def __init__(self, release: When = "pressure", *, collect: bool = False, **kinds: When) -> None:
        super().__init__(Policy(release, **kinds), "transformers.trainer")
        self._collect = collect
        self._unreported: dict[str, int] = {}
        self._calls: list[_Call] = []
        self._attached = False
        self._begin("init")
        self._initialising = True
        if init := self._open[0]:
            weakref.finalize(self, init.close)  # In case no Trainer is ever completed.

    def __getstate__(self) -> dict[str, object]:
        running = {"_calls": [], "_initialising": False}
        return super().__getstate__() | running | {"_unreported": {**self._unreported}}

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)
        _interceptor.install(self)  # This may be a new process.

    def attach(self, trainer: Trainer) -> None:
        """Adds this callback to a Trainer that exists already. There are then no init metrics."""
        self._end_init()
        if self in _callbacks(trainer):
            return
        if self not in trainer.callback_handler.callbacks:
            trainer.add_callback(self)
        self._attached = True
        _interceptor.attach(self, trainer)

    def on_init_end(self, args: TrainingArguments, *_: object, **__: object) -> None:
        if (stage := self._end_init()) is not None:
            self._unreported = _metrics(stage, args)
        self._attached = True
        _interceptor.install(self)

    def on_train_begin(self, *_: object, **__: object) -> None:
        self._end_init()
        if not self._calls:
            self.policy.logger.warning(
                "lowtide marks no stages and adds no metrics in this run. Pass the callback to "
                "Trainer(callbacks=...), or use MemoryCallback().attach(trainer)."
            )

    def on_step_end(self, args: object, state: TrainerState, *_: object, **__: object) -> None:
        self.policy.step(state.global_step)

    def on_prediction_step(self, *_: object, **__: object) -> None:
        self.policy.watch()

    on_substep_end = on_prediction_step

    def on_epoch_end(self, *_: object, **__: object) -> None:
        self._end_epoch()

    def around(
        self,
        trainer: Trainer,
        name: str,
        method: Callable[..., Any],
        /,
        *arguments: Any,
        **options: Any,
    ) -> Any:
        """Runs a method of the Trainer. No event marks an exception or a new evaluation."""
        if name == "log":
            self._add_metrics(arguments[0] if arguments else options["logs"], trainer)
            return method(*arguments, **options)
        call = _Call(_STAGE_OF_METHOD[name])
        self._begin(call.name)
        self._calls.append(call)
        try:
            result = method(*arguments, **options)
            metrics = self._finish(call, trainer)
        finally:
            self._calls.pop()
            if call.metrics is None:
                self._close_stage()
        # A subclass may return anything.
        if isinstance(returned := getattr(result, "metrics", result), dict):
            returned.update(metrics)
        return result

    def _add_metrics(self, logs: dict[str, float], trainer: Trainer) -> None:
        """Ends a stage as its last metrics are logged, so that every reporter gets the figures."""
        if self._calls and self._calls[-1].ends_with(logs):
            logs.update(self._finish(self._calls[-1], trainer))

    def _finish(self, call: _Call, trainer: Trainer) -> dict[str, int]:
        if call.metrics is None:
            stage = self._end()
            call.metrics = {} if stage is None else _metrics(stage, trainer.args)
            if not self._open:
                call.metrics |= self._unreported
                self._unreported = {}
            self._log(call.name)
        return call.metrics

    def _begin(self, name: str) -> None:
        if self._collect and not self._open:
            self.policy.release()
        self._open_stage(name)

    def _end(self) -> Stage | None:
        if self._collect and len(self._open) == 1:
            self.policy.release()
        return self._close_stage()

    def _end_init(self) -> Stage | None:
        initialising, self._initialising = self._initialising, False
        return self._end() if initialising else None


class _Call:
    """A running call of train, evaluate or predict. It has its metrics once its stage is closed."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.metrics: dict[str, int] | None = None

    def ends_with(self, logs: dict[str, float]) -> bool:
        if self.name == "train":
            # Not train_runtime alone, which every log has while tokens are being counted.
            return "train_runtime" in logs and "total_flos" in logs
        return any(key.endswith("_runtime") for key in logs)


def _callbacks(trainer: Trainer) -> list[MemoryCallback]:
    handler = getattr(trainer, "callback_handler", None)  # It may be under construction.
    callbacks = getattr(handler, "callbacks", ())
    return [each for each in callbacks if isinstance(each, MemoryCallback) and each._attached]


_interceptor = Interceptor(Trainer, [*_STAGE_OF_METHOD, "log"], _callbacks)


def _metrics(stage: Stage, args: TrainingArguments) -> dict[str, int]:
    """The tracker's "cpu" is the process's RSS, and its "gpu" the Trainer's accelerator."""
    sources = {"cpu": (stage.rss.start, stage.rss.end, stage.rss.peak)}
    if accelerators := [name for name in stage.devices if name != HOST]:
        own = str(args.device)
        gpu = stage[own if own in accelerators else accelerators[0]]
        sources["gpu"] = gpu.start, gpu.end, gpu.peak
    metrics = {}
    for source, (start, end, peak) in sources.items():
        if start is None or end is None:
            continue
        metrics[f"{stage.name}_mem_{source}_alloc_delta"] = end - start
        if peak is not None:
            metrics[f"{stage.name}_mem_{source}_peaked_delta"] = max(0, peak - end)
        if stage.name == "init":
            metrics[f"before_init_mem_{source}"] = start
    return metrics
