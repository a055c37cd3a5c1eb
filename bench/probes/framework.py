"""One job of bench/frameworks, in this process. It prints its figures as JSON."""

import ctypes
import hashlib
import importlib
import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from bench.harness import Run

PASSES = 4


def status(field: str) -> int:
    words = Path("/proc/self/status").read_text().split()
    return int(words[words.index(f"{field}:") + 1]) * 1024


def malloc_library() -> str:
    names = (ctypes.c_char_p * 4)()  # A Dl_info, which starts with the file's name.
    process = ctypes.CDLL(None)
    process.dladdr(process.malloc, names)
    return (names[0] or b"").decode()


def measure(job: ModuleType, sizes: Sequence[int], count: int, idle_seconds: float) -> Run:
    """The first of `count` passes over the sizes warms up, and the others are the steady time."""
    before = status("RssAnon")
    step = job.build()
    digest, passes = hashlib.sha256(), []
    for _ in range(count):
        start = time.perf_counter()
        for size in sizes:
            digest.update(step(size).tobytes())
        passes.append(time.perf_counter() - start)
    anonymous = status("VmHWM") - status("RssFile")
    figures = {
        "malloc": malloc_library(),
        "outputs": digest.hexdigest(),
        "steady": sum(passes[1:]),
        "rss": status("VmHWM"),
        "growth": anonymous - before,
    }
    if "liblowtide" not in malloc_library():
        return figures
    import lowtide

    stats = lowtide.memory_stats("cpu")
    time.sleep(idle_seconds)
    return figures | {
        "pool": stats["reserved_bytes.all.peak"],
        "cached": stats["cached_bytes.all.current"],
        "cached_later": lowtide.memory_stats("cpu")["cached_bytes.all.current"],
    }


def recover(job: ModuleType) -> Run:
    """Under a budget that is too small."""
    step = job.build()
    first = step(min(job.SIZES))
    try:
        step(job.TOO_LARGE)
    except Exception as error:
        raised = f"{type(error).__module__}.{type(error).__name__}"
    else:
        raised = None
    return {"raised": raised, "recovered": bool((step(min(job.SIZES)) == first).all())}


if __name__ == "__main__":
    mode, name, *more = sys.argv[1:]
    module = importlib.import_module(f"bench.frameworks.{name}")
    modes = {
        "measure": lambda: measure(module, module.SIZES, PASSES, float(more[0])),
        "sample": lambda: measure(module, module.SIZES[:2], 1, 0),
        "recover": lambda: recover(module),
    }
    print(json.dumps(modes[mode]()))
