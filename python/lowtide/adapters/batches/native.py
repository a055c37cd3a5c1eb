"""Builds and calls pytorch_batches.cpp."""

import ctypes
import dataclasses
import functools
from pathlib import Path

import torch

from lowtide._base.errors import AdapterError
from lowtide.adapters import pytorch
from lowtide.adapters.cache import find_or_compile

_OUT_OF_MEMORY = 1
_Ticket = ctypes.c_uint64 * 3


def prepare() -> Path:
    """Returns the compiled adapter, once it is known to load."""
    return Path(_library()._name)


@functools.cache
def _library() -> ctypes.CDLL:
    source = Path(__file__).with_name("pytorch_batches.cpp")
    path = find_or_compile(dataclasses.replace(pytorch.recipe(), source=source))
    library = pytorch.load(path, "lowtide_storage_is_batch", ctypes.c_bool)
    library.lowtide_last_error.restype = ctypes.c_char_p
    return library


@functools.cache
def _quick() -> ctypes.CDLL:
    """The same, for calls that never wait: giving up the GIL could cost them milliseconds."""
    library = ctypes.PyDLL(_library()._name)
    library.lowtide_storage_is_batch.restype = ctypes.c_bool
    return library


def _pointer(storage: torch.UntypedStorage) -> ctypes.c_void_p:
    return ctypes.c_void_p(storage._cdata)


def _last_error() -> str:
    return str(_library().lowtide_last_error().decode(errors="replace"))


def _check(status: int) -> None:
    if status != 0:
        raise (torch.OutOfMemoryError if status == _OUT_OF_MEMORY else RuntimeError)(_last_error())


def make_pool() -> None:
    """Raises AdapterError if this process can have none."""
    if _library().lowtide_prepare_batches() != 0:
        raise AdapterError(_last_error().removeprefix("lowtide: "))


def note_wait(seconds: float) -> None:
    _check(_library().lowtide_note_batch_wait(ctypes.c_double(seconds)))


def is_batch(storage: torch.UntypedStorage) -> bool:
    return bool(_quick().lowtide_storage_is_batch(_pointer(storage)))


def move_to_batch(storage: torch.UntypedStorage, size: int) -> None:
    _check(_library().lowtide_storage_to_batch(_pointer(storage), ctypes.c_size_t(size)))


def send(storage: torch.UntypedStorage) -> bytes:
    ticket = _Ticket()
    _check(_quick().lowtide_storage_send(_pointer(storage), ticket))
    return bytes(ticket)


def receive(ticket: bytes) -> torch.UntypedStorage:
    storage = torch.UntypedStorage()
    _check(_quick().lowtide_storage_receive(_pointer(storage), _Ticket.from_buffer_copy(ticket)))
    return storage
