"""Verdicts, on traces made to order and on recordings of real jobs."""

import random

import pytest
import torch
from torch import nn

import lowtide
from lowtide import traces
from lowtide._core import Trace
from lowtide.report import Report
from support import GiB, MiB
from trace_support import build, event, freed, saved, segment, training_step


def cause_of(trace):
    return Report(trace, "").verdicts()[0][1]


def leaking(builder, number):
    training_step(builder, number)
    builder.allocate(0, 1000 + number, 10 * MiB)


def warming_up(builder, number):
    (leaking if number < 10 else training_step)(builder, number)


def crowded_out(builder, number):
    builder.state(0, 500 * MiB)
    builder.bounds(0, 8 * GiB, outside=7 * GiB)
    training_step(builder, number)


def leaking_outside(builder, number):
    builder.bounds(0, 80 * GiB, outside=number * 100 * MiB)
    training_step(builder, number)


def hoarding(builder, number):
    builder.state(0, GiB)
    training_step(builder, number)


@pytest.mark.parametrize(
    ("steps", "step", "cause"),
    [
        (1, training_step, "live data"),
        (40, training_step, "live data"),
        (40, warming_up, "live data"),
        (40, leaking, "steady growth"),
        (40, crowded_out, "outside use"),
        (40, leaking_outside, "outside use"),
        (40, hoarding, "fragmentation"),
    ],
)
def test_the_verdict_names_the_cause(steps, step, cause):
    assert cause_of(build(steps, step)) == cause


def test_a_little_free_memory_does_not_explain_a_refusal():
    def refused(builder, _):
        builder.allocate(0, 1, GiB)
        builder.state(0, GiB + 2 * MiB)
        builder.failure(0, 512)

    assert cause_of(build(1, refused)) == "live data"


@pytest.mark.parametrize("released", [True, False])
def test_cache_from_before_a_snapshot_is_not_its_fragmentation(tmp_path, released):
    history = [event("segment_alloc", 0, 20 * MiB)]
    history += [event("segment_free", GiB, GiB)] * released
    history += [event("alloc", 0, 20 * MiB), *freed(0, 20 * MiB)] * 3
    segments = [segment(0, [-20 * MiB])] + [segment(GiB, [-GiB])] * (not released)
    snapshot = {"segments": segments, "device_traces": [history]}
    assert cause_of(traces.load(saved(tmp_path, snapshot))) == "live data"


def number(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + number(value >> 7)


@pytest.mark.parametrize(
    ("outside", "cause"),
    [
        (range(200, 1000, 20), "growth outside the tensors"),
        ([*range(200, 300, 10), 200], "growth outside the tensors"),
        ([400, 700, 1000], "growth outside the tensors"),
        ([*range(200, 400, 20), *[400] * 20], "live data"),
        ([200, 400] * 20, "live data"),
        ([*[200] * 10, *[900] * 10], "outside use"),
    ],
    ids=["leak", "dropped at exit", "fast leak", "cache", "temporaries", "loaded once"],
)
def test_memory_outside_the_tensors_is_judged_too(outside, cause):
    step = b"\x09\0" + number(MiB) + b"\x0a\0\x04" + number(100_000)
    steps = b"".join(step + b"\x13\0" + number(size * MiB) for size in outside)
    assert cause_of(Trace.from_bytes(Trace.magic + b"\2\0\0\0\2\3cpu\0" + steps)) == cause


def layers(count):
    return nn.Sequential(*(each for _ in range(count) for each in (nn.Linear(16, 16), nn.Tanh())))


def batch(size=MiB):
    return torch.ones(size // 64, 16)


def train(each=lambda step, kept: None, steps=30, size=lambda: MiB // 16):
    model, kept = layers(2), {}
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(steps):
        model(batch(size())).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        each(step, kept)
    return model


def evaluate():
    model = train()
    with torch.no_grad():
        torch.cat([model(batch()) for _ in range(20)])


def keep_graphs():
    model, total = layers(2), 0
    for _ in range(20):
        total = total + model(batch()).sum()


def extend(step, kept):
    kept[0] = torch.cat([kept.get(0, batch()), batch()])


def keep(when):
    return lambda step, kept: when(step) and kept.update({step: batch(2 * MiB)})


JOBS = {
    "live data": [
        train,
        evaluate,
        lambda: layers(30)(batch()),
        lambda: [torch.ones(()) for _ in range(40)],
        lambda: train(keep(lambda step: step < 20)),
        lambda: train(size=lambda: random.randrange(64, 2 * MiB)),
    ],
    "cannot tell": [
        lambda: [nn.Linear(1024, 1024).half() for _ in range(12)],
        lambda: [nn.Linear(512, 512) for _ in range(20)],
        lambda: None,
    ],
    "steady growth": [
        keep_graphs,
        lambda: [batch() for _ in range(20)],
        lambda: train(extend),
        lambda: train(keep(lambda step: True)),
        lambda: train(keep(lambda step: step > 12)),
        lambda: train(keep(lambda step: step % 5 == 0), steps=40),
    ],
}


@pytest.mark.forked
def test_real_jobs_get_the_right_verdicts(tmp_path):
    def record(job, call_sites=False):
        with lowtide.record(tmp_path / "t", call_sites=call_sites):
            job()
        lowtide.empty_cache()
        return Report.load(tmp_path / "t").to_dict()["processes"][0]["devices"][0]

    def refused():
        with pytest.raises(torch.OutOfMemoryError):
            layers(60)(batch())

    torch.set_num_threads(1)
    train(steps=1)  # The optimizer's imports.
    lowtide.install()
    for cause, jobs in JOBS.items():
        assert [record(job)["verdict"] for job in jobs] == [cause] * len(jobs)
    assert "lowtide leaks PID" in record(keep_graphs)["explanation"]
    assert record(lambda: train(extend), call_sites=True)["grown"][0]["function"] == "extend"
    lowtide.install(limit="40MiB")
    found = record(refused)
    assert found["verdict"] == "live data"
    assert found["explanation"].startswith("When a request for 1.00 MiB was refused")


@pytest.mark.forked
def test_a_profile_of_one_forward_pass_shows_no_growth_though_it_lacks_the_weights(tmp_path):
    torch.set_num_threads(1)
    model = layers(30)
    with torch.profiler.profile(profile_memory=True) as profiler:
        model(batch())
    profiler.export_chrome_trace(str(tmp_path / "profile.json"))
    assert cause_of(traces.load(tmp_path / "profile.json")) == "live data"
