"""From a device as users name it to its pool, or to the accelerator that lowtide observes."""

from __future__ import annotations

import os

from lowtide import _core, accelerators
from lowtide.accelerators.table import CUDA, KINDS, PINNED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol, TypeAlias

    class FrameworkDevice(Protocol):
        """An object such as `torch.device`, whose text is the device's name."""

        @property
        def type(self) -> str: ...

    Device: TypeAlias = str | FrameworkDevice

HOST = "cpu"

_installed = False
_cuda_requested = False


def note_installed() -> None:
    global _installed
    _installed = True


def note_cuda_requested() -> None:
    global _cuda_requested
    _cuda_requested = True


def is_managed_cuda(name: str) -> bool:
    """Whether the name is that of CUDA pools which lowtide manages, or will once they are used."""
    requested = _cuda_requested or bool(os.environ.get("_LOWTIDE_CUDA"))
    return requested and name.partition(":")[0] in (CUDA, PINNED)


def managed_pool(device: Device) -> _core.Pool | None:
    """None for a device that is observed, or not in use."""
    if (name := name_of(device)) == HOST:
        return pool_of(HOST) if host_is_managed() else None
    accelerator = accelerators.named(name) if is_managed_cuda(name) else None
    return accelerator.pool if accelerator else None


def host_is_managed() -> bool:
    """True once lowtide is installed, or native code has used the pool."""
    return _installed or any(
        pool.device == HOST and pool.stats().blocks.total for pool in _core.shared_pools()
    )


def name_of(device: Device) -> str:
    """HOST or an accelerator's name. Raises ValueError, with the known ones, for any other."""
    name = str(device)
    if name in (HOST, f"{HOST}:0"):
        return HOST
    if not accelerators.is_name(name):
        in_use = ", ".join([HOST, *(each.name for each in accelerators.in_use())])
        raise ValueError(
            f"there is no device {name!r}. In use: {in_use}. Known: {', '.join([HOST, *KINDS])}."
        )
    return name


def pool_of(device: Device) -> _core.Pool:
    """Raises ValueError for a device that lowtide can only observe."""
    name = name_of(device)
    if name != HOST:
        raise ValueError(
            f"lowtide only observes {name}, so it has no settings or callbacks there. "
            f"It can manage {HOST} and, after install(cuda=True), {CUDA} and {PINNED}."
        )
    return _core.shared_pool(name)
