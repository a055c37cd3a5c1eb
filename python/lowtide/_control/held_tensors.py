"""Estimates the memory that would be freed with some frames, and frees none of it.

It errs low: it leaves out what is in a reference cycle, or only in a native object.
"""

from __future__ import annotations

import gc
import sys

from lowtide._control.tracebacks import references_from
from lowtide.accelerators.table import HOST, PINNED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType
    from typing import Any


def bytes_held_by(frames: set[FrameType], device: str) -> int:
    references = references_from(frames)
    size = sum(_array_bytes(each, device) for each, left in references if left == 0)
    if (torch := sys.modules.get("torch")) is None:
        return size
    tensors = {id(each): left for each, left in references if issubclass(type(each), torch.Tensor)}
    del references
    with torch._C.DisableTorchFunction():
        return size + (_tensor_bytes(torch, tensors, device) if tensors else 0)


def _array_bytes(array: Any, device: str) -> int:
    numpy, cuda = sys.modules.get("numpy"), sys.modules.get("cupy.cuda")
    if numpy and issubclass(type(array), numpy.ndarray):
        return int(array.nbytes) if device == HOST and array.flags.owndata else 0
    if cuda and issubclass(type(array), cuda.BaseMemory):
        return int(array.size) if device == f"cuda:{array.device_id}" else 0
    return 0


def _tensor_bytes(torch: Any, left: dict[int, int], device: str) -> int:
    """`left` has the references that would remain, for each tensor that the frames reach.

    Views share storage and results share graphs, so whatever another tensor reaches stays.
    """
    native = _references_from_cpp(torch)
    tensors = [torch.empty(0), *(o for o in gc.get_objects() if issubclass(type(o), torch.Tensor))]
    counts = [sys.getrefcount(tensor) for tensor in tensors]  # The first has only our own.
    going, staying = [], []
    for tensor, count in zip(tensors, counts, strict=True):
        in_python = left.get(id(tensor), count - counts[0])
        if in_python > (native if tensor._use_count() > 1 else 0):
            staying += [tensor, tensor.grad] if tensor.is_leaf else [tensor]
        elif id(tensor) in left:
            going.append(tensor)
    kept = dict(_storages(torch, staying, device))
    return sum(size for at, size in dict(_storages(torch, going, device)).items() if at not in kept)


def _references_from_cpp(torch: Any) -> int:
    """In some releases, a tensor that a view or a graph uses has a reference in Python for that."""
    with torch.inference_mode(False):
        tensor = torch.empty(0, device=HOST)
        alone = sys.getrefcount(tensor)
        _view = tensor.view(0)
        return sys.getrefcount(tensor) - alone


def _storages(torch: Any, tensors: list[Any], device: str) -> Iterator[tuple[int, int]]:
    """The address and size of each storage of these tensors, and of what their graphs saved."""
    tensors = [tensor for tensor in tensors if tensor is not None]
    for tensor in [*tensors, *_saved_for_backward(tensors)]:
        if not isinstance(tensor, torch.Tensor):
            continue
        try:
            storage = tensor.untyped_storage()
            if str(storage.device) == (HOST if device == PINNED else device):
                yield storage.data_ptr(), storage.nbytes()
        except RuntimeError:
            continue  # A sparse tensor or a wrapper has no storage of its own.


def _saved_for_backward(tensors: list[Any]) -> Iterator[object]:
    """As it was packed: unpacking would run hooks, which may compute it all again."""
    seen = {None}
    pending = [tensor.grad_fn for tensor in tensors]
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        try:
            pending += [following for following, _ in node.next_functions]
            for name in dir(node):
                if name.startswith("_raw_saved_"):
                    saved = getattr(node, name)
                    for each in saved if isinstance(saved, tuple) else [saved]:
                        yield getattr(each, "data", None)
        except RuntimeError:
            continue  # A backward pass has freed it.
