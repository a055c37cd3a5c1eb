"""PyTorch's MPS allocator cannot be replaced, but it reads two watermarks as it starts.

They drive its collector and adaptive commit. This module sets them from lowtide's settings.
"""

from __future__ import annotations

import os
import sys

from lowtide import _core

NAME = "mps"
_VARIABLES = {
    "low_watermark": "PYTORCH_MPS_LOW_WATERMARK_RATIO",
    "high_watermark": "PYTORCH_MPS_HIGH_WATERMARK_RATIO",
}
_SETTINGS = ("limit", *_VARIABLES)

_changes: list[dict[str, str]] = []  # Each call of `configure`, in order, as the order matters.
_marks: dict[str, str] = {}  # As last exported.
_was_touched = False  # By a call of lowtide's that starts it.


def export_watermarks() -> None:
    """Call it once PyTorch is imported. It starts nothing."""
    if sys.modules["torch"].backends.mps.is_built():
        _export(_resolve(_changes))


def configure(settings: dict[str, str]) -> None:
    """Raises ValueError, and then changes nothing."""
    marks = _resolve([*_changes, settings])
    if unknown := [name for name in settings if name not in _SETTINGS]:
        raise ValueError(f"{NAME} has no {unknown[0]}; its settings are {', '.join(_SETTINGS)}")
    if has_started() and marks["low_watermark"] != _marks.get("low_watermark"):
        import warnings

        warnings.warn(
            f"lowtide: {NAME} has started, so PyTorch keeps its low watermark; only the high one "
            f"and the hooks follow this change. Configure {NAME} before its first use.",
            RuntimeWarning,
            stacklevel=3,
        )
    _changes.append(settings)
    _export(marks)
    # PyTorch may have read the variables already. Only the high watermark can change after that.
    if (module := sys.modules.get("torch.mps")) and module.device_count():
        module.set_per_process_memory_fraction(float(marks["high_watermark"]))
        note_start()


def note_start() -> None:
    global _was_touched
    _was_touched = True


def has_started() -> bool | None:
    """Whether the allocator has read its watermarks, or None if PyTorch is too old to tell."""
    if _was_touched:
        return True
    if not is_built():
        return False
    stats = allocator_stats()
    return None if stats is None else bool(stats)


def is_built() -> bool:
    # A build with MPS is not asked to count its devices: a forked child could then not use it.
    backend, module = sys.modules.get("torch.backends.mps"), sys.modules.get("torch.mps")
    return bool(module and ((backend and backend.is_built()) or module.device_count()))


def allocator_stats() -> dict[str, int] | None:
    """Empty until the allocator starts, which this does not cause. None in older releases."""
    try:
        stats: dict[str, int] = sys.modules["torch.accelerator"].memory_stats(0)
    except (KeyError, AttributeError, RuntimeError):
        return None
    return stats


def advisor_settings() -> dict[str, str]:
    """Gives the hooks the same low watermark as PyTorch's collector, under a limit too."""
    return {"low_watermark": _resolve(_changes)["low_watermark"]}


def _resolve(changes: list[dict[str, str]]) -> dict[str, str]:
    own = {name: value for name in _VARIABLES if (value := _users_value(name))}
    try:
        low, high = _core.mps_watermarks(own, changes)
    except ValueError as error:
        given = " and ".join(f"{_VARIABLES[name]}={value}" for name, value in own.items())
        raise ValueError(f"{error} (with {given})" if own else str(error)) from None
    return {"low_watermark": f"{low:.6g}", "high_watermark": f"{high:.6g}"}


def _users_value(name: str) -> str:
    """What the variable held before lowtide set it, in this process or a parent."""
    value = os.environ.get(_VARIABLES[name], "")
    exported, _, original = os.environ.get(_backup_variable(name), "").partition(" ")
    return original if value == exported else value


def _export(marks: dict[str, str]) -> None:
    for name, value in marks.items():
        os.environ[_backup_variable(name)] = f"{value} {_users_value(name)}"
        os.environ[_VARIABLES[name]] = value
    _marks.update(marks)


def _backup_variable(name: str) -> str:
    return f"_LOWTIDE_MPS_{name.upper()}"
