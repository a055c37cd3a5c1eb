"""Every format gives the right events, and every bad file one line with its cause."""

import gzip
import json
import os
import pickle
import random
from pathlib import Path

import pytest
import torch
from torch.cuda import _memory_viz

from lowtide import traces
from lowtide._core import analyse
from support import MiB
from trace_support import (
    PUBLIC,
    blocks_of,
    command,
    event,
    fragmented_snapshot,
    freed,
    needs_public_traces,
    saved,
    segment,
)

VERSION_1 = Path(__file__).with_name("traces") / "version-1.trace"
CSV = "id,lower,upper,size\nb,2,4,2000\na,0,2,1000\nc,1,3,50000\n"
CSV_BLOCKS = [1000, 50000, -1000, 2000, -50000, -2000]


def profile(*changes, addresses=True):
    def memory(time, address, size):
        values = {"Bytes": size, "Device Type": 1, "Device Id": 0}
        values |= {"Addr": address} if addresses else {}
        return {"ph": "i", "name": "[memory]", "ts": time, "pid": 1, "tid": 1, "args": values}

    return json.dumps({"traceEvents": [memory(*each) for each in changes]})


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzipped"])
def test_the_first_released_format_opens_whole(tmp_path, pack):
    trace = traces.load(saved(tmp_path, pack(VERSION_1.read_bytes())))
    assert trace.complete
    assert blocks_of(trace) == [4000, 3 * MiB, 100, -3 * MiB, -100]
    named = [
        (e.kind, e.text or e.size) for e in trace.events() if "stage" in e.kind or e.size > 1e7
    ]
    assert named == [
        ("begin_stage", "step"),
        ("end_stage", "step"),
        ("pressure", 32 * MiB),
        ("failure", 32 * MiB),
    ]
    site = next(e.site for e in trace.events() if e.kind == "allocate")
    assert trace.frames(site)[:2] == [("job.py", 7, "step"), ("job.py", 10, "<module>")]
    assert [(d.name, d.peak_reserved) for d in trace.devices] == [("cpu", 8 * MiB)]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_a_snapshot_begun_mid_run_has_its_earlier_blocks(tmp_path, protocol):
    trace = traces.load(saved(tmp_path, pickle.dumps(fragmented_snapshot(), protocol)))
    assert sorted(blocks_of(trace)[:2]) == [5 * MiB, 20 * MiB]
    assert blocks_of(trace)[2:] == [-20 * MiB, 10 * MiB, 10 * MiB]
    (device,) = trace.devices
    assert (device.peak_reserved, device.fatal_request) == (85 * MiB, 40 * MiB)


def test_a_snapshot_may_have_several_devices_and_no_history(tmp_path):
    old = segment(0, [MiB, -MiB], device=3)
    for block in old["blocks"]:
        del block["address"], block["requested_size"]
    old["blocks"][0]["history"] = [{"real_size": 1000, "frames": []}]
    snapshot = {"segments": [segment(0, [2 * MiB], device=1), old]}
    found = [(r.device, r.peak_live) for r in traces.replay(traces.load(saved(tmp_path, snapshot)))]
    assert found == [(1, 2 * MiB), (3, 1000)]


@pytest.mark.parametrize("moving", [0, MiB], ids=["same address", "overlapping"])
@pytest.mark.parametrize(
    ("skipped", "assumption"),
    [
        ("free_requested", "`free_requested` events are missing"),
        ("free_completed", "`free_completed` events are missing"),
        ("free_requested free_completed", "when its address is used again"),
        ("alloc", "`alloc` events are missing"),
        ("alloc free_requested", "`alloc` events are missing"),
        ("segment_free", "`segment_free` events are missing"),
        ("", ""),
    ],
)
def test_a_snapshot_with_skipped_actions_has_its_true_peak(tmp_path, skipped, assumption, moving):
    history, size = [], 100 * MiB
    for at in (index * moving for index in range(20)):
        history += [event("segment_alloc", at, size), event("alloc", at, size), *freed(at, size)]
        history.append(event("segment_free", at, size))
    history = [each for each in history if each["action"] not in skipped.split()]
    trace = traces.load(saved(tmp_path, {"segments": [], "device_traces": [history]}))
    assert [(each.peak_live, each.peak_reserved) for each in trace.devices] == [(size, size)]
    assert max(each["pending"] for each in analyse(trace)["devices"][0]["samples"]) <= size
    assert assumption in " ".join(trace.assumptions)
    assert bool(trace.assumptions) == bool(skipped)


def test_a_snapshot_says_that_segments_from_nowhere_count_from_its_start(tmp_path):
    history = [event("alloc", 0, MiB), *freed(0, MiB), event("segment_free", 0, MiB)]
    trace = traces.load(saved(tmp_path, {"segments": [], "device_traces": [history]}))
    assert trace.assumptions[0].endswith("reserved from its start: 1.00 MiB.")


