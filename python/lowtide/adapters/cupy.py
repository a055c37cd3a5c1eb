"""Serves CuPy's arrays from the same pools as PyTorch's CUDA tensors."""

import functools
from collections.abc import Callable
from typing import Any

import cupy

from lowtide import _core, accelerators
from lowtide._base.errors import AdapterError
from lowtide._control import refusals
from lowtide.adapters import nccl

_capturing: set[int] = set()  # The handles of the streams on which a capture began.


class OutOfMemoryError(cupy.cuda.memory.OutOfMemoryError):
    """CuPy's exception type, with lowtide's message."""

    def __init__(self, message: str) -> None:
        MemoryError.__init__(self, refusals.on_error(self, message) or message)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), self.args


@functools.cache
def install() -> None:
    if cupy.cuda.runtime.is_hip:
        raise AdapterError("lowtide cannot manage this build of CuPy, which is for ROCm.")
    stream = cupy.cuda.stream._BaseStream
    stream.begin_capture = _wrap_begin_capture(stream.begin_capture)
    stream.end_capture = _wrap_end_capture(stream.end_capture)
    cupy.cuda.set_allocator(cupy.cuda.PythonFunctionAllocator(allocate, _core.cuda_free).malloc)
    accelerators.mark_cuda_managed()


def allocate(size: int, device: int) -> int:
    _prepare_card(device)
    stream = cupy.cuda.get_current_stream(device)
    captured = _capturing and stream.ptr and stream.is_capturing()
    try:
        return _core.cuda_allocate(device, size, stream.ptr, _graph_pool(device) if captured else 0)
    except MemoryError as error:
        raise OutOfMemoryError(str(error)) from None


@functools.cache
def _prepare_card(device: int) -> None:
    """CuPy enables peer access in compiled code, whenever a kernel meets another card's array."""
    if _core.cuda_uses_virtual_memory(device):
        _core.cuda_allow_peer_access(device)
        nccl.keep_from_registering()


@functools.cache
def _graph_pool(device: int) -> int:
    """Never released, since CuPy does not say when a graph is gone."""
    return _core.cuda_create_private_pool(device)


def _wrap_begin_capture(begin_capture: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(begin_capture)
    def begin(stream: Any, *arguments: object, **keywords: object) -> None:
        _core.cuda_begin_capture()
        try:
            begin_capture(stream, *arguments, **keywords)
        except BaseException:
            _core.cuda_end_capture()
            raise
        _capturing.add(stream.ptr)

    return begin


def _wrap_end_capture(end_capture: Callable[[Any], object]) -> Callable[[Any], object]:
    @functools.wraps(end_capture)
    def end(stream: Any) -> object:
        try:
            return end_capture(stream)
        finally:
            if stream.ptr in _capturing:
                _capturing.remove(stream.ptr)
                _core.cuda_end_capture()

    return end
