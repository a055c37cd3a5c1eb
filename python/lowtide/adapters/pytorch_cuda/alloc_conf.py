"""Applies the options of PYTORCH_ALLOC_CONF that lowtide supports, and warns of the others."""

import functools
import os
import re
import sys
from collections.abc import Callable

import torch

from lowtide import _core
from lowtide.accelerators.table import CUDA
from lowtide.adapters import nccl

# PyTorch reads the first that is set.
_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_FRACTIONS = {
    "garbage_collection_threshold": "low_watermark",
    "per_process_memory_fraction": "limit",
}

_warned: set[str] = set()


def from_environment() -> dict[str, str]:
    return _parse(next((os.environ[name] for name in _VARIABLES if name in os.environ), ""))


def tunes_pinned_memory(options: dict[str, str]) -> bool:
    """Those options are for PyTorch's own pinned allocator, which then stays."""
    return any(name.startswith("pinned_") for name in options)


def apply_and_track(options: dict[str, str]) -> None:
    """`options` are only defaults for the pools. Later changes through PyTorch override all."""
    _apply(options, _core.suggest_shared)
    if "expandable_segments" not in options:
        nccl.keep_from_registering()
    _warn_of_unused([name for name in options if not name.startswith("pinned_")])
    change = torch._C._accelerator_setAllocatorSettings

    @functools.wraps(change)
    def change_both(text: str) -> None:
        change(text)
        _apply(_parse(text), _core.configure_shared)
        _warn_of_unused([*_parse(text)])

    torch._C._accelerator_setAllocatorSettings = change_both


def _parse(text: str) -> dict[str, str]:
    return dict(re.findall(r"(\w+):(\[.*?]|[^,]*)", re.sub(r"\s", "", text)))


def _apply(options: dict[str, str], configure: Callable[[str, dict[str, str]], None]) -> None:
    if "expandable_segments" in options:
        virtual_memory = options["expandable_segments"] == "True"
        _core.cuda_use_virtual_memory(virtual_memory)
        if virtual_memory:
            nccl.keep_from_registering()
    for option, setting in _FRACTIONS.items():
        if option not in options:
            continue
        try:
            percent = 100 * float(options[option])
            value = f"{percent:f}%" if setting == "limit" else options[option]
            configure(CUDA, {setting: value, "set_by": f"PyTorch's allocator option {option}"})
        except ValueError as error:
            raise ValueError(f"{option} in PYTORCH_ALLOC_CONF: {error}") from None


def _warn_of_unused(names: list[str]) -> None:
    used = {*_FRACTIONS, "backend", "expandable_segments"}
    if unused := [name for name in names if name not in used | _warned]:
        _warned.update(unused)
        print(
            f"lowtide: these options of PyTorch's allocator have no effect on lowtide's pools: "
            f"{', '.join(unused)}",
            file=sys.stderr,
        )
