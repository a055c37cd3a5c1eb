"""Whether `lowtide leaks` blames the right line or part, and lets healthy jobs be."""

import json
import linecache
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from bench import report
from bench.allocators import STOCK
from bench.harness import BenchError, Options, Run, output_of

SECONDS = "20"
LOWTIDE = (sys.executable, "-m", "lowtide")
# The jobs mostly sleep.
AT_ONCE = 3


def search(job: str) -> Run:
    command = [*LOWTIDE, "run", "-q", "--numpy", "-m", "bench.probes.leaky", job]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=STOCK.environment()) as process:
        try:
            if process.stdout is None or not process.stdout.readline():
                raise BenchError(f"the job {job} did not start")
            leaks = [*LOWTIDE, "leaks", str(process.pid), "--seconds", SECONDS, "--json"]
            found: Run = json.loads(output_of(leaks, STOCK))
        finally:
            process.kill()
    return found


def first_row(found: Run) -> str:
    """A part's name, or the mark on a line."""
    rows = found["sites"] + found["parts"]
    first = max(rows, key=lambda row: row["rate"], default={"name": ""})
    if "name" in first:
        return str(first["name"])
    mark = linecache.getline(first["file"], first["line"]).partition("# ")[2].strip()
    return mark or f"line {first['line']}"


def run(options: Options) -> None:
    from bench.probes.leaky import HEALTHY, LEAKS

    with ThreadPoolExecutor(AT_ONCE) as threads:
        found = dict(zip([*LEAKS, *HEALTHY], threads.map(search, [*LEAKS, *HEALTHY]), strict=True))
    options.save("leaks", found)
    report.table(
        ["job", "verdict", "first row"],
        ([job, each["verdict"], first_row(each)] for job, each in found.items()),
    )
    right = sum(first_row(found[job]) == (part or job) for job, (_, part) in LEAKS.items())
    report.target(
        "the first row is the planted leak", f"{right} of {len(LEAKS)}", met=right == len(LEAKS)
    )
    cleared = sum(found[job]["verdict"] in ("none", "cannot_tell") for job in HEALTHY)
    report.target(
        "a healthy job gets no leak verdict",
        f"{cleared} of {len(HEALTHY)}",
        met=cleared == len(HEALTHY),
    )
