"""What filled the memory of a process or a job: as a web page, as text or as plain data."""

from __future__ import annotations

import copy
import os
from typing import Any

from lowtide._base.files import replacing
from lowtide._base.text import printable
from lowtide._core import Trace
from lowtide.report import page, text
from lowtide.report.files import read_processes
from lowtide.report.process import Process
from lowtide.traces.jobs import TraceFile


class Report:
    """In a notebook it shows as its page."""

    def __init__(self, trace: Trace, title: str) -> None:
        self._title = title
        self._processes = [Process(trace, TraceFile(""))]
        self._notes: list[str] = []

    @classmethod
    def load(cls, path: str | os.PathLike[str], *more: str | os.PathLike[str]) -> Report:
        """One report, by rank, on these files. A job's trace name finds all of its files.

        Raises `TraceError`.
        """
        paths = [os.fspath(each) for each in (path, *more)]
        report = cls.__new__(cls)
        report._title = os.path.basename(paths[0]) + f" and {len(more)} more" * bool(more)
        report._processes, report._notes = read_processes(paths)
        return report

    def verdicts(self) -> list[tuple[str, str, str]]:
        """Each device's name, what filled it, and an explanation.

        With several processes, a name starts with its process's, as in "rank 1, cuda:1".
        """
        several = len(self._processes) > 1
        return [
            (f"{process.label}, " * several + each["name"], each["verdict"], each["explanation"])
            for process in self._processes
            for each in process.devices
        ]

    def to_dict(self) -> dict[str, Any]:
        processes = [copy.deepcopy(each.to_dict()) for each in self._processes]
        return {"title": self._title, "notes": [*self._notes], "processes": processes}

    def summary(self) -> str:
        """The verdicts, and what was assumed."""
        return text.summary(self._processes, self._notes)

    def text(self) -> str:
        """The same, with each device's figures and call sites."""
        return text.render(self._processes, self._notes)

    def html(self) -> str:
        return page.render(self._title, self._processes, self._notes)

    def save(self, path: str | os.PathLike[str]) -> None:
        content = self.html().encode(errors="replace")
        with replacing(path) as file:
            file.write(content)

    def __repr__(self) -> str:
        return f"{printable(self._title)}\n{self.summary()}"

    def _repr_html_(self) -> str:
        return page.framed(self._title, self._processes, self._notes)
