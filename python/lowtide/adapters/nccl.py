"""Keeps NCCL from registering virtual memory."""

import contextlib
import os
import re

_VARIABLE = "NCCL_GRAPH_REGISTER"


def keep_from_registering() -> None:
    """Inside a CUDA graph NCCL registers the buffers of each collective, unless told not to. Many
    releases then map only the first chunk of a block into the other ranks."""
    if not _set_in_a_file():
        os.environ.setdefault(_VARIABLE, "0")


def _set_in_a_file() -> bool:
    """NCCL reads these too, and the environment would override them."""
    own = os.environ.get("NCCL_CONF_FILE") or os.path.expanduser("~/.nccl.conf")
    for path in (own, "/etc/nccl.conf"):
        with contextlib.suppress(OSError), open(path, errors="replace") as settings:
            if re.search(rf"^{_VARIABLE}=", settings.read(), re.MULTILINE):
                return True
    return False
