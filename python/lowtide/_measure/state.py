"""The figures of the devices in use at one moment, as objects or on one line."""

from __future__ import annotations

import logging
from dataclasses import asdict, dataclass
from typing import Any

from lowtide import _core, accelerators
from lowtide.accelerators.device import warn_once
from lowtide.accelerators.protocol import Device
from lowtide.accelerators.table import ALLOCATED, HOST, PEAK, RESERVED


@dataclass(frozen=True)
class DeviceState:
    """Sizes are in bytes, and None where the device cannot give them."""

    name: str
    kind: str
    managed: bool
    allocated: int | None = None
    peak: int | None = None
    reserved: int | None = None
    #: What the driver holds for this process. On the host, the RSS.
    driver: int | None = None
    #: In use outside the allocator: by this process if `driver` is known, and otherwise by any.
    outside: int | None = None
    #: The part of `capacity` that all processes together use.
    used: int | None = None
    capacity: int | None = None
    recommended_max: int | None = None
    #: Where `capacity` comes from.
    source: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def sizes(self) -> dict[str, int]:
        """The known sizes of this process, by the label that a summary shows."""
        if self.name != HOST:
            own = {"allocated": self.allocated, "peak": self.peak, "driver-held": self.driver}
        elif self.managed:
            own = {"allocated": self.allocated, "peak": self.peak, "RSS": self.driver}
        else:
            own = {"RSS": self.allocated, "peak": self.peak}
        rest = {
            "reserved": self.reserved,
            "outside": self.outside,
            "recommended max": self.recommended_max,
        }
        return {label: size for label, size in (own | rest).items() if size is not None}

    def fullness(self) -> str | None:
        if self.capacity is None:
            return None
        capacity = _core.format_bytes(self.capacity)
        if self.used is None:
            return f"capacity {capacity}"
        return f"used {_core.format_bytes(self.used)} of {capacity}"

    def __str__(self) -> str:
        parts = [f"{label} {_core.format_bytes(size)}" for label, size in self.sizes().items()]
        return f"{self.name}: {', '.join(filter(None, [*parts, self.fullness()])) or 'no figures'}"

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))


def state_of(device: Device) -> DeviceState:
    counters: dict[str, int] = {}
    fullness: dict[str, Any] = {}
    try:
        counters = device.stats()
        fullness = device.fullness()
    except Exception as error:
        warn_once(device.name, error)
    if "capacity" in fullness:
        fullness.setdefault("source", "the driver")
    total, reserved = fullness.get("driver", fullness.get("used")), counters.get(RESERVED)
    return DeviceState(
        name=device.name,
        kind=device.kind,
        managed=device.managed,
        allocated=counters.get(ALLOCATED),
        peak=counters.get(PEAK),
        reserved=reserved,
        outside=None if total is None or reserved is None else max(0, total - reserved),
        **fullness,
    )


def devices() -> list[DeviceState]:
    """The host, then each accelerator on which this process has had memory."""
    return [state_of(device) for device in accelerators.all_in_use()]


def memory_line() -> str:
    """The devices in use, on one line."""
    return "; ".join(map(str, devices()))


def log_memory(
    logger: logging.Logger | logging.LoggerAdapter[logging.Logger] | None = None,
    level: int = logging.INFO,
) -> None:
    """Logs `memory_line`, by default to the logger "lowtide". Reads nothing if it is silenced."""
    logger = logging.getLogger("lowtide") if logger is None else logger
    if logger.isEnabledFor(level):
        logger.log(level, "%s", memory_line(), stacklevel=2)