def test_a_profile_with_missing_events_says_so(tmp_path):
    text = profile((1, 64, 100), (2, 64, 70), (3, 64, -70), (4, 64, -30))
    reused, unallocated = traces.load(saved(tmp_path, text)).assumptions
    assert reused.endswith("the peak may be too high: 1 block of 100 B.")
    assert unallocated.endswith("left out: 1 block of 30 B.")


@pytest.mark.parametrize(
    "name",
    [
        r"C:\Users\me\new\train.py(7): step",
        r"torch\nn\functional.py(7): relu",
        '{"device": "cpu", "dtype": "float32"}(7): run',
        'one " quote(7): run\\',
    ],
)
def test_a_profile_may_have_raw_names_wherever_its_chunks_end(tmp_path, name):
    call = f', {{"ph": "X", "cat": "python_function", "name": "{name}", "pid": 1, "tid": 1, '
    call += r'"ts": 0, "dur": 9, "args": {"Call stack": "C:\users\x.py"}}]}'
    head = profile((1, 64, 100)).removesuffix("]}")
    for cut in range(0, len(call), 3):
        trace = traces.load(saved(tmp_path, head.ljust((1 << 16) - cut) + call))
        ((file, line, function),) = trace.frames(next(trace.events()).site)
        assert f"{file}({line}): {function}" == name


@pytest.mark.parametrize("addresses", [True, False])
def test_a_profile_is_read_in_order_of_time(tmp_path, addresses):
    text = profile((3, 64, -100), (1, 512, -70), (2, 64, 100), addresses=addresses)
    assert blocks_of(traces.load(saved(tmp_path, text))) == [70, -70, 100, -100]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_profile_need_not_be_standard_json_wherever_its_chunks_end(tmp_path, encoding):
    stage = r'{"ph": "X", "cat": "user_annotation", "ts": 0, "dur": 2.5, "x": [NaN, -Infinity], '
    stage += r'"name": "é\\\"\ud83d\ude00\ud83d' + '\t,]"}'
    tail = f', {stage},\n], "deviceProperties": [{{"id": 0, "totalGlobalMem": {MiB}}}],}}'
    head = profile((1, 64, 100)).removesuffix("]}")
    chunk = (1 << 16) // (2 if encoding == "utf-16" else 1)
    for cut in range(len(tail)):
        trace = traces.load(saved(tmp_path, (head.ljust(chunk - cut) + tail).encode(encoding)))
        assert blocks_of(trace) == [100]
        assert 'é\\"😀?\t,]' in {e.text for e in trace.events()}
        assert analyse(trace)["devices"][0]["peak"]["capacity"] == MiB


@pytest.mark.forked
def test_the_real_profilers_trace_has_its_tensors_and_annotations(tmp_path):
    with torch.profiler.profile(profile_memory=True) as profiler:
        with torch.profiler.record_function("my step"):
            torch.empty(MiB), torch.empty(2 * MiB)
        torch.empty(MiB)
    profiler.export_chrome_trace(str(tmp_path / "profile.json.gz"))
    trace = traces.load(tmp_path / "profile.json.gz")
    assert [(d.name, d.peak_live) for d in trace.devices] == [("cpu", 12 * MiB)]
    assert "my step" in {e.text for e in trace.events()}


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        "\ufeff" + CSV.replace(",", ";").replace("\n", "\r\n"),
        CSV.upper().replace("\n", "\n\n").replace(",", ", "),
        "Buffers of my model,,,\n,,,\n" + CSV + ",,,\n",
        CSV.replace(",", "\t").encode("utf-16"),
        'size,start,end\n"2,000.00",2,3\n"1,000.00",0,1\n"50,000.00",1,2',
        gzip.compress(CSV.encode()),
        CSV.replace(",", ";").replace("id", "name, or id"),
        CSV.replace(",", " |\t"),
        CSV.replace("id", "Größe").replace("50000", "50\xa0000").encode("cp1252"),
        CSV.replace("a,0,2,1000", "a,0E+00,2.00E+00,1.000e3"),
    ],
    ids=[
        *("clean", "excel", "case", "title", "unicode", "aliases", "gzipped"),
        *("comma-in-name", "aligned", "legacy", "scientific"),
    ],
)
def test_a_lifetime_list_reads_the_same_however_it_was_saved(tmp_path, content):
    assert blocks_of(traces.load(saved(tmp_path, content))) == CSV_BLOCKS


class Trap:
    def __reduce__(self):
        return os.mkdir, ("trap",)


