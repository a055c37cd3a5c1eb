"""`lowtide report`: what filled the memory of a process or a job."""

from __future__ import annotations

import argparse

from lowtide._base.text import printable
from lowtide.cli._traces import FORMATS, note_if_cut_off, note_if_large, write

_PAGE = "report.html"


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "report",
        help="tell what filled the memory in a trace, or in a job's traces",
        description="Write one HTML page, which works offline, on where a job's memory went.",
    )
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help=f"{FORMATS}. The name given to --trace stands for the files of all its processes",
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--text", action="store_true", help="print the report as text")
    form.add_argument("--json", action="store_true", help="print JSON, with sizes in bytes")
    parser.add_argument("-o", "--output", help=f"where to write it; a page goes to {_PAGE}")
    parser.set_defaults(execute=_execute)


def _execute(options: argparse.Namespace) -> int:
    import json

    from lowtide._base.files import replacing
    from lowtide.report import Report
    from lowtide.traces import jobs

    for path in options.files:
        note_if_large(path)
    report = Report.load(*options.files)
    data = report.to_dict()
    note_if_cut_off(all(each["complete"] for each in data["processes"]))
    sources = options.files + [each.path for path in options.files for each in jobs.beside(path)]

    if not (options.text or options.json):
        output = options.output or _PAGE
        write(output, sources, lambda: report.save(output))
        print(report.summary())
        print(f"Wrote {printable(output)}")
        return 0
    text = json.dumps(data, indent=2) if options.json else report.text()

    def save() -> None:
        with replacing(options.output) as file:
            file.write(f"{text}\n".encode())

    if options.output:
        write(options.output, sources, save)
    else:
        print(text)
    return 0
