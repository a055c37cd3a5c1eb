"""Makes a storage over a batch behave as one in PyTorch's own shared memory does."""

import functools
import threading
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing import reductions

from lowtide.adapters.batches import native

Reduction = tuple[Callable[..., object], tuple[object, ...]]


class _Thread(threading.local):
    # If this thread is pickling a worker's result: the tickets that it has issued for that.
    tickets: list[bytes] | None = None


this_thread = _Thread()
# By address. As in PyTorch, a block is one storage however often it arrives, or `torch.save` would
# write it once for each view.
_received = reductions.SharedCache()


@functools.cache
def install() -> None:
    native.prepare()
    _for_batches("is_shared", lambda storage: True)
    _for_batches("share_memory_", lambda storage: storage)
    for name in ("_share_fd_cpu_", "_share_filename_cpu_"):
        _for_batches(name, functools.partial(_share_a_copy, name))
    reductions.reduce_storage = functools.partial(_reduce, reductions.reduce_storage)
    ForkingPickler.register(torch.UntypedStorage, reductions.reduce_storage)


def _for_batches(name: str, replacement: Callable[[Any], object]) -> None:
    original = getattr(torch.UntypedStorage, name)

    @functools.wraps(original)
    def method(storage: Any, *arguments: object, **named: object) -> object:
        if native.is_batch(storage):
            return replacement(storage)
        return original(storage, *arguments, **named)

    setattr(torch.UntypedStorage, name, method)


def _share_a_copy(name: str, storage: Any) -> object:
    """Moving the batch itself would leave its NumPy views on a block that is then reused."""
    storage._lowtide_copy = storage.clone()
    return getattr(storage._lowtide_copy, name)()


def _reduce(original: Callable[[Any], Reduction], storage: Any) -> Reduction:
    tickets = this_thread.tickets
    if not native.is_batch(storage):
        size = storage.nbytes()
        if tickets is None or storage.device.type != "cpu" or size == 0 or storage.is_shared():
            return original(storage)
        native.move_to_batch(storage, size)
    ticket = native.send(storage)
    if tickets is not None:
        tickets.append(ticket)
    return _receive, (ticket,)


def _receive(ticket: bytes) -> object:
    install()
    storage = native.receive(ticket)
    address = storage.data_ptr()
    if (reference := _received.get(address)) is not None:
        known = torch.UntypedStorage._new_with_weak_ptr(reference.cdata)
        if known is not None and known.data_ptr() == address:
            return known
    _received[address] = reductions.StorageWeakRef(storage)
    return storage
