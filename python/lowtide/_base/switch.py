"""Reads `LOWTIDE_DISABLE`, which turns lowtide off."""

import os


def is_disabled() -> bool:
    value = os.environ.get("LOWTIDE_DISABLE", "")
    if value not in ("", "0", "1"):
        raise ValueError(
            f"LOWTIDE_DISABLE cannot be {value!r}. Use 1 to turn lowtide off, or 0 to leave it on."
        )
    return value == "1"
