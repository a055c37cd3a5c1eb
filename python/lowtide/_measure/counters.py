"""Any device's counters, under PyTorch's names. One that a device cannot give is None."""

from __future__ import annotations

from lowtide.accelerators import find
from lowtide.accelerators.table import ALLOCATED, HOST, PEAK, PEAK_RESERVED, RESERVED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from lowtide.accelerators.protocol import DeviceName


def memory_allocated(device: DeviceName = HOST) -> int | None:
    """The bytes in live blocks. On the host, until lowtide is installed, the RSS."""
    return find(device).stats().get(ALLOCATED)


def max_memory_allocated(device: DeviceName = HOST) -> int | None:
    """The peak of `memory_allocated` since the peaks were last reset."""
    return find(device).stats().get(PEAK)


def memory_reserved(device: DeviceName = HOST) -> int | None:
    """The bytes that the allocator has taken from the system, live or not."""
    return find(device).stats().get(RESERVED)


def max_memory_reserved(device: DeviceName = HOST) -> int | None:
    """The peak of `memory_reserved` since the peaks were last reset."""
    return find(device).stats().get(PEAK_RESERVED)


def reset_peak_memory_stats(device: DeviceName = HOST) -> None:
    """Sets every peak to its current value. Open stages keep theirs."""
    find(device).reset_peaks()


def memory_stats(device: DeviceName = HOST) -> dict[str, int]:
    """All counters that the device has, with keys such as "allocated_bytes.all.current"."""
    return find(device).all_stats()
