"""Turning lowtide on, changing its settings, and giving memory back."""

from __future__ import annotations

import atexit

from lowtide import _core, accelerators, adapters
from lowtide._bootstrap._lowtide_imports import after_import
from lowtide._devices import (
    HOST,
    is_managed_cuda,
    name_of,
    note_cuda_requested,
    note_installed,
    pool_of,
)
from lowtide._pressure import collect_garbage_before_failing
from lowtide._switch import is_disabled
from lowtide.accelerators import mps
from lowtide.accelerators.device import empty_caches
from lowtide.accelerators.table import CUDA, PINNED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from lowtide._devices import Device


def install(*, numpy: bool = False, cuda: bool = False, **host_settings: object) -> None:
    """Makes lowtide the allocator of PyTorch's CPU tensors and, on request, of NumPy's arrays.

    With `cuda`, it also takes PyTorch's CUDA and pinned tensors, and CuPy's arrays. That starts no
    device, and must come before PyTorch starts one.

    It takes effect now if the framework is imported, and otherwise as soon as it is. Tensors and
    arrays that exist already stay valid. A second call changes only the settings that it is given.

    Raises ValueError for a wrong setting or `LOWTIDE_` variable. AdapterError comes from this call
    or from the framework's later import.
    """
    if is_disabled():
        return
    ready_host_pool(**host_settings)
    if numpy:
        after_import("numpy", adapters.install_numpy)
    after_import("torch", adapters.install_pytorch)
    if cuda:
        after_import("torch", adapters.install_pytorch_cuda)
        after_import("cupy", adapters.install_cupy)
        ready_cuda_pools()


def ready_host_pool(**host_settings: object) -> None:
    """What every adapter needs first. Harmless to repeat."""
    _core.check_environment()
    configure(HOST, **host_settings)
    note_installed()
    collect_garbage_before_failing(HOST)
    # PyTorch's own teardown takes about 100 MiB, which would otherwise come on top of the cache.
    atexit.unregister(_empty_host_cache)
    atexit.register(_empty_host_cache)


def ready_cuda_pools() -> None:
    """Makes no pool. Harmless to repeat."""
    note_cuda_requested()
    for kind in (CUDA, PINNED):
        collect_garbage_before_failing(kind)


def configure(device: Device, **settings: object) -> None:
    """Changes all of the given settings of a device, or raises ValueError and changes none."""
    values = {name: str(value) for name, value in settings.items()}
    if name_of(device) in (mps.NAME, f"{mps.NAME}:0"):
        mps.configure(values)
    elif is_managed_cuda(name := name_of(device)):
        _core.configure_shared(name, values)
    else:
        pool_of(device).configure(values)


def empty_cache(device: Device | None = None) -> int:
    """Gives back the cache of one device, or of every device in use. Returns the bytes released."""
    if device is None:
        released = sum(pool.empty_cache() for pool in _core.shared_pools())
        return released + empty_caches([each for each in accelerators.in_use() if not each.pool])
    if (name := name_of(device)) == HOST:
        return pool_of(HOST).empty_cache()
    accelerator = accelerators.named(name)
    if accelerator and accelerator.pool:
        return accelerator.pool.empty_cache()
    return empty_caches([accelerator]) if accelerator else 0


def _empty_host_cache() -> None:
    empty_cache(HOST)
