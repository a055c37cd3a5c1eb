"""`lowtide prepare`: compiles the PyTorch adapter ahead of time."""

from __future__ import annotations

import argparse
import sys

from lowtide._base.errors import AdapterError


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "prepare",
        help="compile the PyTorch adapter now, so that jobs need no compiler",
        description="Compile the adapter for the installed PyTorch, and print where it is kept.",
    )
    parser.add_argument("--cuda", action="store_true", help="compile the CUDA adapter too")
    parser.add_argument(
        "--shared-batches", action="store_true", help="compile the adapter for batches too"
    )
    parser.add_argument("--spill", action="store_true", help="compile the adapter for spilling too")
    parser.set_defaults(execute=_execute)


def _execute(options: argparse.Namespace) -> int:
    try:
        from lowtide.adapters import pytorch
    except ImportError as error:
        raise AdapterError(
            f"{sys.executable} cannot import PyTorch ({error}). Install it, then prepare again."
        ) from None
    print(pytorch.prepare())
    if options.cuda:
        from lowtide.adapters import pytorch_cuda

        print(pytorch_cuda.prepare())
    if options.shared_batches:
        from lowtide.adapters.batches import native

        print(native.prepare())
    if options.spill:
        from lowtide.adapters import spill

        print(spill.prepare())
    return 0
