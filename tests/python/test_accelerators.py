"""Observed accelerators, on stand-ins."""

import importlib
import inspect
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import lowtide
import stand_ins
from lowtide import accelerators
from lowtide._control import showing
from lowtide.accelerators.table import KINDS
from stand_ins import CAPACITY, CONTEXT, VARIANTS
from support import MiB, in_fork

pytestmark = pytest.mark.forked


def assert_same_signatures(stand_in, real):
    def shape(function):
        parameters = inspect.signature(function).parameters.values()
        return [(each.name, each.kind, each.default) for each in parameters]

    names = [name for name in dir(type(stand_in)) if name[0] != "_" and name != "started"]
    assert {name: shape(getattr(stand_in, name)) for name in names} == {
        name: shape(getattr(real, name)) for name in names
    }


def test_the_stand_ins_have_pytorchs_signatures():
    assert_same_signatures(stand_ins.Cuda(1), torch.cuda)
    assert_same_signatures(stand_ins.Cuda(1), torch.xpu)
    assert_same_signatures(stand_ins.Mps(), torch.mps)
    assert_same_signatures(stand_ins.MpsAccelerator(), torch.accelerator)


def test_the_stand_in_has_paddles_signatures_and_a_cpu_build_has_no_gpu():
    import paddle

    assert_same_signatures(stand_ins.Paddle(1), paddle.device.cuda)
    assert paddle.get_device() == "cpu"
    warnings.simplefilter("error")
    assert [device.name for device in lowtide.devices()] == ["cpu"]


def test_the_real_pytorch_starts_no_device():
    warnings.simplefilter("error")
    with lowtide.stage("all", collect=True) as stage:
        for kind in KINDS:
            lowtide.reset_peak_memory_stats(kind)
            assert lowtide.max_memory_allocated(kind) == lowtide.empty_cache(kind) == 0
    assert stage.devices == ["cpu"]
    assert not torch.cuda.is_initialized()
    assert not torch.xpu.is_initialized()
    assert "paddle" not in sys.modules


@pytest.mark.parametrize("kind", KINDS)
def test_nested_peaks_come_right_from_one_counter(kind):
    [card] = stand_ins.install(kind).cards
    card.allocate(10 * MiB)
    card.spike(500 * MiB)
    with lowtide.stage("outer") as outer:
        card.spike(200 * MiB)
        assert lowtide.max_memory_allocated(kind) == 510 * MiB
        lowtide.reset_peak_memory_stats(kind)
        with lowtide.stage("inner") as inner:
            card.spike(50 * MiB)
        card.allocate(MiB)
    assert (outer[kind].start, outer[kind].end, outer[kind].peak) == (10 * MiB, 11 * MiB, 210 * MiB)
    assert inner[kind].peak == lowtide.max_memory_allocated(kind) == 60 * MiB
    assert outer[kind].exact
    assert outer[kind].freed == (250 * MiB if kind in ("cuda", "xpu") else None)


@pytest.mark.parametrize(("variant", "kind"), VARIANTS.items())
def test_emptying_returns_what_the_device_released(variant, kind):
    [card] = stand_ins.install(variant).cards
    card.spike(8 * MiB)
    warnings.simplefilter("error")
    released, kept = (0, CAPACITY) if kind == "hpu" else (8 * MiB, 0)
    assert lowtide.empty_cache(lowtide.devices()[1].name) == released
    assert lowtide.memory_reserved(kind) == kept
    assert lowtide.devices()[1].capacity == CAPACITY


@pytest.mark.parametrize(("variant", "kind"), VARIANTS.items())
def test_nothing_starts_before_the_first_tensor_whose_peak_is_exact(variant, kind):
    lowtide.devices()  # The vendor's package is imported after lowtide has looked.
    module = stand_ins.install(variant)
    warnings.simplefilter("error")
    with lowtide.stage("first", collect=True) as first:
        assert [device.name for device in lowtide.devices()] == ["cpu"]
        lowtide.reset_peak_memory_stats(kind)
        assert lowtide.max_memory_allocated(kind) == lowtide.empty_cache(kind) == 0
        assert not module.started
        assert not getattr(module, "counted", False)
        module.cards[0].spike(500 * MiB)
    with lowtide.stage("second") as second:
        module.cards[0].spike(MiB)
    assert [(each[kind].peak, each[kind].exact) for each in (first, second)] == [
        (500 * MiB, True),
        (MiB, True),
    ]


def shown_to_top():
    with ThreadPoolExecutor(1) as helper:
        views = helper.submit(lambda: [*map(showing._view_of, accelerators.observed())]).result()
    return [(view.allocated, view.capacity) for view in views]


@pytest.mark.parametrize("variant", VARIANTS)
def test_being_watched_starts_nothing(variant):
    module = stand_ins.install(variant, count=2)
    assert shown_to_top() == []
    assert not module.started
    module.cards[0].allocate(MiB)
    assert shown_to_top() == [(MiB, 0 if variant == "npu" else CAPACITY)]
    assert not any(card.started for card in module.cards[1:])
    lowtide.devices()
    assert shown_to_top() == [(MiB, CAPACITY)]


def test_an_mps_that_cannot_say_whether_it_has_started_is_shown_once_the_program_has_asked():
    module = stand_ins.install("mps", mps_peaks=False)
    showing._show_observed_devices()
    assert not module.started
    assert not module.counted
    module.cards[0].allocate(MiB)
    lowtide.devices()
    assert shown_to_top() == [(MiB, CAPACITY)]


