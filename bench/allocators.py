"""The allocators under comparison, and how to start a process on each."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field

LIBRARIES = {
    "jemalloc": "libjemalloc.so.2",
    "tcmalloc": "libtcmalloc_minimal.so.4",
    "mimalloc": "libmimalloc.so.2",
}
NEVER_DECAY = "dirty_decay_ms:-1,muzzy_decay_ms:-1"
# A name is that of an allocator, and perhaps after a hyphen that of its settings.
VARIABLES: dict[str, dict[str, str]] = {
    "stock": {},
    "stock-thp": {"THP_MEM_ALLOC_ENABLE": "1"},
    "jemalloc": {},
    "jemalloc-tuned": {"MALLOC_CONF": NEVER_DECAY},
    "jemalloc-thp": {"MALLOC_CONF": f"{NEVER_DECAY},thp:always,metadata_thp:auto"},
    "tcmalloc": {},
    "mimalloc": {},
    "lowtide": {},
    "lowtide-control": {},
    "lowtide-always": {"LOWTIDE_HUGE_PAGES": "always"},
    "lowtide-never": {"LOWTIDE_HUGE_PAGES": "never"},
}
NAMES = tuple(VARIABLES)
# These matter only to whole jobs, which write their memory.
FOR_JOBS_ONLY = ("stock-thp", "jemalloc-thp", "lowtide-control", "lowtide-always", "lowtide-never")

# The caller's own allocator tuning must not reach a measured process. LOWTIDE_ variables do, so
# that a setting can be tried.
TUNING = ("LD_PRELOAD", "GLIBC_TUNABLES", "MALLOC_", "TCMALLOC_", "MIMALLOC_", "THP_MEM_ALLOC_")


@dataclass(frozen=True)
class Allocator:
    name: str
    preload: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def family(self) -> str:
        return self.name.partition("-")[0]

    @property
    def malloc_library(self) -> str:
        """The library that must serve malloc. lowtide takes tensors only, and leaves malloc be."""
        return self.preload or "libc.so.6"

    def environment(self) -> dict[str, str]:
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(TUNING)}
        return {**inherited, "LD_PRELOAD": self.preload or "", **self.variables}

    def python(self, module: str, *arguments: str) -> list[str]:
        launcher = ["-m", "lowtide", "run", "--quiet"] if self.family == "lowtide" else []
        return [sys.executable, *launcher, "-m", module, *arguments]


def named(name: str, libraries: Mapping[str, str]) -> Allocator:
    """`libraries` holds the paths of builds to use instead of the system's."""
    preloads = {**LIBRARIES, **libraries}
    return Allocator(name, preloads.get(Allocator(name).family), VARIABLES[name])


STOCK = Allocator("stock")
LOWTIDE = Allocator("lowtide")
