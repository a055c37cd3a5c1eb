"""Tells a file's format from its content."""

from __future__ import annotations

import os

from lowtide._core import Trace, TraceError
from lowtide.traces import lifetimes, plain_pickle, profiler, snapshot
from lowtide.traces.source import Source, decode

_UNSUPPORTED = {
    b"PK\x03\x04": "a zip archive, such as a checkpoint or a workbook",
    b"\x1f\x8b": "gzipped twice",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh": "compressed with bzip2",
    b"version https://git-lfs": "a Git LFS pointer",
}


def load(path: str | os.PathLike[str]) -> Trace:
    """Reads a lowtide trace, a PyTorch snapshot, a profiler trace or a lifetime list.

    Raises `TraceError`, with one line that names the file and the cause.
    """
    try:
        with open(path, "rb") as file:
            return _read(Source(file), path)
    except OSError as error:
        cause = error.strerror or str(error)
    except MemoryError:
        cause = "there is not enough memory to read it"
    except TraceError as error:
        cause = str(error)
    name = os.fspath(path)
    raise TraceError(f"{name if name.isprintable() else ascii(name)}: {cause}")


def _read(source: Source, path: str | os.PathLike[str]) -> Trace:
    head = source.head
    if not head.strip():
        raise TraceError("it is empty")
    if Trace.magic.startswith(head[: len(Trace.magic)]):
        if source.gzipped or not os.path.isfile(path):
            return Trace.from_bytes(source.read())
        return Trace.open(os.fsencode(path))
    if head.startswith(b"\x80"):
        data = source.read()
        return snapshot.read(plain_pickle.loads(data, source.stored), len(data))
    text = "".join(decode([head]))
    if lifetimes.has_header(text):
        return lifetimes.read("".join(decode(source.chunks(lifetimes.MAX_BYTES))))
    if text.lstrip().startswith(("{", "[")):
        return profiler.read(decode(source.chunks()), head=text)
    for magic, what in _UNSUPPORTED.items():
        if head.startswith(magic):
            raise TraceError(f"it is {what}, which lowtide does not read")
    raise TraceError(
        "it is not a lowtide trace, a PyTorch snapshot, a profiler trace "
        "or a CSV file with the columns lower, upper and size"
    )
