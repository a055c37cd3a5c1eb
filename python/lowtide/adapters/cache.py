"""Keeps compiled adapters, so that each is built once however many processes ask at a time."""

import contextlib
import fcntl
import os
import stat
import sys
import tempfile
from pathlib import Path

from lowtide._base.errors import AdapterError
from lowtide.adapters.compiler import Recipe, compile_adapter


def find_or_compile(recipe: Recipe) -> Path:
    name = recipe.file_name()
    paths = [folder / name for folder in _folders()]
    for path in paths:
        if os.access(path, os.R_OK) and _is_trusted(path.parent):
            return path
    for path in paths:
        if _make_writable_folder(path.parent):
            try:
                _compile_once(recipe, path)
            except OSError as error:
                raise AdapterError(
                    f"lowtide cannot build {path}: {error}. "
                    "Check CXX, or set LOWTIDE_CACHE_DIR to another folder."
                ) from None
            return path
    tried = ", ".join(str(path.parent) for path in paths)
    raise AdapterError(
        f"lowtide has nowhere to keep its adapter for {recipe.framework}: it tried {tried}. "
        "Set LOWTIDE_CACHE_DIR to a folder that you can write to."
    )


def _folders() -> list[Path]:
    """The Python environment comes first, so that any user of a container image finds it."""
    if chosen := os.environ.get("LOWTIDE_CACHE_DIR"):
        return [Path(chosen).absolute()]
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    folders = [Path(sys.prefix, "lib", "lowtide"), user_cache / "lowtide", _temporary_folder()]
    return [folder for folder in folders if folder.is_absolute()]  # "~" stays if there is no home.


def _temporary_folder() -> Path:
    return Path(os.environ.get("TMPDIR") or "/tmp", f"lowtide-{os.geteuid()}")


def _is_trusted(folder: Path) -> bool:
    """Another user could have made the temporary folder and put code in it."""
    if folder != _temporary_folder():
        return True
    status = folder.lstat()
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _make_writable_folder(folder: Path) -> bool:
    try:
        folder.mkdir(0o700 if folder == _temporary_folder() else 0o777, parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK) and _is_trusted(folder)


def _compile_once(recipe: Recipe, path: Path) -> None:
    with path.with_suffix(".lock").open("a") as lock:
        # The lock only saves work, so a file system without locks will do: the rename is what
        # keeps a half-written adapter from being seen.
        with contextlib.suppress(OSError):
            fcntl.lockf(lock, fcntl.LOCK_EX)
        if os.access(path, os.R_OK):
            return
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            output = Path(scratch, path.name)
            compile_adapter(recipe, output)
            output.replace(path)
