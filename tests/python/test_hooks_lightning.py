"""Real Lightning runs."""

import csv
import gc
import logging
import pickle
import weakref

import pytest
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.loggers import CSVLogger

import lowtide
from hook_support import COPIERS, SPIKE, Hoarder, messages_of, spike, stage_counts
from lowtide.hooks.lightning import MemoryCallback

pytestmark = pytest.mark.forked


class Model(LightningModule):
    def __init__(self, validate=lambda: None):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
        self.validate = validate

    def forward(self, batch):
        return self.layer(batch).square().mean()

    def training_step(self, batch):
        return self(batch)

    test_step = training_step

    def validation_step(self, batch):
        self.validate()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def batches():
    return torch.utils.data.DataLoader(torch.randn(4, 4))


def trainer_with(callback, logger=False, **options):
    lowtide.install()
    return Trainer(
        accelerator="cpu",
        callbacks=[callback],
        logger=logger,
        max_epochs=2,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
        **options,
    )


def test_every_loop_is_a_stage_and_reaches_the_loggers(tmp_path):
    messages = messages_of(logging.getLogger("lightning.pytorch"))
    trainer = trainer_with(MemoryCallback(), CSVLogger(tmp_path, name="", version=""))
    model = Model(validate=spike)
    trainer.fit(model, batches(), batches())
    with open(tmp_path / "metrics.csv") as file:
        peaks = [row["memory/eval/cpu_peak"] for row in csv.DictReader(file)]
    assert [int(peak) >= SPIKE for peak in peaks if peak] == [True, True]
    trainer.test(model, batches(), verbose=False)
    trainer.predict(model, batches())
    expected = {"sanity_check": 1, "train": 1, "train/eval": 2, "test": 1, "predict": 1}
    assert stage_counts() == expected
    assert any(line.startswith("after train: cpu") and "steps 8" in line for line in messages)


@pytest.mark.parametrize(("release", "releases"), [("pressure", 0), (1, 4), ("epoch", 2)])
def test_schedules_count_optimizer_steps(release, releases):
    device = Hoarder()
    callback = pickle.loads(pickle.dumps(MemoryCallback(release)))  # As ddp_spawn does.
    trainer_with(callback, accumulate_grad_batches=2).fit(Model(), batches(), batches())
    assert device.events.count("empty") == callback.cost.releases == releases


def test_an_exception_closes_the_stages_and_is_raised():
    trainer = trainer_with(MemoryCallback(), num_sanity_val_steps=0)
    with pytest.raises(ZeroDivisionError):
        trainer.fit(Model(validate=lambda: 1 / 0), batches(), batches())
    assert stage_counts() == {"train": 1, "train/eval": 1}


class Copying(Model):
    """Copies its Trainer in the middle of a run."""

    how = None
    twins = ()

    def __init__(self):
        super().__init__(validate=int)

    def on_train_epoch_start(self):
        if how := Copying.how:
            Copying.how = None
            Copying.twins += (COPIERS[how](self.trainer),)


@pytest.mark.parametrize("how", COPIERS)
def test_a_copy_runs_itself_before_during_and_after_a_run(how):
    trainer = trainer_with(MemoryCallback())
    Copying.how, Copying.twins = how, (COPIERS[how](trainer),)
    trainer.fit(Copying(), batches())
    for twin in (*Copying.twins, COPIERS[how](trainer)):
        assert len(twin.predict(Model(), batches())) == 4
    assert stage_counts() == {"train": 1, "predict": 3}


def test_the_callback_keeps_neither_trainer_nor_model():
    gc.freeze()  # So that collecting is quick.
    callback, model = MemoryCallback(), Model()
    trainer = trainer_with(callback)
    trainer.fit(model, batches(), batches())
    freed = weakref.ref(trainer), weakref.ref(model)
    del trainer, model
    gc.collect()  # Lightning's own objects refer to each other.
    assert [each() for each in freed] == [None, None]
