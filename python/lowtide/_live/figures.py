"""One look at this user's jobs, in the shape that `lowtide top --json` prints."""

from __future__ import annotations

from typing import Any

from lowtide import _core

Figures = dict[str, Any]

PARTS = ("tensors", "shared", "mapped", "other", "code")
_SIZES = ("allocated", "reserved", "cached", "peak_allocated", "peak_reserved")
_BOUNDS = ("limit", "budget", "capacity")
_COUNTS = ("hits", "misses", "failures", "spilled")


def look(viewer: _core.Viewer) -> Figures:
    jobs = viewer.look()
    return {
        "jobs": [{"pid": job.root, "used": job.used, "budget": job.budget or None} for job in jobs],
        "processes": [_process(job, each) for job in jobs for each in job.processes],
    }


def _process(job: _core.JobView, process: _core.ProcessView) -> Figures:
    parts = process.parts
    return {
        "pid": process.pid,
        "rank": process.rank,
        "job": job.root,
        "command": process.command.decode(errors="replace"),
        "stage": process.stage.decode(errors="replace") or None,
        "stopped": process.stopped,
        "rss": process.rss,
        "account": {
            "tensors": parts.tensors,
            "shared": parts.shared,
            "mapped": parts.mapped_clean + parts.mapped_written,
            "other": parts.other,
            "code": parts.code,
            "total": parts.total,
            "budgeted": parts.budgeted,
        },
        "devices": [_device(each) for each in process.devices],
    }


def _device(device: _core.DeviceView) -> Figures:
    return (
        {"name": device.name, "managed": device.managed}
        | {name: getattr(device, name) for name in _SIZES}
        | {name: getattr(device, name) or None for name in _BOUNDS}
        | {name: getattr(device, name) if device.managed else None for name in _COUNTS}
        | {"stalled": device.stalled_ns / 1e9 if device.managed else None}
    )