def test_a_package_that_is_looked_at_during_its_import_is_found_afterwards(tmp_path):
    (tmp_path / "torch_musa.py").write_text(
        "import sys, torch, lowtide, stand_ins\n"
        "torch.musa = sys.modules[__name__]\n"
        "lowtide.devices()\n"
        "vendor = stand_ins.Vendor(1)\n"
        "globals().update({name: getattr(vendor, name) for name in dir(vendor) if name[0] != '_'})"
    )
    sys.path.append(str(tmp_path))
    lowtide.devices()
    importlib.import_module("torch_musa").cards[0].allocate(MiB)
    assert lowtide.memory_allocated("musa") == MiB


def test_a_device_that_starts_inside_a_stage_is_measured_from_zero():
    [card] = stand_ins.install("cuda").cards
    with lowtide.stage("outer") as outer:
        card.spike(200 * MiB)
        lowtide.reset_peak_memory_stats("cuda")
        for size in (50 * MiB, 20 * MiB):
            with lowtide.stage("inner"):
                card.spike(size)
    assert (outer["cuda:0"].start, outer[torch.device("cuda")].peak) == (0, 200 * MiB)
    repeated = lowtide.stages().to_dict()["stages"][0]["stages"][0]["devices"]["cuda:0"]
    assert (repeated["peak"], repeated["allocated"]) == (50 * MiB, 70 * MiB)


def test_devices_that_are_not_in_use_are_never_started():
    cards = stand_ins.install("cuda", 3).cards
    idle = stand_ins.install("npu")
    cards[1].spike(8 * MiB)
    with lowtide.stage("all") as stage:
        for name in ("cuda", "cuda:0", "cuda:2", "npu", "npu:0"):
            lowtide.reset_peak_memory_stats(name)
            assert lowtide.memory_reserved(name) == lowtide.empty_cache(name) == 0
            assert "not in use" in lowtide.memory_summary(name)
        _, device = lowtide.devices()
        assert "cuda:1" in lowtide.memory_summary()
        assert lowtide.empty_cache() == 8 * MiB
    assert stage.devices == ["cpu", "cuda:1"]
    assert (device.managed, device.used, device.outside) == (False, CONTEXT + 8 * MiB, CONTEXT)
    assert [card.started for card in cards + idle.cards] == [False, True, False, False]


def test_a_device_without_a_peak_counter_is_sampled_and_says_so():
    [card] = stand_ins.install("mps", mps_peaks=False).cards
    lowtide.install()
    seen = threading.Event()

    def current_allocated_memory():
        allocated = card.allocated
        if allocated and threading.current_thread() is not threading.main_thread():
            seen.set()
        return allocated

    sys.modules["torch.mps"].current_allocated_memory = current_allocated_memory
    threads = threading.enumerate()
    with lowtide.stage("step") as step:
        card.allocate(100 * MiB)
        assert seen.wait(60)
        card.free(100 * MiB)
    assert (step["mps"].peak, step["mps"].exact, step["mps"].freed) == (100 * MiB, False, None)
    assert ">= 100.00 MiB" in str(lowtide.stages())
    assert lowtide.max_memory_allocated("mps") is None
    assert threading.enumerate() == threads


def test_a_mac_hears_about_its_own_accelerator_only():
    stand_ins.install("mps", mps_peaks=False).cards[0].allocate(7 * MiB)
    warnings.simplefilter("error")
    for report in (lowtide.memory_line(), lowtide.memory_summary()):
        words = " ".join(report.split())
        for figure in ("allocated 7.00 MiB", "driver-held 8.00 MiB", "recommended max 16.00 GiB"):
            assert figure in words
        assert "mps" in words
        assert "cuda" not in words.lower()
        assert "None" not in words


def test_a_failing_driver_warns_once_and_hides_no_exception():
    cuda = stand_ins.install("cuda")
    cuda.cards[0].allocate(MiB)

    def fail(device):
        raise RuntimeError("device-side assert")

    @lowtide.stage("step")
    def step():
        cuda.memory_stats_as_nested_dict = fail
        raise KeyError("the program's own")

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            with pytest.raises(KeyError, match="own"):
                step()
        assert lowtide.devices()[1].allocated is None
    assert ["device-side assert" in str(each.message) for each in caught] == [True]
    assert lowtide.stages().to_dict()["stages"][0]["count"] == 2


def test_a_forked_child_leaves_its_parents_device_alone():
    stand_ins.install("mps").cards[0].spike(MiB)
    with lowtide.stage("load"):
        assert in_fork(lambda: len(lowtide.devices())) == 1
        assert in_fork(lowtide.empty_cache) == 0
    assert lowtide.empty_cache() == MiB


@pytest.mark.parametrize("variant", ["hpu", "mps", "gpu"])
def test_a_child_does_so_even_if_its_parent_has_never_looked(variant):
    stand_ins.install(variant).cards[0].spike(MiB)
    assert in_fork(lambda: len(lowtide.devices())) == 1


def test_wrong_names_list_the_right_ones():
    stand_ins.install("cuda", 2).cards[0].allocate(MiB)
    for name in ("tpu", "cuda:x", "cuda:-1", ""):
        with pytest.raises(ValueError, match=r"In use: cpu, cuda:0\. Known: .*mps"):
            lowtide.memory_allocated(name)
    with pytest.raises(ValueError, match="cuda:0, cuda:1"):
        lowtide.empty_cache("cuda:2")
    with pytest.raises(ValueError, match="only observes cuda"):
        lowtide.configure("cuda", limit="1GiB")
    with lowtide.stage("step") as step, pytest.raises(KeyError, match="cpu, cuda:0"):
        step["cuda:1"]
