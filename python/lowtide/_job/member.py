"""Turns lowtide on in one Python process of a job. lowtide/_bootstrap calls it."""

from __future__ import annotations

import atexit
import os
import sys

from lowtide._base.switch import is_disabled
from lowtide._control.pools import ready_cuda_pools, ready_host_pool
from lowtide._job import tracing
from lowtide._job.journal import Journal
from lowtide._job.summary import own_figures, print_summary
from lowtide.adapters import (
    AdapterError,
    install_cupy,
    install_numpy,
    install_pytorch,
    install_pytorch_cuda,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_ADAPTERS = {"cupy": install_cupy, "numpy": install_numpy, "torch": install_pytorch}
_is_managed = False


def begin_as_main() -> None:
    """Runs before the main program, so that the summary follows all of its exit handlers."""
    tracing.join()
    if journal := Journal.inherited():
        _at_own_exit(lambda: _summarise(journal))


def join_as_child(framework: str) -> None:
    """Runs in a child that has just imported `framework`."""
    if _turn_on(framework) and (journal := Journal.inherited()):
        journal.note_start()
        _at_own_exit(lambda: journal.note_end(own_figures()))


def join_as_main(framework: str) -> None:
    """Runs in the main process when it has just imported `framework`."""
    try:
        _turn_on(framework)
    except (AdapterError, ValueError) as error:
        # SystemExit, because an `except Exception` around the import would hide anything else.
        raise SystemExit(f"lowtide: error: {error}") from None


def _turn_on(framework: str) -> bool:
    """Returns whether this is the first framework that lowtide manages in this process.

    It installs only this framework's adapter, because another may still be importing: PyTorch
    imports NumPy halfway through its own import.
    """
    global _is_managed
    if is_disabled():
        return False
    ready_host_pool()
    _ADAPTERS[framework]()
    if os.environ.get("_LOWTIDE_CUDA"):
        ready_cuda_pools()
        if framework == "torch":
            install_pytorch_cuda()
    if _is_managed:
        return False
    tracing.join()
    _is_managed = True
    if journal := Journal.inherited():
        os.register_at_fork(after_in_child=journal.note_start)
    return True


def _summarise(journal: Journal) -> None:
    try:
        if sys.__stdout__ is not None:
            sys.__stdout__.flush()  # The summary comes last where both streams share a file.
    except (OSError, ValueError):
        pass  # Python flushes again, and reports the failure in its own way.
    print_summary(own_figures() if _is_managed else None, journal)


def _at_own_exit(handler: Callable[[], None]) -> None:
    """As atexit.register, except that a forked child does not inherit the handler."""
    owner = os.getpid()
    atexit.register(lambda: handler() if os.getpid() == owner else None)
