"""Builds and loads pytorch_cpu.cpp, the allocator of PyTorch's CPU tensors."""

import ctypes
import functools
import sys
from pathlib import Path

import torch

from lowtide import _core
from lowtide._base.errors import AdapterError
from lowtide._control import refusals, spilling
from lowtide.adapters.cache import find_or_compile
from lowtide.adapters.compiler import Recipe, shared_library

# The first release with both today's c10::Allocator and torch.OutOfMemoryError.
OLDEST_SUPPORTED = (2, 4)
_LOST = "no callbacks, no last-resort garbage collection and no spilling"


@functools.cache
def install() -> None:
    try:
        path = prepare()
    except AdapterError as failure:
        _go_on_without_adapter(failure)
        return
    error = _load(path).lowtide_install_pytorch_cpu()
    if error is not None:
        raise AdapterError(f"lowtide cannot manage PyTorch's CPU memory: {error.decode()}")


def _go_on_without_adapter(failure: AdapterError) -> None:
    """Raises AdapterError, unless tensors reach the pool through `malloc` all the same."""
    if not _core.serves_malloc():
        offer = (
            "\nOr start the job with `lowtide run --malloc`, which needs no compiler. "
            f"Without the adapter there are {_LOST}."
        )
        raise AdapterError(f"{failure}{offer if sys.platform == 'linux' else ''}") from None
    print(
        f"lowtide: note: PyTorch's large tensors reach the pool through --malloc alone, so there "
        f"are {_LOST}. `lowtide prepare` tells why the adapter cannot be built.",
        file=sys.stderr,
    )


def prepare() -> Path:
    """Returns the compiled adapter, once it is known to load."""
    path = find_or_compile(recipe())
    _load(path)
    return path


def release() -> tuple[int, ...]:
    return tuple(int(part) for part in str(torch.__version__).split(".")[:2])


def recipe() -> Recipe:
    version = str(torch.__version__)
    if release() < OLDEST_SUPPORTED:
        oldest = ".".join(map(str, OLDEST_SUPPORTED))
        raise AdapterError(
            f"lowtide needs PyTorch {oldest} or later, and this is {version}. "
            "Upgrade PyTorch, or set LOWTIDE_DISABLE=1 to run without lowtide."
        )
    root = Path(torch.__file__).parent
    return Recipe(
        framework=f"PyTorch {version}",
        source=Path(__file__).with_name("pytorch_cpu.cpp"),
        include_folder=root / "include",
        library=root / "lib" / shared_library("c10"),
        flags=(f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}",),
    )


@functools.cache
def _load(path: Path) -> ctypes.CDLL:
    return load(path, "lowtide_install_pytorch_cpu", ctypes.c_char_p)


def load(path: Path, entry: str, result: type) -> ctypes.CDLL:
    try:
        adapter = ctypes.CDLL(str(path))
        getattr(adapter, entry).restype = result
    except (OSError, AttributeError) as error:
        raise AdapterError(
            f"lowtide cannot load its PyTorch adapter: {error}\n"
            f"Delete {path} and run `lowtide prepare` on this machine."
        ) from None
    torch.OutOfMemoryError.__init__ = _init_error
    return adapter


def _init_error(error: RuntimeError, /, *arguments: object) -> None:
    """Python raises a pending Ctrl-C or SystemExit only while it runs Python code.

    With this, one that came during a refused request takes the place of the error. Otherwise it
    would be raised inside the user's handler for that error.
    """
    RuntimeError.__init__(error, *arguments)
    if len(arguments) == 1 and isinstance(message := arguments[0], str):
        full = refusals.on_error(error, message)
        error.args = (message if full is None else full + _offer_spilling(),)


def _offer_spilling() -> str:
    is_training = torch.is_grad_enabled() and torch.autograd._get_sequence_nr() > 0
    if not is_training or spilling.is_wanted():
        return ""
    return (
        " A training job can finish all the same with `lowtide run --spill` or "
        "install(spill=True), which moves what only the backward pass needs out of the way."
    )
