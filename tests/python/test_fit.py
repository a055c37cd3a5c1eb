"""How small a card a training step of large blocks needs, and what its chunks cost."""

import pytest
from bench.generated_traces import KINDS, training

from lowtide import traces
from support import GiB, MiB
from trace_support import build


@pytest.mark.parametrize(
    ("kind", "share"), [("six sizes", 1.01), ("any sizes", 1.01), ("no weights", 1.015)]
)
def test_a_step_of_large_blocks_fits_little_more_than_its_live_bytes(kind, share):
    for seed in range(5):
        trace = training(KINDS[kind], seed)
        capacity = int(share * trace.devices[0].peak_live) + 64 * MiB
        assert traces.replay(trace, capacity=capacity)[0].failure is None


def chunks_of(replay):
    return replay.driver_calls / 3  # Create, map and grant access.


@pytest.mark.parametrize("kind", KINDS)
def test_a_roomy_card_keeps_large_chunks(kind):
    [roomy] = traces.replay(training(KINDS[kind], seed=0))
    assert chunks_of(roomy) < 1.1 * roomy.peak_reserved / (32 * MiB)


def test_so_does_a_job_that_strands_nothing():
    trace = build(100, lambda builder, number: builder.allocate(0, number, 400 * MiB))
    [loaded] = traces.replay(trace, capacity=80 * GiB)
    assert chunks_of(loaded) < loaded.peak_reserved / (32 * MiB)
