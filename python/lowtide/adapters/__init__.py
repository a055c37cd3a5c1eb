"""Adapters make lowtide a framework's allocator. Each is loaded only after its framework."""

import os

from lowtide._base.errors import AdapterError as AdapterError
from lowtide._base.session import ipython_shell
from lowtide._base.switch import SHARED_BATCHES, is_disabled, is_on
from lowtide._bootstrap._lowtide_imports import after_import
from lowtide._control import budget, spilling
from lowtide._control.pools import ready_cuda_pools, ready_host_pool
from lowtide.accelerators import mps


def install(
    *,
    numpy: bool = False,
    cuda: bool = False,
    shared_batches: bool = False,
    spill: bool = False,
    spill_dir: str | os.PathLike[str] | None = None,
    **host_settings: object,
) -> None:
    """Makes lowtide the allocator of PyTorch's CPU tensors and, on request, of NumPy's arrays.

    With `cuda`, it also takes PyTorch's CUDA and pinned tensors, and CuPy's arrays. That starts no
    device, and must come before PyTorch starts one.

    With `shared_batches`, a DataLoader's workers pass their batches through pooled shared memory.

    With `spill`, or a `spill_dir`, tensors that only the backward pass needs leave memory when a
    request would not fit: to a file in that folder, or from a managed card to pinned memory.

    A `budget` bounds this process and all that it starts, and has those managed too.

    It takes effect now if the framework is imported, and otherwise as soon as it is. Tensors and
    arrays that exist already stay valid. A second call changes only the settings that it is given.

    Raises ValueError for a wrong setting or `LOWTIDE_` variable. AdapterError comes from this call
    or from the framework's later import.
    """
    if (shell := ipython_shell()) is not None:
        from lowtide._notebook.magic import register

        register(shell)
    if is_disabled():
        return
    budget.check(host_settings.get("budget"))
    if spill or spill_dir is not None or spilling.is_wanted():
        spilling.enable(spill_dir)
    ready_host_pool(**host_settings)
    budget.extend_to_children(host_settings.get("budget"), numpy=numpy, cuda=cuda)
    if numpy:
        after_import("numpy", install_numpy)
    after_import("torch", install_pytorch)
    if shared_batches:
        after_import("torch", install_batches)
    if cuda:
        after_import("torch", install_pytorch_cuda)
        after_import("cupy", install_cupy)
        ready_cuda_pools()


def install_pytorch() -> None:
    from lowtide.adapters import pytorch, pytorch_sharing

    pytorch.install()
    pytorch_sharing.install()
    mps.export_watermarks()
    if is_on(SHARED_BATCHES):
        install_batches()
    if spilling.is_wanted():
        install_spill()


def install_spill() -> None:
    from lowtide.adapters import spill

    spilling.enable()
    spill.install()


def install_batches() -> None:
    from lowtide.adapters import batches

    batches.install()


def install_numpy() -> None:
    from lowtide.adapters import numpy

    numpy.install()


def install_pytorch_cuda() -> None:
    from lowtide.adapters import pytorch_cuda

    pytorch_cuda.install()


def install_cupy() -> None:
    from lowtide.adapters import cupy

    cupy.install()
