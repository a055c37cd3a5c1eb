"""Reads a pickle of plain data: lists, tuples, dictionaries, text and numbers.

Refusing classes is not enough to make the C `pickle.Unpickler` safe: a few bytes make it allocate
gigabytes for its memo, or overflow the stack while it hashes a nested key. So this extends the
standard library's Python unpickler, whose opcodes can be chosen and checked one by one.
"""

from __future__ import annotations

import io
import pickle
import pickletools
import re
from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any

from lowtide._core import TraceError
from lowtide.traces.source import MAX_NESTING

NEWEST_PROTOCOL = 5
# An opcode builds about 100 bytes at most. A gzipped snapshot needs about 4 for a stored byte.
FREE_OPERATIONS = 1 << 20
OPERATIONS_PER_BYTE = 16

# These opcodes run as the standard library has them. `_opcodes` adds those that need a check.
_PLAIN = (
    "MEMOIZE NONE NEWTRUE NEWFALSE BININT BININT1 BININT2 LONG1 BINFLOAT SHORT_BINBYTES "
    "BINBYTES BINBYTES8 EMPTY_DICT EMPTY_LIST EMPTY_TUPLE TUPLE TUPLE1 TUPLE2 TUPLE3 APPEND APPENDS"
)
_RUNS_CODE = {"GLOBAL", "STACK_GLOBAL", "REDUCE", "BUILD", "INST", "OBJ", "NEWOBJ", "NEWOBJ_EX"}
_REFERENCE = re.compile(rb"h(.)|j(....)", re.DOTALL)  # BINGET or LONG_BINGET
_REFERENCES = re.compile(rb"(?:h.|j....){1,256}", re.DOTALL)
_MAX_RUNS = 1 << 14


def loads(data: bytes, stored: int) -> Any:
    """`stored` is the size of the file, which bounds the memory that reading it may take."""
    if data[1:2] > bytes([NEWEST_PROTOCOL]):
        raise TraceError(f"its pickle protocol, {data[1]}, is newer than lowtide reads")
    return _PlainUnpickler(data).load_within(FREE_OPERATIONS + OPERATIONS_PER_BYTE * stored)


class _PlainUnpickler(pickle._Unpickler):
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._file = io.BytesIO(data)
        self._runs: dict[bytes, list[Any]] = {}
        super().__init__(self._file)
        # What the inherited opcodes work on.
        self.memo: dict[int, Any] = {}
        self.stack: list[Any] = []
        self.metastack: list[list[Any]] = []
        self.read, self.append = self._file.read, self.stack.append

    def load_within(self, operations: int) -> Any:
        """As `load`, which has no limit on its work."""
        read, opcodes = self.read, self._opcodes()
        try:
            for _ in range(operations):
                if (code := read(1)) == pickle.STOP:
                    return self.stack.pop()
                opcodes[code]()
        except (TraceError, MemoryError):
            raise
        except Exception:  # Damage can make an opcode raise nearly anything.
            if (at := self._file.tell()) >= len(self._data):
                raise TraceError("it is truncated: the pickle ends early") from None
            raise TraceError(f"the pickle is damaged near byte {at:,}") from None
        raise TraceError(
            f"it expands to more than {OPERATIONS_PER_BYTE} values a byte, the limit for a gzipped "
            "pickle. If it is a real snapshot, decompress it first"
        )

    def _opcodes(self) -> dict[bytes, Callable[[], object]]:
        handlers: dict[str, Callable[[], object]] = {
            **{name: self._inherited(name) for name in _PLAIN.split()},
            "PROTO": partial(self.read, 1),  # `loads` has checked it.
            "FRAME": partial(self.read, 8),  # The whole pickle is in memory already.
            "MARK": self._mark,
            "BINGET": self._get_run,
            "LONG_BINGET": self._get_run,
            "BINPUT": partial(self._put, 1),
            "LONG_BINPUT": partial(self._put, 4),
            "SHORT_BINUNICODE": partial(self._text, 1),
            "BINUNICODE": partial(self._text, 4),
            "BINUNICODE8": partial(self._text, 8),
            "SETITEM": lambda: self._set_items([self.stack.pop(-2), self.stack.pop()]),
            "SETITEMS": lambda: self._set_items(self.pop_mark()),  # type: ignore[attr-defined]
        }
        return {
            each.code.encode("latin-1"): handlers.get(each.name) or partial(self._refuse, each.name)
            for each in pickletools.opcodes
        }

    def _inherited(self, opcode: str) -> Callable[[], object]:
        return MethodType(self.dispatch[getattr(pickle, opcode)[0]], self)

    def _refuse(self, name: str) -> None:
        what = "would run code" if name in _RUNS_CODE else "holds more than a snapshot's plain data"
        at = self._file.tell() - 1
        raise TraceError(
            f"it is a pickle that {what} ({name} at byte {at:,}), so it was not loaded"
        )

    def _mark(self) -> None:
        if len(self.metastack) == MAX_NESTING:
            raise TraceError(f"it is nested more than {MAX_NESTING} deep, the limit")
        self._inherited("MARK")()

    def _get_run(self) -> None:
        """Most of a snapshot is a few recurring runs of references. Each is resolved once."""
        match = _REFERENCES.match(self._data, self._file.tell() - 1)
        if match is None:
            raise TraceError("it is truncated: the pickle ends early")
        if (values := self._runs.get(run := match[0])) is None:
            if len(self._runs) == _MAX_RUNS:
                self._runs.clear()
            values = self._runs[run] = [
                self.memo[int.from_bytes(short or long, "little")]
                for short, long in _REFERENCE.findall(run)
            ]
        self.stack += values
        self._file.seek(match.end())

    def _put(self, width: int) -> None:
        if (index := int.from_bytes(self.read(width), "little")) in self.memo:
            self._runs.clear()
        self.memo[index] = self.stack[-1]

    def _text(self, width: int) -> None:
        """PyTorch's C++ writer does not check that a file's name is UTF-8."""
        self.append(self.read(int.from_bytes(self.read(width), "little")).decode(errors="replace"))

    def _set_items(self, items: list[Any]) -> None:
        keys = items[::2]
        for key in keys:
            # Larger numbers can be chosen to collide, and hashing a tuple recurses.
            if type(key) is not str and not (type(key) is int and abs(key) < 1 << 60):
                raise TraceError("it is a pickle with keys that no snapshot has")
        dict.update(self.stack[-1], zip(keys, items[1::2], strict=False))
