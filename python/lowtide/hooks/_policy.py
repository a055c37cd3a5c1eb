"""Decides when a training loop releases its cache. The C++ library detects pressure."""

from __future__ import annotations

import gc
import time

from lowtide import _core, accelerators
from lowtide.accelerators.table import HOST, KINDS, PINNED, RESERVED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Literal, TypeAlias, TypeVar

    from lowtide.accelerators.protocol import Device

    T = TypeVar("T")
    When: TypeAlias = Literal["pressure", "epoch", "never"] | int

# Reading the devices takes some hundreds of microseconds, so at this interval it costs about 0.1%.
SECONDS_BETWEEN_READINGS = 0.25


class Cost:
    """What a hook has done so far, and the time that it took."""

    __module__ = "lowtide.hooks"

    def __init__(self) -> None:
        self.steps = 0
        self.releases = 0
        self.released = 0
        self.seconds = 0.0

    def __repr__(self) -> str:
        return (
            f"steps {self.steps:,}, releases {self.releases:,} "
            f"({_core.format_bytes(self.released)}), own time {self.seconds * 1e3:,.1f} ms"
        )


class Policy:
    """Releases cache under pressure and, if asked, every `release` steps or each "epoch".

    A keyword named for a kind of device, such as `mps=10` or `cuda="never"`, overrides `release`
    for that kind. One policy serves one loop, on one thread.
    """

    __module__ = "lowtide.hooks"

    def __init__(self, release: When = "pressure", **kinds: When) -> None:
        import logging

        known = [HOST, *KINDS, PINNED]
        if unknown := [kind for kind in kinds if kind not in known]:
            raise ValueError(
                f"there is no kind of device {unknown[0]!r}. The kinds are {', '.join(known)}."
            )
        _core.check_environment()
        self._when = dict.fromkeys(known, _checked("release", release))
        self._when |= {kind: _checked(kind, when) for kind, when in kinds.items()}
        self._periods = {when for when in self._when.values() if isinstance(when, int)}
        self._advisors: dict[str, _core.CacheAdvisor] = {}
        self._next_reading = 0.0
        self._warned: set[str] = set()
        self.logger = logging.getLogger("lowtide")
        self.cost = Cost()

    def __getstate__(self) -> dict[str, object]:
        """Drops the devices' history, because a launcher may pickle a hook for new processes."""
        return self.__dict__ | {"_advisors": {}, "_next_reading": 0.0}

    def step(self, number: int | None = None) -> None:
        """Call it after each optimizer step. `number` counts from 1, by default the calls."""
        self.cost.steps += 1
        if number is None:
            number = self.cost.steps
        self._act([period for period in self._periods if number % period == 0])

    def epoch(self) -> None:
        """Call it after each epoch."""
        self._act(["epoch"] if "epoch" in self._when.values() else [])

    def watch(self) -> None:
        """Looks only for pressure: for batches that are not training steps."""
        self._act([])

    def release(self) -> None:
        """Collects garbage and empties the cache now, on every kind that is not "never"."""
        self._act(list(self._when.values()))

    def attempt(self, what: str, action: Callable[..., T], *arguments: object) -> T | None:
        """Calls `action`. An exception is logged once and swallowed, so that training goes on."""
        try:
            return action(*arguments)
        except Exception as error:
            if what not in self._warned:
                self._warned.add(what)
                self.logger.warning("lowtide could not %s, and carries on: %r", what, error)
            return None

    def _act(self, due: list[When]) -> None:
        start = time.perf_counter()
        if due or start >= self._next_reading:
            self._next_reading = start + SECONDS_BETWEEN_READINGS
            self._release(due)
        self.cost.seconds += time.perf_counter() - start

    def _release(self, due: list[When]) -> None:
        collected = False

        def collect_garbage() -> None:
            """Runs once, just before the first device releases anything."""
            nonlocal collected
            if not collected:
                collected = True
                gc.collect()

        def release(device: Device) -> int:
            if (when := self._when[device.kind]) == "never":
                return 0
            if when not in due:
                return device.relieve_pressure(self._advisors, collect_garbage)
            if RESERVED not in device.stats():  # It has no cache.
                return 0
            collect_garbage()
            return device.empty_cache()

        devices = self.attempt("read the devices", accelerators.all_in_use) or []
        released = sum(self.attempt(f"release {each.name}", release, each) or 0 for each in devices)
        if collected:
            self.cost.releases += 1
            self.cost.released += released
            self.logger.debug("lowtide released %s: %s", _core.format_bytes(released), self.cost)


def _checked(name: str, when: When) -> When:
    if when in ("pressure", "epoch", "never") or (type(when) is int and when > 0):
        return when
    raise ValueError(
        f'{name} cannot be {when!r}. Use "pressure", "epoch", "never", or a number of steps from 1.'
    )


_plain_loops: dict[str, Policy] = {}


def step(release: When = "pressure", **kinds: When) -> Cost:
    """Call it after each optimizer step of a plain loop. It takes `Policy`'s arguments.

    Calls with the same arguments share one policy. Returns that policy's cost so far.
    """
    key = repr((release, kinds))
    if key not in _plain_loops:
        if "epoch" in (release, *kinds.values()):
            raise ValueError(
                "lowtide.step() cannot see epochs. Make a lowtide.hooks.Policy, and call its "
                "step() and epoch()."
            )
        _plain_loops[key] = Policy(release, **kinds)
    policy = _plain_loops[key]
    policy.step()
    return policy.cost
