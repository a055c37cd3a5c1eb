"""Gives back the memory that a tensor leaves behind as it moves to shared memory.

Nothing is about to reuse it, so as cache it would make a shared model take twice its size.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from lowtide import _core
from lowtide.accelerators.table import HOST

# The pool releases whole pages of 2 MiB. glibc keeps what is smaller than this, too.
_LEAST_RELEASED = 128 << 10


@functools.cache
def install() -> None:
    for name in ("_share_fd_cpu_", "_share_filename_cpu_"):
        setattr(torch.UntypedStorage, name, _releasing(getattr(torch.UntypedStorage, name)))


def _releasing(share: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(share)
    def share_and_release(storage: Any, *arguments: object, **named: object) -> object:
        size = 0 if storage.is_shared() else storage.nbytes()
        result = share(storage, *arguments, **named)
        # A loader's worker reuses that memory for its next batch.
        if size >= _LEAST_RELEASED and torch.utils.data.get_worker_info() is None:
            _core.shared_pool(HOST).release(size)
        return result

    return share_and_release
