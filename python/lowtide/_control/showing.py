"""Shows this process to `lowtide top`, with the figures that only Python can read."""

from __future__ import annotations

import contextlib

from lowtide import _core, accelerators
from lowtide._control import dispatcher
from lowtide.accelerators.table import ALLOCATED, PEAK, PEAK_RESERVED, RESERVED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from lowtide.accelerators.protocol import Device

_TOKEN = next(dispatcher.tokens)


def show_process() -> None:
    """Idempotent."""
    if _TOKEN not in dispatcher.callbacks:
        dispatcher.callbacks[_TOKEN] = lambda _: _show_observed_devices()
        _core.introspect(_TOKEN)
    _core.show_process()


def _show_observed_devices() -> None:
    """Runs on a helper thread, each time that a viewer asks."""
    views = []
    for device in accelerators.observed():
        with contextlib.suppress(Exception):  # Being watched must not make a job print anything.
            views.append(_view_of(device))
    _core.show_observed_devices(views)


def _view_of(device: Device) -> _core.DeviceView:
    stats = device.lifetime_stats()
    view = _core.DeviceView()
    view.name, view.capacity = device.name, device.capacity()
    view.allocated = stats.get(ALLOCATED, 0)
    view.reserved = stats.get(RESERVED, view.allocated)
    view.cached = max(0, view.reserved - view.allocated)
    view.peak_allocated = stats.get(PEAK, 0)
    view.peak_reserved = stats.get(PEAK_RESERVED, 0)
    return view
