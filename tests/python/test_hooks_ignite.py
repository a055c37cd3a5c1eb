"""Real Ignite runs."""

import functools
import gc
import inspect
import pickle
import weakref
from unittest import mock

import pytest
import torch
from ignite.engine import Engine, Events, create_supervised_evaluator, create_supervised_trainer
from ignite.handlers import HandlersTimeProfiler

import lowtide
from doc_examples import blocks
from hook_support import (
    COPIERS,
    SPIKE,
    Hoarder,
    messages_of,
    read_at_every_step,
    spike,
    stage_counts,
)
from lowtide.hooks.ignite import MemoryHandler
from support import in_fork

pytestmark = pytest.mark.forked


def batches():
    return [(torch.randn(2, 4), torch.randn(2, 1)) for _ in range(3)]


def engines(handler):
    lowtide.install()
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    trainer = create_supervised_trainer(model, optimizer, torch.nn.MSELoss())
    evaluator = create_supervised_evaluator(model)
    handler.attach(trainer)
    handler.attach(evaluator, "eval")
    trainer.add_event_handler(Events.EPOCH_COMPLETED, lambda: evaluator.run(batches()))
    return trainer, evaluator


def test_runs_are_stages_and_each_engine_logs():
    handler = MemoryHandler()
    trainer, evaluator = engines(handler)
    evaluator.add_event_handler(Events.STARTED, spike)
    training, evaluation = messages_of(trainer.logger), messages_of(evaluator.logger)
    assert trainer.run(batches(), max_epochs=2).iteration == 6
    assert stage_counts() == {"train": 1, "train/eval": 2}
    (train,) = lowtide.stages().to_dict()["stages"]
    assert train["stages"][0]["devices"]["cpu"]["peak"] >= SPIKE
    assert sum(line.startswith("after eval: cpu") for line in evaluation) == 2
    assert training[-1].startswith("after train: cpu")
    assert "releases 0" in training[-1]


@pytest.mark.parametrize(("release", "releases"), [("pressure", 0), (4, 1), ("epoch", 4)])
def test_schedules(release, releases):
    handler = MemoryHandler(release)
    device = Hoarder()
    engines(handler)[0].run(batches(), max_epochs=2)
    assert device.events == releases * ["garbage", "empty"]


def test_pressure_in_the_middle_of_an_epoch_is_relieved():
    read_at_every_step()
    trainer, _ = engines(MemoryHandler())
    device = Hoarder()
    trainer.add_event_handler(Events.ITERATION_STARTED(once=2), lambda: device.use(900))
    trainer.run(batches())
    assert device.events == ["garbage", "empty"]


