"""`lowtide replay`."""

import itertools
import json
from types import SimpleNamespace

import pytest

from lowtide import traces
from lowtide.cli import replay as replay_command
from support import GiB, MiB
from trace_support import build, command, fragmented_snapshot, saved, training_step

MODELS = ["cuda", "host", "metal", "vulkan"]


@pytest.fixture
def snapshot(tmp_path):
    return saved(tmp_path, fragmented_snapshot())


@pytest.mark.parametrize("model", MODELS)
def test_a_job_fits_its_smallest_capacity_and_not_less_than_its_peak(model):
    trace = build(3, training_step)
    (roomy,) = traces.replay(trace, model, repetitions=4)
    assert roomy.peak_live <= roomy.smallest_capacity <= 1.3 * roomy.peak_live
    assert roomy.driver_calls_by_repetition[0] > 0 == roomy.driver_calls_by_repetition[-1]
    assert roomy.driver_seconds > 0
    (tight,) = traces.replay(trace, model, roomy.smallest_capacity)
    assert not tight.out_of_memory
    assert tight.peak_reserved <= roomy.smallest_capacity
    assert traces.replay(trace, model, roomy.peak_live - 1)[0].out_of_memory


def test_a_job_that_ran_out_is_replayed_with_the_request_that_ended_it(snapshot):
    result = command("replay", snapshot, "--capacity", "90 MiB", "--json")
    (device,) = json.loads(result.stdout)["devices"]
    assert (device["device"], device["peak_live"]) == (0, 25 * MiB)
    assert device["recorded_peak_reserved"] == 85 * MiB
    assert device["out_of_memory"] is False
    assert device["smallest_capacity"] == 66 * MiB


def test_a_refused_job_needs_at_least_its_request_on_top_of_what_it_held(snapshot):
    def refused(builder, _):
        builder.allocate(0, 1, 100 * MiB)
        builder.failure(0, 50 * MiB)
        builder.free(0, 1)

    trace = build(1, refused)
    (result,) = traces.replay(trace, capacity="1GiB")
    assert (result.smallest_capacity, result.fits) == (150 * MiB, None)
    assert traces.replay(trace, capacity="120MiB")[0].fits is False
    text = command("replay", snapshot, "--capacity", "1GiB").stdout
    assert "at least 66.00 MiB" in text
    assert "yes" not in text


def test_a_job_that_does_not_fit_is_a_result(snapshot):
    result = command("replay", snapshot, "--capacity", "50MiB")
    assert (result.returncode, result.stderr) == (0, "")
    assert "fits 50.00 MiB     no" in result.stdout
    assert "(recorded: 85.00 MiB)" in result.stdout
    assert "A request for 40.00 MiB does not fit" in result.stdout


def test_the_users_own_settings_do_not_reach_a_replay(snapshot, monkeypatch):
    expected = command("replay", snapshot).stdout
    monkeypatch.setenv("LOWTIDE_LIMIT", "cuda=1MiB")
    monkeypatch.setenv("LOWTIDE_HIGH_WATERMARK", "0.0001")
    assert command("replay", snapshot).stdout == expected


@pytest.mark.parametrize(
    ("option", "value", "fix"),
    [
        ("--capacity", "lots", "8GiB"),
        ("--capacity", "80%", "use a size such as 24GiB"),
        ("--as", "tpu", "vulkan"),
        ("--repeat", "0", "from 1 to 1000"),
    ],
)
def test_a_wrong_option_is_refused_with_the_fix(snapshot, option, value, fix):
    result = command("replay", snapshot, option, value)
    assert result.returncode == 2
    assert fix in result.stderr


def test_a_private_pool_keeps_its_memory_and_a_stream_gives_its_cache_up():
    def step(builder, number):
        builder.allocate(0, 1, GiB, stream=number // 2, pool=number == 1)
        builder.free(0, 1)

    (result,) = traces.replay(build(3, step))
    assert result.peak_reserved >= 2 * GiB
    assert result.smallest_capacity == 2 * GiB


def test_a_trace_past_the_limits_is_refused():
    with pytest.raises(traces.TraceError, match=r"4\.00 TiB is live"):
        traces.replay(build(1, lambda builder, _: builder.allocate(0, 1, 1 << 46)))
    with pytest.raises(traces.TraceError, match="more than 1024 streams"):
        traces.replay(build(1100, lambda builder, n: builder.allocate(0, n, 1, stream=n)))


def test_long_work_reports_progress_and_can_be_interrupted():
    def interrupt(name, number, done):
        assert (name, number) == ("cuda:0", 1)
        assert 0 < done < 1
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        traces.replay(build(400, training_step), progress=interrupt)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_a_devices_name_as_text(monkeypatch, capsys, terminal):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("FORCE_COLOR", "1" if terminal else "")
    clock = SimpleNamespace(monotonic=itertools.count(step=10).__next__)
    monkeypatch.setattr(replay_command, "time", clock)
    with replay_command._progress() as show:
        show("[/bold] :smile:", 2, 0.5)
    shown = capsys.readouterr().err
    assert "replaying [/bold] :smile:: pass 2" in shown
    assert "50%" in shown
    assert ("\x1b" in shown) == terminal
