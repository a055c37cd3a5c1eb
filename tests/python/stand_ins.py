"""Stand-ins for the frameworks' modules of absent accelerators.

Each installs itself as its real package does, and starts a device whenever the real call would, so
that a test can see it. They follow the sources of PyTorch, Paddle, torch_mlu, torch_musa, torch_npu
and Gaudi's bridge, and test_accelerators.py holds those of the first two to the real signatures.
Install them only in a forked test. None needs PyTorch to be imported.
"""

import contextlib
import sys
import threading
from types import ModuleType, SimpleNamespace

from lowtide import accelerators
from support import GiB, MiB

CAPACITY = 16 * GiB
CONTEXT = 300 * MiB  # What the driver keeps for a started device.


class Card:
    """One device under a caching allocator."""

    def __init__(self):
        self.started = False
        self.allocated = self.peak = self.reserved = self.peak_reserved = self.total = 0

    def allocate(self, size):
        self.started = True
        self.allocated += size
        self.total += size
        self.reserved = max(self.reserved, self.allocated)
        self.peak = max(self.peak, self.allocated)
        self.peak_reserved = max(self.peak_reserved, self.reserved)

    def free(self, size):
        self.allocated -= size

    def spike(self, size):
        self.allocate(size)
        self.free(size)

    def reset_peaks(self):
        self.peak, self.peak_reserved = self.allocated, self.reserved

    def release(self):
        self.reserved = self.allocated


class Counting:
    def __init__(self, count):
        self.cards = [Card() for _ in range(count)]
        self._current = 0

    def _card(self, device):
        return self.cards[self._current if device is None else device]

    def device_count(self):
        return len(self.cards)

    def memory_allocated(self, device=None):
        return self._card(device).allocated

    def max_memory_allocated(self, device=None):
        return self._card(device).peak

    def memory_reserved(self, device=None):
        return self._card(device).reserved

    def max_memory_reserved(self, device=None):
        return self._card(device).peak_reserved


class Lazy(Counting):
    """What PyTorch's modules share. Starting the module starts no card."""

    def __init__(self, count):
        super().__init__(count)
        self._initialized = False

    @property
    def started(self):
        return self._initialized or any(card.started for card in self.cards)

    def current_device(self):
        self._initialized = True
        return self._current

    def reset_peak_memory_stats(self, device=None):
        if not self.started:
            raise RuntimeError("Invalid device argument: did you call init?")
        self._card(device).reset_peaks()

    def get_device_properties(self, device=None):
        self._initialized = True
        return SimpleNamespace(total_memory=CAPACITY)

    def mem_get_info(self, device=None):
        card = self._card(device)
        card.started = True
        return CAPACITY - CONTEXT - card.reserved, CAPACITY

    @contextlib.contextmanager
    def device(self, device):
        self.cards[device].started = True
        former, self._current = self._current, device
        yield
        self._current = former

    def empty_cache(self):
        if self.started:
            self._card(None).started = True
            for card in self.cards:
                card.release()


class Vendor(Lazy):
    def is_initialized(self):
        return self.started


class Cuda(Vendor):
    """torch.cuda, on ROCm too, and torch.xpu."""

    def memory_stats_as_nested_dict(self, device=None):
        if not self.started:
            return {}
        card = self._card(device)
        allocated = {
            "current": card.allocated,
            "peak": card.peak,
            "allocated": card.total,
            "freed": card.total - card.allocated,
        }
        reserved = {"current": card.reserved, "peak": card.peak_reserved}
        return {"allocated_bytes": {"all": allocated}, "reserved_bytes": {"all": reserved}}


class LaptopXpu(Cuda):
    def mem_get_info(self, device=None):
        raise RuntimeError("The device doesn't support querying the available free memory.")


class Mlu(Vendor):
    """Reading a counter starts it."""

    def _card(self, device):
        self._initialized = True
        return super()._card(device)


class Npu(Vendor):
    """Its counters fail before it starts, and its properties on a thread without a device."""

    def _card(self, device):
        if not self.started:
            raise RuntimeError("Invalid device argument: did you call init?")
        return super()._card(device)

    def get_device_properties(self, device=None):
        if threading.current_thread() is not threading.main_thread():
            raise RuntimeError("aclrtGetMemInfo failed: the context is empty")
        return super().get_device_properties(device)


class Hpu(Counting):
    """Nearly every call starts it. It then holds the whole card, and has no `empty_cache`."""

    @property
    def started(self):
        return self.cards[0].started

    def _card(self, device):
        self.cards[0].started = True
        return self.cards[0]

    def is_initialized(self):
        return self.started

    def current_device(self):
        self._card(None)
        return 0

    def memory_reserved(self, device=None):
        self._card(device)
        return CAPACITY

    max_memory_reserved = memory_reserved

    def reset_peak_memory_stats(self, device=None):
        self._card(device).reset_peaks()

    def get_device_properties(self, device=None):
        self._card(device)
        return "(sramBaseAddress=0, dramBaseAddress=0)"

    def mem_get_info(self, device=None):
        return CAPACITY - self._card(device).allocated, CAPACITY


