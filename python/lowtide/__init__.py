"""A caching memory manager for machine learning.

Importing lowtide imports no framework. `lowtide run` imports it twice as a job starts, in the
launcher and in the job. To keep that quick, each name loads on first use, and the modules that a
job needs avoid slow imports such as `typing`.
"""

import sys

from lowtide._core import TraceError
from lowtide._core import version as __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from lowtide._base.errors import AdapterError
    from lowtide._control.pools import configure, empty_cache
    from lowtide._control.pressure import PressureHandle, on_pressure
    from lowtide._control.reserving import Reservation, reserve
    from lowtide._measure.accounts import Account, account
    from lowtide._measure.counters import (
        max_memory_allocated,
        max_memory_reserved,
        memory_allocated,
        memory_reserved,
        memory_stats,
        reset_peak_memory_stats,
    )
    from lowtide._measure.ranks import Ranks, gather
    from lowtide._measure.recording import Recording, record
    from lowtide._measure.state import devices, log_memory, memory_line
    from lowtide._measure.summary import memory_summary
    from lowtide._stages.stage import Stage, reset_stages, stage, stages
    from lowtide.adapters import install
    from lowtide.hooks import step

__all__ = [
    "Account",
    "AdapterError",
    "PressureHandle",
    "Ranks",
    "Recording",
    "Reservation",
    "Stage",
    "TraceError",
    "__version__",
    "account",
    "configure",
    "devices",
    "empty_cache",
    "gather",
    "install",
    "log_memory",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_line",
    "memory_reserved",
    "memory_stats",
    "memory_summary",
    "on_pressure",
    "record",
    "reserve",
    "reset_peak_memory_stats",
    "reset_stages",
    "stage",
    "stages",
    "step",
]

_NAMES_BY_MODULE = {
    "_base.errors": ("AdapterError",),
    "_control.pools": ("configure", "empty_cache"),
    "_control.pressure": ("PressureHandle", "on_pressure"),
    "_control.reserving": ("Reservation", "reserve"),
    "_measure.accounts": ("Account", "account"),
    "_measure.ranks": ("Ranks", "gather"),
    "_measure.recording": ("Recording", "record"),
    "_measure.state": ("devices", "log_memory", "memory_line"),
    "_measure.summary": ("memory_summary",),
    "_stages.stage": ("Stage", "reset_stages", "stages", "stage"),
    "_measure.counters": (
        "max_memory_allocated",
        "max_memory_reserved",
        "memory_allocated",
        "memory_reserved",
        "memory_stats",
        "reset_peak_memory_stats",
    ),
    "adapters": ("install",),
    "hooks": ("step",),
}
_PACKAGES = ("hooks", "metrics", "report", "traces")


def load_ipython_extension(shell: object) -> None:
    """`%load_ext lowtide` calls this."""
    from lowtide._notebook.magic import register

    register(shell)


def __dir__() -> list[str]:
    return [*__all__, *_PACKAGES]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                globals()[name] = getattr(__import__(f"lowtide.{module}", fromlist=[name]), name)
                return globals()[name]
        if name in _PACKAGES:
            __import__(f"lowtide.{name}")
            return sys.modules[f"lowtide.{name}"]
        raise AttributeError(f"module 'lowtide' has no attribute {name!r}")