def test_an_exception_closes_the_stages_and_is_raised():
    trainer, evaluator = engines(MemoryHandler())
    evaluator.add_event_handler(Events.ITERATION_STARTED, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        trainer.run(batches())
    assert stage_counts() == {"train": 1, "train/eval": 1}


def test_the_users_own_exception_handler_still_decides():
    trainer, _ = engines(MemoryHandler())
    caught = []
    trainer.add_event_handler(Events.ITERATION_STARTED, lambda: 1 / 0)
    trainer.add_event_handler(Events.EXCEPTION_RAISED, lambda _, error: caught.append(error))
    trainer.run(batches())
    assert [type(error) for error in caught] == [ZeroDivisionError]
    assert stage_counts()["train"] == 1


def test_attaching_twice_is_refused():
    handler = MemoryHandler()
    with pytest.raises(ValueError, match="already attached"):
        handler.attach(engines(handler)[0])


IN_NEXT_STEP = []


def train_step(engine, batch):
    if IN_NEXT_STEP:
        IN_NEXT_STEP.pop()()
    return 0.0


class Subclass(Engine):
    def run(self, *arguments, **options):
        return super().run(*arguments, **options)


@pytest.mark.parametrize("how", COPIERS)
@pytest.mark.parametrize("engine_type", [Engine, Subclass])
def test_a_copy_runs_itself_before_during_and_after_a_run(engine_type, how):
    Engine.interrupt_resume_enabled = False  # Or else Ignite itself holds a generator in a run.
    device = Hoarder()
    engine = engine_type(train_step)
    MemoryHandler(2).attach(engine)

    def run_a_copy():
        state, steps = engine.state, engine.state.iteration
        twin = COPIERS[how](engine)
        twin.state, twin._dataloader_iter, twin._init_iter = type(state)(), None, None
        device.events.clear()
        assert twin.run([0] * 5) is twin.state
        assert (twin.state.iteration, device.events.count("empty")) == (5, 2)
        assert (engine.state, state.iteration) == (state, steps)

    run_a_copy()
    IN_NEXT_STEP.append(run_a_copy)
    assert engine.run([0] * 3).iteration == 3
    run_a_copy()
    assert stage_counts() == {"train": 3, "train/train": 1}


def test_an_engine_is_staged_in_a_process_that_only_unpickles_it():
    def pickled():
        engine = Subclass(train_step)
        MemoryHandler().attach(engine)
        return pickle.dumps(engine.run)

    assert pickle.loads(in_fork(pickled))([0]).iteration == 1
    assert stage_counts() == {"train": 1}


def test_other_engines_are_as_they_were_and_so_is_the_class_once_the_last_hook_is_freed():
    run, plain, engine = Engine.run, Engine(train_step), Engine(train_step)
    MemoryHandler().attach(engine)
    assert inspect.signature(Engine.run) == inspect.signature(run)
    assert (type(engine), vars(engine).keys()) == (Engine, vars(plain).keys())
    assert plain.run([0]).iteration == 1
    twin = COPIERS["pickle"](engine)
    del engine
    twin.run([0])
    assert stage_counts() == {"train": 1}
    del twin
    assert vars(Engine)["run"] is run


def test_the_method_in_the_class_is_a_function_like_any_other():
    engine = Engine(train_step)
    MemoryHandler().attach(engine)
    assert vars(Engine)["run"](engine, [0]).iteration == 1
    assert pickle.loads(pickle.dumps(Engine.run)) is Engine.run
    with mock.patch.object(Engine, "run", autospec=True, side_effect=Engine.run) as spy:
        engine.run([0])
    spy.assert_called_once_with(engine, [0])
    assert stage_counts() == {"train": 2}


@pytest.mark.parametrize("engine_type", [Engine, Subclass])
def test_a_run_is_one_stage_when_other_code_wraps_the_method_again(engine_type):
    engine, later, calls = engine_type(train_step), engine_type(train_step), []
    MemoryHandler().attach(engine)
    run = engine_type.run

    @functools.wraps(run)
    def traced(self, *arguments):
        calls.append(self)
        return run(self, *arguments)

    engine_type.run = traced
    engine.run([0])
    later.run = functools.partial(later.run)
    for _ in range(2):
        MemoryHandler().attach(later, "later")
    engine.run([0])
    later.run([0])
    assert calls == [engine, engine, later]
    assert stage_counts() == {"train": 2, "later": 1, "later/later": 1}


@pytest.mark.parametrize("hooked", [False, True])
def test_a_class_that_cloudpickle_copies_works_in_both_processes(hooked):
    cloudpickle = pytest.importorskip("cloudpickle")

    def pickled():
        class Local(Engine):
            def run(self, *arguments):
                return super().run(*arguments)

        engine = Local(train_step)
        MemoryHandler().attach(engine)
        data = cloudpickle.dumps(engine if hooked else Local(train_step))
        pickle.loads(data)  # It sets the attributes of the class that is here.
        engine.run([0])
        assert stage_counts() == {"train": 1}
        return data

    copy = pickle.loads(in_fork(pickled))
    assert inspect.isfunction(vars(type(copy))["run"])
    assert copy.run([0]).iteration == 1
    assert stage_counts() == ({"train": 1} if hooked else {})


def test_a_method_that_calls_itself_is_a_stage_each_time():
    class Twice(Engine):
        def run(self, data, again=True):
            return self.run(data, again=False) if again else super().run(data)

    engine = Twice(train_step)
    MemoryHandler().attach(engine)
    engine.run([0])
    assert stage_counts() == {"train": 1, "train/train": 1}


def test_runs_are_stages_under_ignites_profiler():
    handler, engine = MemoryHandler(), Engine(train_step)
    handler.attach(engine)
    HandlersTimeProfiler().attach(engine)
    for _ in range(2):
        engine.run([0])
    assert stage_counts() == {"train": 2}
    with pytest.raises(ValueError, match="already attached"):
        handler.attach(engine)


def test_a_run_that_the_program_has_replaced_is_a_stage():
    engine = Engine(train_step)
    engine.run = functools.partial(engine.run, max_epochs=2)
    MemoryHandler().attach(engine)
    assert engine.run([0]).iteration == 2
    assert stage_counts() == {"train": 1}


@pytest.mark.parametrize("runs", [0, 1])
def test_an_engine_is_freed_at_once_while_its_handler_lives(runs):
    gc.disable()
    handler, engine = MemoryHandler(), Engine(train_step)
    handler.attach(engine)
    for _ in range(runs):
        engine.run([0])
    freed = weakref.ref(engine)
    del engine
    assert freed() is None


def test_the_manuals_line_beside_the_common_handlers_collects_and_then_empties():
    [example] = [code for code in blocks("docs/hooks.md", "python") if "setup_common" in code]
    names = {"Engine": Engine, "MemoryHandler": MemoryHandler, "train_step": train_step}
    exec(example, names)
    device = Hoarder()
    device.use(100)
    names["trainer"].run([0] * 3, max_epochs=2)
    assert device.events == 2 * ["garbage", "empty"]
    assert device.reserved == device.allocated
