"""Builds and loads pytorch_spill.cpp, through which saved tensors are spilled."""

import ctypes
import dataclasses
import functools
from pathlib import Path
from typing import Any

import torch
from torch.autograd.function import FunctionCtx

from lowtide._base.errors import AdapterError
from lowtide.adapters import pytorch
from lowtide.adapters.cache import find_or_compile
from lowtide.adapters.compiler import Recipe, shared_library

_HOOKS_HEADER = "torch/csrc/autograd/saved_variable_hooks.h"
_OPTIONAL = "retrieve_unpack_hook_data"


@functools.cache
def install() -> None:
    adapter = _load(prepare())
    if not adapter.lowtide_install_pytorch_spill():
        raise AdapterError("lowtide cannot spill, as this system lets it set no hook in autograd.")
    if torch.version.cuda is not None:
        cuda = ctypes.CDLL(str(recipe().library.with_name("libtorch_cuda.so")))
        if current_stream := getattr(cuda, "aoti_torch_get_current_cuda_stream", None):
            adapter.lowtide_spill_cuda(current_stream)
    _exempt_what_functions_recognise(ctypes.PyDLL(adapter._name).lowtide_exempt_from_spilling)


def prepare() -> Path:
    """Returns the compiled adapter, once it is known to load."""
    path = find_or_compile(recipe())
    _load(path)
    return path


def recipe() -> Recipe:
    base = pytorch.recipe()
    declared = _OPTIONAL in (base.include_folder / _HOOKS_HEADER).read_text()
    return dataclasses.replace(
        base,
        source=Path(__file__).with_name("pytorch_spill.cpp"),
        flags=(*base.flags, *[f"-DHAS_{_OPTIONAL}"] * declared),
        more_libraries=(base.library.with_name(shared_library("torch_cpu")),),
    )


def _exempt_what_functions_recognise(exempt: Any) -> None:
    """A tensor that passes through any hook comes back as another object, of the plain class. A
    custom Function may rely on the one that it saved, as on a weight's `main_grad`."""
    save = FunctionCtx.save_for_backward

    def is_special(tensor: torch.Tensor) -> bool:
        return (
            type(tensor) is not torch.Tensor
            or bool(vars(tensor))
            or (tensor.requires_grad and tensor.is_leaf)
        )

    @functools.wraps(save)
    def save_for_backward(context: FunctionCtx, *tensors: Any) -> None:
        save(context, *tensors)
        # With no edges, as inside another Function, autograd saves nothing.
        if not torch.compiler.is_compiling() and getattr(context, "next_functions", None):
            flags = bytes(is_special(each) for each in tensors if isinstance(each, torch.Tensor))
            exempt(flags[::-1], ctypes.c_size_t(len(flags)))

    FunctionCtx.save_for_backward = save_for_backward


@functools.cache
def _load(path: Path) -> ctypes.CDLL:
    return pytorch.load(path, "lowtide_install_pytorch_spill", ctypes.c_bool)
