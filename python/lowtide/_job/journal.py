"""A temporary file where a job's children each append a line as they start and as they end.

The first child creates it, so a job of one process leaves no file even when it is killed.
"""

from __future__ import annotations

import os

_VARIABLE = "_LOWTIDE_JOURNAL"
_STARTED = "started"
_ENDED = "ended"

Figures = dict[str, int]


class Journal:
    def __init__(self, path: str) -> None:
        self._path = path

    @classmethod
    def begin(cls) -> Journal:
        """A new journal, which this process's children inherit."""
        folder = os.path.abspath(os.environ.get("TMPDIR") or "/tmp")
        os.environ[_VARIABLE] = os.path.join(folder, f"lowtide-run-{os.urandom(12).hex()}")
        return cls(os.environ[_VARIABLE])

    @classmethod
    def inherited(cls) -> Journal | None:
        """None in a job that prints no summary."""
        path = os.environ.get(_VARIABLE)
        return cls(path) if path else None

    @staticmethod
    def detach() -> None:
        """Keeps the children of this process out of an enclosing job's journal."""
        os.environ.pop(_VARIABLE, None)

    def note_start(self) -> None:
        self._append(_STARTED, os.O_CREAT)

    def note_end(self, figures: Figures) -> None:
        self._append(" ".join([_ENDED, *(f"{key}={value}" for key, value in figures.items())]))

    def collect(self) -> tuple[int, list[Figures]]:
        """Removes the file. Returns how many children started, and the figures of those ended."""
        try:
            with open(self._path, encoding="ascii") as file:
                records = [line.split() for line in file if line.endswith("\n")]
            os.unlink(self._path)
        except FileNotFoundError:
            return 0, []
        ended = [_parse(record[1:]) for record in records if record[0] == _ENDED]
        return records.count([_STARTED]), ended

    def _append(self, line: str, flags: int = 0) -> None:
        try:
            file = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | flags, 0o600)
            try:
                os.write(file, f"{line}\n".encode())
            finally:
                os.close(file)
        except OSError:
            pass  # A full disk, or a summary already printed, must not make the job fail.


def _parse(fields: list[str]) -> Figures:
    return {key: int(value) for key, value in (field.split("=") for field in fields)}
