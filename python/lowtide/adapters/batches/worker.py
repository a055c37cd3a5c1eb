"""What a loader's worker does differently: it builds its batches in the pool, and sends tickets."""

import functools
import inspect
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

import torch
from torch._utils import ExceptionWrapper
from torch.utils.data._utils import collate, worker

from lowtide._base.errors import AdapterError
from lowtide._control.pools import ready_host_pool
from lowtide.adapters import pytorch
from lowtide.adapters.batches import native, storages
from lowtide.adapters.batches.notice import keep_own_way

_LEAST_WAIT = 0.02
_own_loop = worker._worker_loop
_SIGNATURE = inspect.signature(_own_loop)


class _Thread(threading.local):
    overwrites = False


_this_thread = _Thread()


def is_recognised() -> bool:
    return (
        {"index_queue", "data_queue", "worker_id"} <= _SIGNATURE.parameters.keys()
        and all(hasattr(collate, name) for name in ("default_collate_fn_map", "collate_tensor_fn"))
        and hasattr(torch.UntypedStorage, "_new_shared")
    )


def loop(*arguments: object, **named: object) -> None:
    """Takes the place of PyTorch's. A new Python imports it by name, and so needs no set-up."""
    call = _SIGNATURE.bind(*arguments, **named)
    try:
        ready_host_pool()
        pytorch.install()
        native.make_pool()
        _build_in_pool()
        call.arguments["index_queue"] = _Tasks(call.arguments["index_queue"])
        call.arguments["data_queue"] = _Results(call.arguments["data_queue"])
    except AdapterError as error:
        if call.arguments["worker_id"] == 0:
            keep_own_way(str(error))
    _own_loop(*call.args, **call.kwargs)


@functools.cache
def _build_in_pool() -> None:
    storages.install()
    new_shared = functools.partial(_new_shared, torch.UntypedStorage._new_shared)
    torch.UntypedStorage._new_shared = staticmethod(new_shared)
    functions = collate.default_collate_fn_map
    if functions.get(torch.Tensor) is collate.collate_tensor_fn:
        functions[torch.Tensor] = _collate_tensors


def _new_shared(original: Callable[..., object], size: int, *, device: Any = "cpu") -> object:
    if size == 0 or torch.device(device).type != "cpu":
        return original(size, device=device)
    storage = torch.UntypedStorage()
    native.move_to_batch(storage, size)
    # PyTorch's is a new file, so another collate function may count on zeros.
    return storage if _this_thread.overwrites else storage.fill_(0)


def _collate_tensors(*arguments: object, **named: object) -> object:
    _this_thread.overwrites = True
    try:
        return collate.collate_tensor_fn(*arguments, **named)
    finally:
        _this_thread.overwrites = False


class _Queue:
    def __init__(self, wrapped: Any) -> None:
        self._queue = wrapped

    def __getattr__(self, name: str) -> object:
        return getattr(self._queue, name)


class _Tasks(_Queue):
    """The queue from the main process. The pool hears how long the worker waits for it."""

    def get(self, timeout: float) -> object:
        start, waited = time.monotonic(), 0.0
        while waited < timeout:
            try:
                return self._queue.get(timeout=min(max(_LEAST_WAIT, waited / 8), timeout - waited))
            except queue.Empty:
                waited = time.monotonic() - start
                native.note_wait(waited)
        raise queue.Empty


class _Results(_Queue):
    """The queue to the main process. Its own thread pickles each result."""

    def __init__(self, wrapped: Any) -> None:
        super().__init__(wrapped)
        self._report = wrapped._on_queue_feeder_error
        wrapped._on_queue_feeder_error = self._on_error

    def put(self, result: tuple[object, object], *more: object, **named: object) -> None:
        self._queue.put(_Result(*result), *more, **named)

    def _on_error(self, error: Exception, result: "_Result") -> None:
        """The queue would only print the error, and the loader would wait for ever."""
        for ticket in storages.this_thread.tickets or ():
            native.receive(ticket)
        if not isinstance(error, torch.OutOfMemoryError):
            self._report(error, result)
            return
        wrapped = ExceptionWrapper((type(error), error, None), "in DataLoader worker process")
        # It keeps its place, or the end of an iterable data set could overtake it.
        self._queue._sem.acquire()
        self._queue._buffer.appendleft(_Result(result.index, wrapped))


class _Result:
    """Arrives as the pair that PyTorch expects."""

    def __init__(self, index: object, data: object) -> None:
        self.index, self._data = index, data

    def __reduce__(self) -> storages.Reduction:
        storages.this_thread.tickets = []
        return tuple, ([self.index, self._data],)
