"""Has a request wait its turn for room. The queue itself is in the pool."""

from __future__ import annotations

import math
import operator
import time
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

from lowtide import _core, accelerators
from lowtide._base.switch import is_disabled
from lowtide.accelerators.table import CUDA, HOST

if TYPE_CHECKING:
    from lowtide.accelerators.protocol import DeviceName

_LARGEST = 2**63


class _Held(NamedTuple):
    reservation: _core.Reservation
    device: str


# The reservations around the running code, outermost first.
_around: ContextVar[tuple[_Held, ...]] = ContextVar("lowtide_reservations", default=())


class Reservation:
    """What `reserve` returns. Any number of threads and tasks may enter the same one."""

    __module__ = "lowtide"

    def __init__(self, size: int | str, timeout: float | None, device: DeviceName) -> None:
        self.size = _bytes_in(size)
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout cannot be {timeout!r}: use seconds, or None to wait on")
        self._timeout = math.inf if timeout is None else timeout
        self._disabled = is_disabled()
        name = HOST if self._disabled else accelerators.managed_name(device)
        self._device = f"{CUDA}:0" if name == CUDA else name
        self._held: list[_Held] = []

    def __enter__(self) -> Reservation:
        if self._disabled:
            return self
        held = self._join_queue()
        try:
            held.reservation.bind_to_thread()
            for pause in self._pauses(held):
                time.sleep(pause)
            return self._hold(held)
        except BaseException:
            held.reservation.release()
            raise

    async def __aenter__(self) -> Reservation:
        import asyncio

        if self._disabled:
            return self
        held = self._join_queue()
        try:
            for pause in self._pauses(held):
                await asyncio.sleep(pause)
            return self._hold(held)
        except BaseException:
            held.reservation.release()
            raise

    def __exit__(self, *exception: object) -> None:
        if self._disabled:
            return
        around = _around.get()
        # A framework may leave a block in another context than it entered it in.
        held = next((each for each in reversed(around) if each in self._held), None)
        if held is None:
            held = self._held.pop(0)
        else:
            self._held.remove(held)
        held.reservation.release()
        _around.set(tuple(each for each in around if each is not held))

    async def __aexit__(self, *exception: object) -> None:
        self.__exit__()

    def _join_queue(self) -> _Held:
        outers = (each for each in reversed(_around.get()) if each.device == self._device)
        outer = next((each.reservation for each in outers if each.reservation.held()), None)
        pool = _core.shared_pool(self._device)
        return _Held(_core.Reservation(pool, min(self.size, _LARGEST), outer), self._device)

    def _pauses(self, held: _Held) -> Iterator[float]:
        """How long to sleep each time, until the reservation is granted."""
        deadline = time.monotonic() + self._timeout
        while pause := held.reservation.poll():
            left = deadline - time.monotonic()
            if left <= 0 and not held.reservation.settling():
                raise TimeoutError(
                    f"lowtide: no room for a reservation of {_core.format_bytes(self.size)} on "
                    f"{self._device} within {self._timeout:g} s"
                )
            yield min(pause, left) if left > 0 else pause

    def _hold(self, held: _Held) -> Reservation:
        self._held.append(held)
        _around.set((*(each for each in _around.get() if each.reservation.held()), held))
        return self


def reserve(
    size: int | str, timeout: float | None = None, *, device: DeviceName = HOST
) -> Reservation:
    """For `with` and `async with`: waits until `size` is free, and keeps it for the block.

    Requests take turns, first come first served, across the threads and processes that share a
    limit, budget or container. Raises TimeoutError after `timeout` seconds. Raises MemoryError at
    once for a size that could never fit, or that is more than an enclosing reservation has left.
    """
    return Reservation(size, timeout, device)


def _bytes_in(size: int | str) -> int:
    if isinstance(size, str):
        return _core.parse_size(size)
    if isinstance(size, float) and math.isfinite(size) and not 0 < size < 1:
        size = math.ceil(size)
    if isinstance(size, bool) or not hasattr(size, "__index__"):
        raise TypeError(f"reserve needs a number of bytes or a size such as '300MiB', not {size!r}")
    if size < 0:
        raise ValueError(f"a size cannot be {size}: it is negative")
    return operator.index(size)