class Mps:
    """Each call but `device_count` starts the allocator, which then reads its watermarks."""

    def __init__(self):
        self.cards = [Card()]
        self.fraction = None
        self.counted = False  # After that, a forked child cannot use it.

    @property
    def started(self):
        return self.cards[0].started

    def _card(self):
        self.cards[0].started = True
        return self.cards[0]

    def device_count(self):
        self.counted = True
        return 1

    def current_allocated_memory(self):
        return self._card().allocated

    def driver_allocated_memory(self):
        return self._card().reserved + MiB

    def set_per_process_memory_fraction(self, fraction):
        assert isinstance(fraction, float)
        assert 0 <= fraction <= 2
        self._card()
        self.fraction = fraction

    def recommended_max_memory(self):
        self._card()
        return CAPACITY

    def empty_cache(self):
        self._card().release()


class MpsAccelerator:
    """torch.accelerator on a Mac. Older releases refuse, as if there were no `card`."""

    def __init__(self, card=None):
        self._card = card

    def memory_stats(self, device_index=None, /):
        if self._card is None:
            raise RuntimeError("Allocator for mps is not a DeviceAllocator")
        if not self._card.started:
            return {}
        return {
            "allocated_bytes.all.current": self._card.allocated,
            "allocated_bytes.all.peak": self._card.peak,
            "reserved_bytes.all.current": self._card.reserved,
            "reserved_bytes.all.peak": self._card.peak_reserved,
        }

    def reset_peak_memory_stats(self, device_index=None, /):
        self._card.reset_peaks()


class Paddle(Counting):
    """paddle.device.cuda."""

    @property
    def started(self):
        return any(card.started for card in self.cards)

    def reset_max_memory_allocated(self, device=None):
        self._card(device).peak = self._card(device).allocated

    def reset_max_memory_reserved(self, device=None):
        self._card(device).peak_reserved = self._card(device).reserved

    def empty_cache(self):
        for card in self.cards:
            card.started = True
            card.release()

    def get_device_properties(self, device=None):
        return SimpleNamespace(total_memory=CAPACITY)


class PaddlePackage:
    def is_compiled_with_cuda(self):
        return True

    def get_device(self):
        return "gpu:0"


def _put(name, module):
    """As an import does, and as PyTorch does for a module that a vendor registers."""
    package, _, attribute = name.rpartition(".")
    sys.modules[name] = module
    if package in sys.modules:
        setattr(sys.modules[package], attribute, module)
    return module


def _install_musa(count, exports_its_start):
    """The package itself becomes `torch.musa`, and has no entry under that name."""
    module = _put("torch_musa", (Vendor if exports_its_start else Lazy)(count))
    _put("torch_musa.core._lazy_init", SimpleNamespace(is_initialized=lambda: module.started))
    sys.modules.setdefault("torch", ModuleType("torch")).musa = module
    return module


def _install_mps(peaks):
    module = sys.modules["torch.mps"] = Mps()
    sys.modules["torch.accelerator"] = MpsAccelerator(module.cards[0] if peaks else None)
    sys.modules.setdefault("torch.backends.mps", SimpleNamespace()).is_built = lambda: True
    return module


_REGISTERED = {
    "mlu": ("torch_mlu.mlu", Mlu),
    "npu": ("torch_npu.npu", Npu),
    "hpu": ("habana_frameworks.torch.hpu", Hpu),
}

# Each variant, and the kind of device that it is to lowtide.
VARIANTS = {kind: kind for kind in ("cuda", "xpu", "mps", "mlu", "musa", "npu", "hpu", "gpu")} | {
    "rocm": "cuda",
    "laptop xpu": "xpu",
    "old musa": "musa",
}


def install(variant, count=1, mps_peaks=True):
    """Puts `count` devices on this machine. Returns the module, which has `cards` and `started`."""
    kind = VARIANTS[variant]
    if kind in _REGISTERED:
        name, shape = _REGISTERED[kind]
        return _put(f"torch.{kind}", _put(name, shape(count)))
    if kind == "musa":
        return _install_musa(count, exports_its_start=variant == "musa")

    accelerators._module_count = 0  # Unlike an import, a replacement leaves the count unchanged.
    if kind == "mps":
        return _install_mps(mps_peaks)
    if kind == "gpu":
        sys.modules["paddle"] = PaddlePackage()
        return _put("paddle.device.cuda", Paddle(count))
    if variant == "rocm":
        sys.modules.setdefault("torch.version", SimpleNamespace()).hip = "7.0"
    module = sys.modules[f"torch.{kind}"] = (LaptopXpu if variant == "laptop xpu" else Cuda)(count)
    return module
