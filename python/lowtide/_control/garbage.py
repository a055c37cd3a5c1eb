"""Collects Python's garbage for a request that does not fit, without using up the last room.

A full collection writes to every object, so after a fork it copies the whole heap that the two
processes share. That is tens of MiB with PyTorch imported, and nobody can refuse it.
"""

from __future__ import annotations

import gc
import os
import sys

from lowtide import _core
from lowtide.accelerators.table import HOST

_BYTES_PER_OBJECT = 128
_YOUNG_GENERATIONS = 1

# The process may have been forked before it imported lowtide.
_full_collections_at_fork: int | None = None


def collect_garbage() -> None:
    if _heap_may_be_shared() and not _has_room_for_a_copy():
        gc.collect(_YOUNG_GENERATIONS)
    else:
        gc.collect()


def _full_collections() -> int:
    return int(gc.get_stats()[-1]["collections"])


def _note_fork() -> None:
    global _full_collections_at_fork
    _full_collections_at_fork = _full_collections()


def _heap_may_be_shared() -> bool:
    return _full_collections_at_fork in (None, _full_collections())


def _has_room_for_a_copy() -> bool:
    usage = _core.shared_pool(HOST).usage()
    room = usage.capacity - usage.used
    return sys.getallocatedblocks() * _BYTES_PER_OBJECT <= room or _shared_bytes() <= room


def _shared_bytes() -> int:
    """The other side of the fork may have ended."""
    try:
        with open("/proc/self/smaps_rollup", "rb") as figures:
            return sum(int(line.split()[1]) * 1024 for line in figures if b"Shared_Dirty" in line)
    except OSError:
        return 0


os.register_at_fork(before=_note_fork)
