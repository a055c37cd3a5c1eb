"""Builds and loads pytorch_cuda.cpp, the allocator of PyTorch's CUDA and pinned tensors.

blocks.hpp         one allocation and one free
private_pools.hpp  the pools of graphs, and which requests go to them
statistics.hpp     torch.cuda.memory_stats
history.hpp        snapshots
pinned.hpp         pinned tensors
alloc_conf.py      PYTORCH_ALLOC_CONF
toolkit/           the two CUDA headers that PyTorch's wheels cannot supply
"""

import ctypes
import dataclasses
import functools
import os
import re
from pathlib import Path
from typing import Any

import torch
import torch.multiprocessing.reductions

from lowtide import accelerators
from lowtide._base.errors import AdapterError
from lowtide._control.pools import ready_cuda_pools
from lowtide.adapters import pytorch
from lowtide.adapters.cache import find_or_compile
from lowtide.adapters.compiler import Recipe
from lowtide.adapters.pytorch_cuda import alloc_conf

OLDEST_SUPPORTED = (2, 11)

_FOLDER = Path(__file__).parent
_ALLOCATOR_HEADERS = (
    "c10/cuda/CUDACachingAllocator.h",
    "c10/core/CachingDeviceAllocator.h",
    "ATen/core/CachingHostAllocator.h",
)
_NCCL_HOOKS = (
    "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
    "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
)
_TOO_LATE = (
    "lowtide cannot manage CUDA memory, as PyTorch has started CUDA already. Move "
    "lowtide.install(cuda=True) above the first CUDA tensor, stream or torch.cuda call, "
    "or start the program with `lowtide run --cuda`."
)

_rebuild_cuda_tensor = torch.multiprocessing.reductions.rebuild_cuda_tensor


@functools.cache
def install() -> None:
    """Starts nothing: each device gets its pool with its first tensor."""
    _refuse_conflicts()
    adapter = _load(prepare())
    options = alloc_conf.from_environment()
    if not adapter.lowtide_install_pytorch_cuda(not alloc_conf.tunes_pinned_memory(options)):
        raise AdapterError(_TOO_LATE)
    alloc_conf.apply_and_track(options)
    torch.multiprocessing.reductions.rebuild_cuda_tensor = rebuild_cuda_tensor
    accelerators.mark_cuda_managed()


def prepare() -> Path:
    """Returns the compiled adapter, once it is known to load."""
    path = find_or_compile(recipe())
    _load(path)
    return path


def rebuild_cuda_tensor(*arguments: Any) -> Any:
    """A shared tensor is pickled as a call of this, since only lowtide can open its memory."""
    try:
        install()
    except AdapterError as error:
        raise AdapterError(f"this tensor was shared from lowtide's pool, and {error}") from None
    ready_cuda_pools()
    return _rebuild_cuda_tensor(*arguments)


def recipe() -> Recipe:
    _refuse_build()
    base = pytorch.recipe()
    runtime, toolkit_headers = find_runtime()
    sources = sorted(path for path in _FOLDER.rglob("*") if path.suffix in (".cpp", ".hpp", ".h"))
    wanted = {name for path in sources for name in re.findall(r"def HAS_(\w+)", path.read_text())}
    declared = "".join((base.include_folder / name).read_text() for name in _ALLOCATOR_HEADERS)
    features = sorted(name for name in wanted if re.search(rf"\b{name}[(;]", declared))
    return dataclasses.replace(
        base,
        source=_FOLDER / "pytorch_cuda.cpp",
        library=base.library.with_name("libc10_cuda.so"),
        flags=(*base.flags, "-fno-plt", *(f"-DHAS_{name}" for name in features)),
        headers=tuple(sources),
        more_include_folders=(_FOLDER / "toolkit", toolkit_headers),
        more_libraries=(base.library, base.library.with_name("libtorch_cpu.so"), runtime),
    )


def find_runtime() -> tuple[Path, Path]:
    """The CUDA runtime that PyTorch has loaded, and the folder of its headers."""
    major = str(torch.version.cuda).partition(".")[0]
    loaded = re.search(rf" (/.*/libcudart\S*\.so\.{major}\S*)", Path("/proc/self/maps").read_text())
    if loaded is None:
        raise AdapterError("lowtide cannot find the CUDA runtime that PyTorch uses, libcudart.so.")
    runtime = Path(loaded[1])
    for home in (runtime.parents[1], os.environ.get("CUDA_HOME"), "/usr/local/cuda", "/usr"):
        if home and Path(home, "include", "cuda_runtime_api.h").exists():
            return runtime, Path(home, "include")
    raise AdapterError(
        f"lowtide cannot find the headers of {runtime}, which its adapter for PyTorch needs once. "
        "Set CUDA_HOME to a folder with include/cuda_runtime_api.h."
    )


def _refuse_build() -> None:
    if torch.version.cuda is None or pytorch.release() < OLDEST_SUPPORTED:
        oldest = ".".join(map(str, OLDEST_SUPPORTED))
        raise AdapterError(
            f"to manage CUDA memory, lowtide needs a CUDA build of PyTorch {oldest} or later, and "
            f"this is {torch.__version__}. Install one, or leave out cuda=True or --cuda."
        )


def _refuse_conflicts() -> None:
    _refuse_build()
    if torch.cuda.is_initialized():
        raise AdapterError(_TOO_LATE)
    if (backend := torch.cuda.get_allocator_backend()) != "native":
        raise AdapterError(
            f"lowtide cannot manage CUDA memory, as PyTorch's allocator is {backend}. Remove "
            "`backend:` from PYTORCH_ALLOC_CONF, or the call of change_current_allocator."
        )
    for name in _NCCL_HOOKS:
        if os.environ.get(name, "").lower() in ("1", "y", "yes", "t", "true"):
            raise AdapterError(
                f"lowtide cannot manage CUDA memory with {name} set: it moves idle pages, and NCCL "
                "would keep the old ones. Unset it, and register a torch.cuda.MemPool instead."
            )


@functools.cache
def _load(path: Path) -> ctypes.CDLL:
    return pytorch.load(path, "lowtide_install_pytorch_cuda", ctypes.c_int)
