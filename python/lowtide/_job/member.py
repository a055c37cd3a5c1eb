"""Turns lowtide on in one Python process of a job. lowtide/_bootstrap calls it."""

from __future__ import annotations

import atexit
import os
import sys

from lowtide import _core
from lowtide._base.errors import AdapterError
from lowtide._base.switch import is_disabled

# The dispatcher closes in an exit handler. Registered now, that runs after the program's own.
from lowtide._control import budget, dispatcher  # noqa: F401
from lowtide._job import tracing
from lowtide._job.summary import print_advice, print_summary

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_is_managed = False


def begin_as_main() -> None:
    """Runs before the main program, so that the summary follows all of its exit handlers."""
    tracing.join()
    # With no budget, the program gets no new thread or descriptor until it has a pool.
    if budget.is_set():
        _core.join_job(watch=True)
    else:
        _core.announce_job()
    if not os.environ.get("_LOWTIDE_QUIET"):
        _at_own_exit(_summarise)


def join_as_child(framework: str) -> None:
    """Runs in a child that has just imported `framework`."""
    _turn_on(framework)
    if framework == "torch":
        _at_own_exit(print_advice)


def join_as_main(framework: str) -> None:
    """Runs in the main process when it has just imported `framework`."""
    try:
        _turn_on(framework)
    except (AdapterError, ValueError) as error:
        # SystemExit, because an `except Exception` around the import would hide anything else.
        raise SystemExit(f"lowtide: error: {error}") from None


def _turn_on(framework: str) -> None:
    """Installs only this framework's adapter, because another may still be importing.

    PyTorch imports NumPy halfway through its own import.
    """
    global _is_managed
    if is_disabled():
        return
    from lowtide._control.pools import ready_cuda_pools, ready_host_pool
    from lowtide._job.observed import report_observed_devices
    from lowtide.adapters import install_cupy, install_numpy, install_pytorch, install_pytorch_cuda

    ready_host_pool()
    adapters = {"cupy": install_cupy, "numpy": install_numpy, "torch": install_pytorch}
    if framework in adapters:  # "malloc" needs none.
        adapters[framework]()
    if os.environ.get("_LOWTIDE_CUDA"):
        ready_cuda_pools()
        if framework == "torch":
            install_pytorch_cuda()
    if _is_managed:
        return
    tracing.join()
    _is_managed = True
    _core.join_job(watch=budget.is_set())
    os.register_at_fork(after_in_child=lambda: _core.join_job(watch=False))
    _at_own_exit(report_observed_devices)


def _summarise() -> None:
    try:
        if sys.__stdout__ is not None:
            sys.__stdout__.flush()  # The summary comes last where both streams share a file.
    except (OSError, ValueError):
        pass  # Python flushes again, and reports the failure in its own way.
    print_summary()


def _at_own_exit(handler: Callable[[], None]) -> None:
    """As atexit.register, except that a forked child does not inherit the handler."""
    owner = os.getpid()
    atexit.register(lambda: handler() if os.getpid() == owner else None)
