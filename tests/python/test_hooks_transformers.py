"""Real runs of transformers' Trainer."""

import contextlib
import gc
import io
import logging
import pickle
import time
import weakref

import pytest
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

import lowtide
from hook_support import COPIERS, SPIKE, Hoarder, messages_of, note_collections, spike, stage_counts
from lowtide.hooks.transformers import MemoryCallback
from support import MiB, in_fork

pytestmark = pytest.mark.forked


def trainer_with(callbacks, folder, in_forward=None, trainer_type=Trainer, **options):
    config = GPT2Config(n_layer=1, n_embd=8, n_head=1, n_positions=8, vocab_size=16)
    model = GPT2LMHeadModel(config)
    if in_forward:
        model.register_forward_pre_hook(lambda *_: in_forward(model.training))
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(16, (16, 8))]
    defaults = {"num_train_epochs": 2, "save_strategy": "no", "disable_tqdm": True}
    arguments = TrainingArguments(folder, use_cpu=True, report_to=[], **defaults | options)
    return trainer_type(
        model, arguments, train_dataset=rows, eval_dataset=rows[:2], callbacks=callbacks
    )


def memory_of(metrics):
    return {key: value for key, value in metrics.items() if "_mem_" in key}


def test_the_metrics_agree_with_the_built_in_trackers_on_the_same_run(tmp_path):
    note_collections([])
    kept = []

    def keep_some_and_spike(_):
        kept.append(torch.ones(SPIKE, dtype=torch.uint8))
        brief = torch.ones(SPIKE, dtype=torch.uint8)
        time.sleep(0.1)  # For the tracker's thread to see it.
        del brief

    # Made first, so that both start their init at the same point.
    parts = trainer_with([], tmp_path, keep_some_and_spike, skip_memory_metrics=False, max_steps=1)
    rows = parts.eval_dataset
    trainer = Trainer(
        parts.model, parts.args, train_dataset=rows, eval_dataset=rows, callbacks=[MemoryCallback()]
    )
    ours = memory_of(trainer.train().metrics)
    ours |= memory_of(trainer.evaluate())
    ours |= memory_of(trainer.predict(trainer.eval_dataset).metrics)

    theirs = {}
    trainer._memory_tracker.init_reported = False
    for stage in ("train", "eval", "test"):
        trainer._memory_tracker.update_metrics(stage, theirs)
    assert ours == pytest.approx(theirs, abs=16 * MiB)
    assert ours["eval_mem_cpu_alloc_delta"] == pytest.approx(SPIKE, abs=16 * MiB)
    assert ours["eval_mem_cpu_peaked_delta"] == pytest.approx(SPIKE, abs=16 * MiB)


def test_one_line_gives_integers_that_log_metrics_prints(tmp_path):
    lowtide.install()
    device = Hoarder()

    def grow(_):
        device.allocated += MiB

    trainer = trainer_with([MemoryCallback()], tmp_path, grow)
    messages = messages_of(logging.getLogger("transformers.trainer"))
    metrics = trainer.train().metrics
    assert {type(value) for value in memory_of(metrics).values()} == {int}
    assert metrics["before_init_mem_gpu"] == 100 * MiB
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        trainer.log_metrics("train", metrics)
    assert "train_mem_gpu_alloc_delta = 4MB" in " ".join(printed.getvalue().split())
    assert any(line.startswith("after train: cpu") and "steps 4" in line for line in messages)
    assert "before_init_mem_cpu" not in trainer.evaluate()


def test_evaluation_inside_training_has_its_own_figures(tmp_path):
    lowtide.install()
    reported = []

    class Reporter(TrainerCallback):
        def on_log(self, *_, logs, **__):
            reported.append(set(logs))

    trainer = trainer_with(
        [Reporter(), MemoryCallback()],
        tmp_path,
        lambda training: None if training else spike(),
        eval_strategy="epoch",
        logging_steps=1,
        include_num_input_tokens_seen="all",
    )
    trainer.train()
    assert stage_counts() == {"init": 1, "train": 1, "train/eval": 2}
    first, _ = (row for row in trainer.state.log_history if "eval_loss" in row)
    assert first["eval_mem_cpu_alloc_delta"] + first["eval_mem_cpu_peaked_delta"] > SPIKE / 2
    assert sum("eval_mem_cpu_alloc_delta" in keys for keys in reported) == 2
    assert ["train_mem_cpu_alloc_delta" in keys for keys in reported[-2:]] == [False, True]


