"""Has every program of a job preload the library that sends large `malloc`s to the pool."""

from __future__ import annotations

import os
import stat
import sys

from lowtide import _core

VARIABLE = "LOWTIDE_MALLOC"
_LIBRARY = os.path.join(os.path.dirname(_core.__file__), "lib", "liblowtide_malloc.so")
_PT_INTERP = 3


def is_available() -> bool:
    return os.path.exists(_LIBRARY)


def is_exported() -> bool:
    return os.path.basename(_LIBRARY) in os.environ.get("LD_PRELOAD", "")


def export() -> None:
    """Raises ValueError where it cannot work. Any other preloaded allocator comes after it."""
    if not is_available():
        raise ValueError(
            f"--malloc needs Linux with glibc, and this lowtide was built for another system "
            f"({sys.platform}). Run without it."
        )
    folder, name = os.path.split(_LIBRARY)
    if ":" in folder:
        raise ValueError(f"--malloc cannot preload a library from {folder!r}, which has a colon.")
    if " " in folder:  # LD_PRELOAD splits at spaces too.
        _put_first("LD_LIBRARY_PATH", folder)
    _put_first("LD_PRELOAD", name if " " in folder else _LIBRARY)


def warn_if_out_of_reach(program: str) -> None:
    """Such a program never loads the library, which so cannot say it. Its children still may."""
    import shutil

    path = shutil.which(program)
    if path is not None and (cause := _why_out_of_reach(path)):
        print(f"lowtide: warning: --malloc cannot reach {program!r}: {cause}", file=sys.stderr)


def _put_first(variable: str, entry: str) -> None:
    others = [each for each in os.environ.get(variable, "").split(":") if each not in ("", entry)]
    os.environ[variable] = ":".join([entry, *others])


def _why_out_of_reach(path: str) -> str | None:
    import struct

    try:
        status = os.stat(path)
        loader = _loader_of(path)
    except (OSError, struct.error):
        return None
    if (status.st_mode & stat.S_ISUID and status.st_uid != os.getuid()) or (
        status.st_mode & stat.S_ISGID and status.st_gid != os.getgid()
    ):
        return "it runs as another user or group, and so preloads nothing"
    if loader == b"":
        return "it is statically linked"
    return "it uses musl, not glibc" if loader and b"ld-musl" in loader else None


def _loader_of(path: str) -> bytes | None:
    """Empty for a static program. None for anything but a 64-bit ELF file, such as a script."""
    import struct

    with open(path, "rb") as file:
        header = file.read(64)
        if not header.startswith(b"\x7fELF\x02"):
            return None
        table, entry_size, entries = struct.unpack_from("=32xQ14xHH", header)
        for index in range(entries):
            file.seek(table + index * entry_size)
            kind, offset, size = struct.unpack("=I4xQ16xQ", file.read(40))
            if kind == _PT_INTERP:
                file.seek(offset)
                return file.read(min(size, 4096))
    return b""
