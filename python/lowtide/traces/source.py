"""Reads a trace file's content, gzipped or not, within the limits on its size."""

from __future__ import annotations

import gzip
import io
import os
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from lowtide._core import TraceError

MAX_BYTES = 4 << 30
# Real traces shrink by less than 100 times. gzip can reach 1,000.
MAX_EXPANSION = 200
FREE_EXPANSION = 16 << 20
MAX_NESTING = 64

_GZIP = b"\x1f\x8b"
_CHUNK = 1 << 16


def decode(chunks: Iterable[bytes]) -> Iterator[str]:
    """As UTF-8, or UTF-16 after a byte order mark. A byte of any other encoding becomes U+FFFD."""
    import webencodings

    yield from webencodings.iter_decode(chunks, "utf-8")[0]


class _Counted(io.RawIOBase):
    """Counts the bytes that are read, because a pipe has no size."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._file.readinto(buffer)
        self.count += size
        return size


class Source:
    """Reads the content once, in order. `head` is its start, for telling formats apart."""

    def __init__(self, file: io.BufferedReader) -> None:
        self.gzipped = file.peek(len(_GZIP)).startswith(_GZIP)
        self._size = os.fstat(file.fileno()).st_size
        self._file = _Counted(file)
        self._content = gzip.GzipFile(fileobj=self._file) if self.gzipped else self._file
        self._expanded = 0
        self.head = self._read(_CHUNK)

    @property
    def stored(self) -> int:
        """How much of the file itself has been read."""
        return self._file.count

    def chunks(self, limit: int = MAX_BYTES) -> Iterator[bytes]:
        chunk = self.head
        while chunk:
            if max(self._size, self._expanded) > limit:
                raise TraceError(
                    f"it holds more than {limit >> 20:,} MiB, the limit for its format"
                )
            yield chunk
            chunk = self._read(_CHUNK)

    def read(self, limit: int = MAX_BYTES) -> bytes:
        content = io.BytesIO()
        content.writelines(self.chunks(limit))
        return content.getvalue()

    def _read(self, size: int) -> bytes:
        try:
            chunk = self._content.read(size) or b""
        except EOFError:
            raise TraceError("it is truncated: the gzip stream ends early") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise TraceError(f"its gzip stream is damaged ({error})") from None
        self._expanded += len(chunk)
        if self._expanded > FREE_EXPANSION + MAX_EXPANSION * self.stored:
            raise TraceError(
                f"it expands more than {MAX_EXPANSION} times, the limit for gzip. "
                "If it is a real trace, decompress it first"
            )
        return chunk
