"""Reads the variables that turn something on or off."""

import os

SHARED_BATCHES = "LOWTIDE_SHARED_BATCHES"


def is_disabled() -> bool:
    return _is_one("LOWTIDE_DISABLE", "Use 1 to turn lowtide off, or 0 to leave it on.")


def is_on(variable: str) -> bool:
    return _is_one(variable, "Use 1 to turn it on, or 0 to leave it off.")


def _is_one(variable: str, fix: str) -> bool:
    value = os.environ.get(variable, "")
    if value not in ("", "0", "1"):
        raise ValueError(f"{variable} cannot be {value!r}. {fix}")
    return value == "1"