@pytest.mark.parametrize(
    ("options", "releases"),
    [({}, 0), ({"release": 3}, 1), ({"release": "epoch"}, 2), ({"collect": True}, 4)],
)
def test_schedules(tmp_path, options, releases):
    device = Hoarder()
    trainer_with([MemoryCallback(**options)], tmp_path, eval_strategy="epoch").train()
    assert device.events.count("empty") == releases


def test_an_exception_closes_the_stages_and_the_next_run_works(tmp_path):
    failures = [KeyboardInterrupt]

    def fail_once(training):
        if failures and not training:
            raise failures.pop()

    trainer = trainer_with([MemoryCallback()], tmp_path, fail_once, eval_strategy="epoch")
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    assert stage_counts() == {"init": 1, "train": 1, "train/eval": 1}
    assert "init_mem_cpu_alloc_delta" in trainer.train().metrics
    assert stage_counts() == {"init": 1, "train": 2, "train/eval": 3}


def test_a_trainer_that_exists_already(tmp_path):
    trainer = trainer_with([], tmp_path, max_steps=1)
    messages = messages_of(logging.getLogger("transformers.trainer"))
    callback = MemoryCallback()
    trainer.add_callback(callback)
    assert memory_of(trainer.train().metrics) == {}
    assert any("attach(trainer)" in line for line in messages)
    callback.attach(trainer)
    keys = set(memory_of(trainer.train().metrics))
    assert keys == {"train_mem_cpu_alloc_delta", "train_mem_cpu_peaked_delta"}
    assert callback.cost.steps == 2


class Subclass(Trainer):
    def evaluate(self, *arguments, **options):
        return super().evaluate(*arguments, **options) | {"evaluated": id(self)}


def copy_or_error(how, trainer):
    try:
        return COPIERS[how](trainer)
    except Exception as error:
        return type(error)


@pytest.mark.parametrize("how", COPIERS)
def test_a_copy_runs_itself_before_during_and_after_a_run(tmp_path, how):
    def copies(callbacks):
        trainer = trainer_with(callbacks, tmp_path, trainer_type=Subclass, max_steps=1)
        found = [copy_or_error(how, trainer)]
        Subclass.floating_point_ops = lambda *_: found.append(copy_or_error(how, trainer)) or 0
        trainer.train()
        return [*found, copy_or_error(how, trainer)]

    # A run changes accelerate's global state, after which no Trainer can be pickled.
    stock = in_fork(lambda: [isinstance(each, Trainer) or each for each in copies([])])
    ours = copies([MemoryCallback()])
    assert [isinstance(each, Trainer) or each for each in ours] == stock
    twins = [each for each in ours if isinstance(each, Trainer)]
    for twin in twins:
        metrics = twin.evaluate()
        assert metrics["evaluated"] == id(twin)
        assert "eval_mem_cpu_alloc_delta" in metrics
    assert len(twins) >= (1 if how == "pickle" else 3)
    assert stage_counts() == {"init": 1, "train": 1, "eval": len(twins)}


def test_a_trainer_is_staged_in_a_process_that_only_unpickles_it(tmp_path):
    def pickled():
        return pickle.dumps(trainer_with([MemoryCallback()], tmp_path, trainer_type=Subclass))

    assert "eval_mem_cpu_alloc_delta" in pickle.loads(in_fork(pickled)).evaluate()


@pytest.mark.parametrize("how", COPIERS)
def test_a_copy_of_a_new_callback_leaves_its_init_stage_alone(tmp_path, how):
    callback = MemoryCallback()
    assert "eval_mem_cpu_alloc_delta" in trainer_with([COPIERS[how](callback)], tmp_path).evaluate()
    assert "init_mem_cpu_alloc_delta" in trainer_with([callback], tmp_path).evaluate()


@pytest.mark.parametrize("method", [None, "train", "evaluate"])
def test_the_model_is_freed_at_once_while_the_callback_lives(tmp_path, method):
    gc.disable()

    def is_freed(callbacks):
        trainer = trainer_with(callbacks, tmp_path, max_steps=1)
        if method:
            getattr(trainer, method)()
        freed = weakref.ref(trainer), weakref.ref(trainer.model)
        del trainer
        return [each() is None for each in freed]

    is_freed([])  # The first run's imports leave cycles that hold their callers' frames.
    assert is_freed([MemoryCallback()]) == is_freed([]) == [True, True]
