"""One thread that reads the devices without a peak counter, only while a stage needs it."""

import os
import threading
from collections.abc import Callable

from lowtide import _core

# A reading takes microseconds, so this costs a job well under 1%. A briefer peak may be missed.
INTERVAL = 0.01

Probe = Callable[[], object]


class Sampler:
    _thread: threading.Thread | None

    def __init__(self) -> None:
        self._probes: dict[object, list[Probe]] = {}
        self._forget_thread()
        os.register_at_fork(after_in_child=self._forget_thread)

    def add(self, owner: object, probe: Probe) -> None:
        with self._lock:
            self._probes.setdefault(owner, []).append(probe)
            if self._thread is None:
                stop = self._stop = threading.Event()
                thread = threading.Thread(
                    target=self._sample, args=(stop,), name="lowtide sampler", daemon=True
                )
                try:
                    thread.start()
                except RuntimeError:
                    return  # At exit, or out of threads. Stages still read at start and end.
                self._thread = thread

    def remove(self, owner: object) -> None:
        """If `owner` was the last, the thread has ended when this returns."""
        with self._lock:
            self._probes.pop(owner, None)
            if self._probes or self._thread is None:
                return
            thread, self._thread = self._thread, None
            self._stop.set()
        if thread is not threading.current_thread():  # A finaliser may close a stage anywhere.
            thread.join()

    def _sample(self, stop: threading.Event) -> None:
        _core.trim_stack()
        while not stop.wait(INTERVAL):
            for probe in {probe for probes in self._probes.copy().values() for probe in probes}:
                try:
                    probe()
                except Exception:
                    continue  # The stage warns of the error when it closes.

    def _forget_thread(self) -> None:
        self._lock = threading.RLock()
        self._thread = None
        self._stop = threading.Event()
        self._probes.clear()


sampler = Sampler()
