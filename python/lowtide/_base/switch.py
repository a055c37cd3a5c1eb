"""Reads the variables that turn something on or off, and exports those of settings."""

import os

SHARED_BATCHES = "LOWTIDE_SHARED_BATCHES"
SPILL = "LOWTIDE_SPILL"
SPILL_DIR = "LOWTIDE_SPILL_DIR"


def is_disabled() -> bool:
    return _is_one("LOWTIDE_DISABLE", "Use 1 to turn lowtide off, or 0 to leave it on.")


def is_on(variable: str) -> bool:
    return _is_one(variable, "Use 1 to turn it on, or 0 to leave it off.")


def export_setting(variable: str, value: str, set_by: str) -> None:
    """Errors then name `set_by`, the flag or the call, in place of the variable."""
    os.environ[variable] = value
    os.environ[f"_{variable}_SET_BY"] = f"{set_by}={value}"


def _is_one(variable: str, fix: str) -> bool:
    value = os.environ.get(variable, "")
    if value not in ("", "0", "1"):
        raise ValueError(f"{variable} cannot be {value!r}. {fix}")
    return value == "1"
