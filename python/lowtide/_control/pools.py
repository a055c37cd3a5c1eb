"""Prepares the pools for an adapter, changes their settings, and empties their caches."""

from __future__ import annotations

import atexit
import contextlib

from lowtide import _core, accelerators
from lowtide._base.session import is_interactive
from lowtide._control.pressure import collect_garbage_before_failing
from lowtide._control.showing import show_process
from lowtide.accelerators import host, mps
from lowtide.accelerators.table import CUDA, HOST, PINNED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from lowtide.accelerators.protocol import DeviceName


def ready_host_pool(**host_settings: object) -> None:
    """Configures the host pool and marks it as managed, before any adapter uses it. Idempotent."""
    _core.check_environment()
    _configure(HOST, host_settings, set_by="lowtide.install()")
    host.manage()
    _add_last_resorts(HOST)
    show_process()
    # PyTorch's own teardown takes about 100 MiB, which would otherwise come on top of the cache.
    atexit.unregister(_empty_host_cache)
    atexit.register(_empty_host_cache)


def ready_cuda_pools() -> None:
    """Sets up the CUDA and pinned pools in advance, without creating any. Idempotent."""
    accelerators.request_cuda()
    for kind in (CUDA, PINNED):
        _add_last_resorts(kind)


def configure(device: DeviceName, **settings: object) -> None:
    """Changes all of the given settings of a device, or raises ValueError and changes none."""
    _configure(device, settings, set_by="lowtide.configure()")


def empty_cache(device: DeviceName | None = None) -> int:
    """Gives back the cache of one device, or of every device in use. Returns the bytes released."""
    if device is None:
        return accelerators.empty_all_caches()
    return accelerators.find(device).empty_cache()


def _configure(device: DeviceName, settings: dict[str, object], *, set_by: str) -> None:
    values = {name: str(value) for name, value in settings.items()}
    if str(device) in (mps.NAME, f"{mps.NAME}:0"):
        mps.configure(values)
    elif (name := accelerators.managed_name(device)) == HOST:
        _core.shared_pool(HOST).configure(values | {"set_by": set_by})
    else:  # A CUDA pool is made on first use, and gets the settings then.
        _core.configure_shared(name, values | {"set_by": set_by})


def _add_last_resorts(device: str) -> None:
    collect_garbage_before_failing(device)
    if is_interactive():  # A prompt keeps its last error, of whatever kind.
        from lowtide._control import stored_errors

        stored_errors.clear_before_failing()


def _empty_host_cache() -> None:
    with contextlib.suppress(RuntimeError):  # Out of descriptors.
        _core.update_job()  # The job may be at its peak.
    empty_cache(HOST)
