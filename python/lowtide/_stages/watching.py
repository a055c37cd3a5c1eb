"""Measures the accelerators during one run of a stage."""

import threading

from lowtide import _core
from lowtide._stages.figures import Figures
from lowtide._stages.sampler import sampler
from lowtide.accelerators import host
from lowtide.accelerators.device import warn_once
from lowtide.accelerators.protocol import Device, Watch

_totals_lock = threading.RLock()


class RunWatches:
    def __init__(self) -> None:
        self._watches: dict[Device, Watch | None] = {}  # None once its driver has failed.

    def begin(self, devices: list[Device]) -> None:
        if not host.is_managed():
            sampler.add(self, _core.sample_rss)
        for device in devices:
            self._open(device, from_first_use=False)

    def refresh(self, devices: list[Device]) -> None:
        self._open_new(devices)
        for device in self._working():
            try:
                device.update_watches()
            except Exception as error:
                warn_once(device.name, error)

    def end(self, devices: list[Device], totals: dict[str, Figures]) -> None:
        """Adds the final figures to `totals`."""
        self._open_new(devices)
        sampler.remove(self)
        for device, watch in self._working().items():
            try:
                if device in devices:  # A forked child no longer has its parent's devices.
                    device.close_watch(watch)
            except Exception as error:
                self._watches[device] = None
                warn_once(device.name, error)
        with _totals_lock:
            for name, figures in self.figures().items():
                totals[name] = totals[name].merged_with(figures) if name in totals else figures

    def figures(self) -> dict[str, Figures]:
        return {device.name: Figures.of_watch(watch) for device, watch in self._working().items()}

    def _working(self) -> dict[Device, Watch]:
        return {device: watch for device, watch in self._watches.items() if watch is not None}

    def _open_new(self, devices: list[Device]) -> None:
        for device in devices:
            if device not in self._watches:
                self._open(device, from_first_use=True)

    def _open(self, device: Device, *, from_first_use: bool) -> None:
        self._watches[device] = None
        try:
            self._watches[device] = device.open_watch(from_first_use=from_first_use)
        except Exception as error:
            warn_once(device.name, error)
            return
        if not device.exact:
            sampler.add(self, device.update_watches)
