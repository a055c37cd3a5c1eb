"""How to ask each framework about each kind of device. `KINDS`, at the end, is the table."""

from __future__ import annotations

import sys

from lowtide.accelerators import mps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

HOST = "cpu"
CUDA = "cuda"
PINNED = "pinned"  # No framework counts it as a device, but lowtide has a pool for it.

# Counters go by PyTorch's names. One that a device cannot give is absent.
Counters = dict[str, int]
ALLOCATED = "allocated_bytes.all.current"
PEAK = "allocated_bytes.all.peak"
EVER_ALLOCATED = "allocated_bytes.all.allocated"
EVER_FREED = "allocated_bytes.all.freed"
RESERVED = "reserved_bytes.all.current"
PEAK_RESERVED = "reserved_bytes.all.peak"

_FUNCTIONS = {
    ALLOCATED: "memory_allocated",
    PEAK: "max_memory_allocated",
    RESERVED: "memory_reserved",
    PEAK_RESERVED: "max_memory_reserved",
}


class Library:
    """A framework's module for one kind of device, shaped like `torch.cuda`."""

    def __init__(self, kind: str, module: Any) -> None:
        self.kind = kind
        self._module = module
        self.is_started = self._start_test()

    def _start_test(self) -> Callable[[], bool | None]:
        """A quick test that starts nothing. Its answer is None if the framework cannot tell."""
        test: Callable[[], bool] = self._module.is_initialized
        return test

    def is_built(self) -> bool:
        """Whether this build of the framework supports the kind of device."""
        return True

    def indices(self) -> Sequence[int]:
        return range(self._module.device_count())

    def current(self) -> int:
        return int(self._module.current_device())

    def name(self, index: int) -> str:
        return f"{self.kind}:{index}"

    def counters(self, index: int) -> Counters:
        functions = {key: getattr(self._module, name, None) for key, name in _FUNCTIONS.items()}
        return {key: function(index) for key, function in functions.items() if function}

    def was_used(self, index: int) -> bool:
        return any(self.counters(index).values())

    def can_reset_peaks(self) -> bool:
        return hasattr(self._module, "reset_peak_memory_stats")

    def reset_peaks(self, index: int) -> None:
        self._module.reset_peak_memory_stats(index)

    def empty_cache(self, index: int) -> None:
        # It acts on the current device, which it would start if that were an unused one.
        with self._module.device(index):
            self._module.empty_cache()

    def capacity(self, index: int) -> int:
        """From the properties that the framework keeps, since the driver may be in a capture."""
        properties = getattr(self._module, "get_device_properties", None)
        return int(getattr(properties(index), "total_memory", 0)) if properties else 0

    def fullness(self, index: int) -> dict[str, int]:
        """Any of `used`, `capacity`, `driver` and `recommended_max`."""
        if not hasattr(self._module, "mem_get_info"):
            return {}
        free, total = self._module.mem_get_info(index)
        return {"used": total - free, "capacity": total}


class Native(Library):
    """PyTorch's own modules, which give all counters in one quick call."""

    def is_built(self) -> bool:
        return bool(getattr(self._module, "_is_compiled", lambda: True)())

    def counters(self, index: int) -> Counters:
        stats = self._module.memory_stats_as_nested_dict(index)
        return {
            f"{name}.all.{field}": value
            for name in ("allocated_bytes", "reserved_bytes")
            for field, value in stats[name]["all"].items()
        }


class Intel(Native):
    def fullness(self, index: int) -> dict[str, int]:
        try:
            return super().fullness(index)
        except RuntimeError:  # Some drivers, such as those of laptops, cannot tell what is free.
            return {"capacity": self.capacity(index)}


class Musa(Library):
    def _start_test(self) -> Callable[[], bool | None]:
        # Older releases do not export it.
        private = sys.modules.get("torch_musa.core._lazy_init", self._module)
        test: Callable[[], bool] = private.is_initialized
        return test


class Ascend(Library):
    """Even its properties come from the calling thread's device, and a helper thread has none."""

    _capacity = 0

    def capacity(self, index: int) -> int:
        return self._capacity

    def fullness(self, index: int) -> dict[str, int]:
        figures = super().fullness(index)
        self._capacity = figures.get("capacity", 0)
        return figures


class Gaudi(Library):
    """A process has one device, and reserves all of it."""

    def indices(self) -> Sequence[int]:
        return [self.current()]

    def empty_cache(self, index: int) -> None:
        pass

    def capacity(self, index: int) -> int:
        return self.fullness(index).get("capacity", 0)  # Its properties are only text.


class Metal(Library):
    """One device. Only recent releases count its peaks, or can say whether it has started."""

    _has_peaks: bool | None = None

    def _start_test(self) -> Callable[[], bool | None]:
        return mps.has_started

    def is_built(self) -> bool:
        return mps.is_built()

    def current(self) -> int:
        return 0

    def name(self, index: int) -> str:
        return self.kind

    def counters(self, index: int) -> Counters:
        mps.note_start()
        if self.can_reset_peaks() and (stats := mps.allocator_stats()):
            return {key: stats[key] for key in _FUNCTIONS}
        return {
            ALLOCATED: self._module.current_allocated_memory(),
            RESERVED: self._module.driver_allocated_memory(),
        }

    def can_reset_peaks(self) -> bool:
        if self._has_peaks is None:
            self._has_peaks = mps.allocator_stats() is not None
        return self._has_peaks

    def reset_peaks(self, index: int) -> None:
        sys.modules["torch.accelerator"].reset_peak_memory_stats(index)

    def empty_cache(self, index: int) -> None:
        self._module.empty_cache()

    def capacity(self, index: int) -> int:
        return self.fullness(index).get("capacity", 0)

    def fullness(self, index: int) -> dict[str, int]:
        driver = self._module.driver_allocated_memory()
        figures = {"used": driver, "driver": driver}
        if hasattr(self._module, "recommended_max_memory"):
            figures["capacity"] = figures["recommended_max"] = self._module.recommended_max_memory()
        return figures


class Paddle(Library):
    """Its counters are kept on the host, so reading them starts no device."""

    def _start_test(self) -> Callable[[], bool | None]:
        return lambda: True

    def is_built(self) -> bool:
        return bool(sys.modules["paddle"].is_compiled_with_cuda())

    def current(self) -> int:
        kind, _, index = sys.modules["paddle"].get_device().partition(":")
        return int(index) if kind == self.kind else 0

    def can_reset_peaks(self) -> bool:
        return hasattr(self._module, "reset_max_memory_allocated")

    def reset_peaks(self, index: int) -> None:
        self._module.reset_max_memory_allocated(index)
        self._module.reset_max_memory_reserved(index)

    def empty_cache(self, index: int) -> None:
        self._module.empty_cache()

    def fullness(self, index: int) -> dict[str, int]:
        return {"capacity": self.capacity(index)}


KINDS: dict[str, tuple[str, type[Library]]] = {
    "cuda": ("torch.cuda", Native),  # ROCm too
    "xpu": ("torch.xpu", Intel),
    "mps": ("torch.mps", Metal),
    "mlu": ("torch.mlu", Library),
    "musa": ("torch.musa", Musa),
    "npu": ("torch.npu", Ascend),
    "hpu": ("torch.hpu", Gaudi),
    "gpu": ("paddle.device.cuda", Paddle),
}