BAD = {
    "it is empty": b"",
    "it is not a lowtide trace, a PyTorch snapshot": b"\x7fELF\x02\x01\x01",
    "a zip archive": b"PK\x03\x04abcd",
    "ends inside the header": b"\x89LOWTIDE\x01",
    "version 3, is newer": b"\x89LOWTIDE\x03\0\0\0",
    "no record has the tag 99": b"\x89LOWTIDE\x01\0\0\0\x63",
    "the pickle ends early": pickle.dumps(fragmented_snapshot())[:300],
    "the gzip stream ends early": gzip.compress(CSV.encode())[:-9],
    "the JSON ends early": profile((1, 64, 100))[:-9],
    "the JSON is damaged": profile((1, 64, 100)).replace('"ts":', '"ts"'),
    "more than 4,300 digits": "[" + "1" * 5000,
    "value is longer than 8 MiB": '["' + "a" * 9 * MiB,
    "would run code": Trap(),
    "not a PyTorch memory snapshot": {"weights": [1.0]},
    "an event's size is outside": {"segments": [], "device_traces": [[event("alloc", 0, -1)]]},
    "not a profiler trace": '{"model_type": "gpt2"}',
    "set profile_memory=True": profile(),
    "nested more than 64 deep": '{"a": ' + "[" * 100_000,
    "more than 64 deep": b"\x80\x04" + b"(" * 100_000,
    "expands more than 200 times": gzip.compress(b"\x80\x04" + bytes(40 * MiB)),
    "line 3: `size` is '1E+03'": CSV.replace("1000", "1E+03"),
    "has two readings": CSV.replace("1000", "1.000"),
    "line 2: the block ends before it begins": CSV.replace("2,4", "4,2"),
}


@pytest.mark.parametrize("cause", BAD)
@pytest.mark.parametrize("verb", ["replay", "report"])
def test_a_bad_file_gets_one_line_with_the_cause(tmp_path, monkeypatch, verb, cause):
    monkeypatch.chdir(tmp_path)
    result = command(verb, saved(".", BAD[cause]))
    assert result.returncode == 1
    assert result.stderr.startswith("lowtide: error: trace: ")
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1
    assert os.listdir() == ["trace"]


def test_a_missing_file_a_folder_and_a_huge_file_are_refused(tmp_path):
    assert "No such file" in command("replay", tmp_path / "absent").stderr
    assert "Is a directory" in command("replay", tmp_path).stderr
    os.truncate(huge := saved(tmp_path, b"\x80\x04"), 5 << 30)
    assert "more than 4,096 MiB" in command("replay", huge).stderr


@pytest.mark.parametrize(
    "sample",
    [pickle.dumps(fragmented_snapshot()), profile((1, 64, 9), (2, 64, -9)).encode(), CSV.encode()],
    ids=["snapshot", "profile", "csv"],
)
def test_a_fuzzed_file_is_read_or_refused(tmp_path, sample):
    chance = random.Random(0)
    outcomes = set()
    for _ in range(1500):
        content = bytearray(sample)
        for _ in range(chance.randint(1, 3)):
            at, source = chance.randrange(len(content)), chance.randrange(len(sample))
            other = sample[source : source + chance.randrange(9)]
            content[at : at + chance.randrange(3)] = chance.choice([other, chance.randbytes(1)])
        try:
            outcomes.add(traces.load(saved(tmp_path, bytes(content))).complete)
        except traces.TraceError as error:
            outcomes.add("refused" if "\n" not in str(error) else str(error))
    assert outcomes == {True, "refused"}


@pytest.mark.parametrize("source", ["snapshot", "csv", "own"])
def test_an_export_suits_pytorchs_viewer_and_reads_back(tmp_path, source):
    content = {"snapshot": fragmented_snapshot(), "csv": CSV, "own": VERSION_1.read_bytes()}[source]
    original, exported = saved(tmp_path, content), tmp_path / "out.pickle"
    assert command("export", original, "-o", exported).returncode == 0
    snapshot = pickle.loads(exported.read_bytes())
    assert "segments:" in _memory_viz.segsum(snapshot)
    assert "entries" in _memory_viz.trace(snapshot)
    assert "<html>" in _memory_viz.trace_plot(snapshot)
    assert sorted(blocks_of(traces.load(exported))) == sorted(blocks_of(traces.load(original)))


@needs_public_traces
@pytest.mark.parametrize(
    ("name", "figure", "expected"),
    [
        ("cs336-tiny.pickle", "peak_live", 3_249_143_816),
        ("cs336-benchmark.pickle", "peak_live", 762_608_640),
        ("cs336-infer-ctx512.pickle", "peak_live", 1_949_343_744),
        ("cs336-train-ctx1024-midrun.pickle", "peak_live", 24_207_167_496),
        ("decomfl-zeroth-order.pickle", "peak_live", 1_783_664_516),
        ("verl-private-pools-notrace.pickle", "peak_reserved", 26_189_234_176),
        ("flexgen-oom-oldformat-notrace.pickle", "peak_reserved", 11_844_714_496),
        ("chrome-particle-transformer-cuda.json.gz", "peak_live", 13_155_807_744),
        ("chrome-resnet50-2021-noaddr.json.gz", "peak_live", pytest.approx(2.79e9, rel=0.005)),
        ("somas-pangu-2.6B.csv", "peak_live", 5_530_099_775),
        ("somas-resnet50.csv", "peak_live", 1_515_472_556),
        ("minimalloc-K.csv", "peak_live", 1_048_576),
    ],
)
def test_a_public_trace_has_its_known_peak(name, figure, expected):
    assert getattr(traces.load(Path(PUBLIC, name)).devices[0], figure) == expected
