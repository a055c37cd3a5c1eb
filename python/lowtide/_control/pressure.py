"""Python callbacks for a pool that has run out of room."""

from __future__ import annotations

from lowtide import _core, accelerators
from lowtide._control import dispatcher
from lowtide._control.garbage import collect_garbage
from lowtide.accelerators.table import HOST

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from lowtide.accelerators.protocol import DeviceName

_collectors: dict[str, PressureHandle] = {}


class PressureHandle:
    """Removes a callback, by `remove()` or at the end of a `with` block. Dropping it does not."""

    __module__ = "lowtide"

    def __init__(
        self, device: DeviceName, callback: Callable[[int], object], *, last_resort: bool
    ) -> None:
        self._token = next(dispatcher.tokens)
        self._subscription = (
            _core.shared_pool(HOST).subscribe(self._token, last_resort)
            if (name := accelerators.managed_name(device)) == HOST
            else _core.SharedSubscription(name, self._token, last_resort)
        )
        # The entry also keeps the subscription alive once the caller has dropped the handle.
        self._callback = callback
        dispatcher.callbacks[self._token] = self._call

    def remove(self) -> None:
        self._subscription.reset()
        dispatcher.callbacks.pop(self._token, None)

    def __enter__(self) -> PressureHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def _call(self, size: int) -> None:
        self._callback(size)


def on_pressure(
    callback: Callable[[], object] | Callable[[int], object], device: DeviceName = HOST
) -> PressureHandle:
    """Calls `callback` when a request does not fit, so that it can drop tensors.

    If it needs an argument, that is the request's size in bytes. It is called again while it frees
    memory and the request still does not fit, and it may run on another thread.
    """
    return PressureHandle(device, _with_size_argument(callback), last_resort=False)


def collect_garbage_before_failing(device: str) -> None:
    """Tensors in reference cycles are freed only by Python's collector. Idempotent."""
    if device not in _collectors:
        _collectors[device] = PressureHandle(device, lambda _: collect_garbage(), last_resort=True)


def devices_with_last_resort() -> list[str]:
    return [*_collectors]


def _with_size_argument(callback: Callable[..., object]) -> Callable[[int], object]:
    import inspect

    if not callable(callback):
        raise TypeError(f"on_pressure needs a function, not {callback!r}")
    try:
        signature = inspect.signature(callback)
    except ValueError:  # Built-in methods such as dict.clear may have none.
        return lambda _: callback()

    def accepts(*arguments: int) -> bool:
        try:
            signature.bind(*arguments)
        except TypeError:
            return False
        return True

    if accepts():
        return lambda _: callback()
    if accepts(0):
        return callback
    raise TypeError(
        f"a pressure callback takes no argument, or one: the size in bytes. This takes {signature}"
    )
