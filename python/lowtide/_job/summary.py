"""The summary that is printed when a job ends.

A job may end with no descriptor left for an import, so this loads as it starts, and must be light.
"""

from __future__ import annotations

import os
import sys

from lowtide import _core
from lowtide._core import format_bytes
from lowtide._job import preload, tracing
from lowtide._measure.processes import highest, process_lines

_HOST = "cpu"
# Every process maps a few small files, such as its locale.
_NOTABLE_MAPPINGS = 16 << 20
_NOTABLE_OTHER = 64 << 20
_MALLOC_FRAMEWORKS = ("ctranslate2", "jax", "onnxruntime", "paddle", "tensorflow")


def print_summary() -> None:
    try:
        job = _core.account()
        lines = _lines(job) + _advice()
        lines += tracing.next_steps(max(job.processes, key=highest).pid)
        text = "".join(f"lowtide: {line}\n" for line in lines)
        # The job may have replaced sys.stderr.
        if sys.__stderr__ is not None:
            sys.__stderr__.write(text)
            sys.__stderr__.flush()
    except (OSError, RuntimeError, ValueError):
        pass  # The job closed its stderr or used up its descriptors. Its exit status must stand.


def print_advice() -> None:
    """For a process whose summary another one prints."""
    for line in _advice():
        print(f"lowtide: {line}", file=sys.stderr)


def _advice() -> list[str]:
    # Importing anything after a KeyboardInterrupt can make Python forget to die of its signal.
    if not isinstance(getattr(sys, "last_value", None), Exception) or sys.platform != "linux":
        return []
    from lowtide.adapters.batches.notice import advice

    return advice()


def _lines(job: _core.Account) -> list[str]:
    stage_lines = _stage_lines()
    unmanaged = _unmanaged(job)
    if not (job.budget or unmanaged or any(process.pools for process in job.processes)):
        return ["nothing to report: no process was seen to run PyTorch on lowtide", *stage_lines]
    lines = [
        f"main process: {_describe_pools(process.pools)}"
        for process in job.processes
        if process.own and process.pools
    ]
    lines += [*stage_lines, f"job: {_describe_peak(job)}", *_spilling(job)]
    return lines + (process_lines(job) if len(job.processes) > 1 else []) + unmanaged


def _stage_lines() -> list[str]:
    if "lowtide._stages.stage" not in sys.modules:
        return []
    from lowtide._stages.stage import has_stages, stages

    return str(stages()).splitlines() if has_stages() else []


def _spilling(job: _core.Account) -> list[str]:
    pools = [pool for process in job.processes for pool in process.pools]
    if not (spilled := sum(pool.spilled for pool in pools)):
        return []
    stalled = sum(pool.stalled_ns for pool in pools) / 1e9
    return [f"spilled {format_bytes(spilled)} in all, and stalled for {stalled:,.2f} s"]


def _unmanaged(job: _core.Account) -> list[str]:
    """A line about `malloc`, if it had more than Python and PyTorch themselves explain."""
    managed = sum(bool(process.pools) for process in job.processes)
    # Importing PyTorch and transformers takes more in small blocks than their code does.
    imports = max(managed, 1) * job.peak.code * 3 // 2
    limited_nothing = managed == 0 and os.environ.get("LOWTIDE_LIMIT")
    if limited_nothing or any(name in sys.modules for name in _MALLOC_FRAMEWORKS):
        imports = 0
    if job.peak.other < _NOTABLE_OTHER + imports or preload.is_exported():
        return []
    cure = "--malloc puts its large blocks in the pool"
    if not preload.is_available():
        cure = f"on Linux, {cure}"
    return [f"{format_bytes(job.peak.other)} was not managed, so no limit applied to it: {cure}"]


def _describe_peak(job: _core.Account) -> str:
    peak = job.peak
    parts = {
        "tensors": peak.tensors,
        "shared": peak.shared,
        "mapped files": peak.mapped_clean + peak.mapped_written,
        "other": peak.other,
        "code": peak.code,
    }
    listed = ", ".join(f"{name} {format_bytes(size)}" for name, size in parts.items())
    text = f"peak {format_bytes(peak.total)} ({listed})"
    if job.peak_mapped_size > _NOTABLE_MAPPINGS:
        text += f"; it mapped {format_bytes(job.peak_mapped_size)} of files"
    if job.budget:
        text += f"; {format_bytes(peak.budgeted)} of a budget of {format_bytes(job.budget)}"
    return text


def _describe_pools(pools: list[_core.PoolFigures]) -> str:
    parts = []
    for pool in sorted(pools, key=lambda pool: pool.device != _HOST):
        parts.append(
            f"{pool.device} {'peak' if pool.exact else 'at exit'} "
            f"{format_bytes(pool.peak_allocated)} allocated, "
            f"{format_bytes(pool.peak_reserved)} reserved"
        )
        if pool.device == _HOST:
            parts.append(f"{pool.hits:,} of {pool.hits + pool.misses:,} allocations from the cache")
    return "; ".join(parts)
