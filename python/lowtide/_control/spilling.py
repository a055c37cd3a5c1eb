"""Turns spilling on, and chooses its folder."""

from __future__ import annotations

import os

from lowtide import _core
from lowtide._base.switch import SPILL, SPILL_DIR, is_on

_enabled = False


def enable(folder: str | os.PathLike[str] | None = None) -> str:
    """Returns the folder, which may come from its variable. Raises ValueError if it will not do."""
    global _enabled
    if folder is None:
        folder = "" if _enabled else os.environ.get(SPILL_DIR, "")
    try:
        chosen = _core.enable_spilling(os.fsencode(folder))
    except ValueError as error:
        cure = f"Name a folder on a disk with --spill-dir, spill_dir= or {SPILL_DIR}."
        raise ValueError(f"{error}. {cure}") from None
    _enabled = True
    return os.fsdecode(chosen)


def is_wanted() -> bool:
    return _enabled or is_on(SPILL)
