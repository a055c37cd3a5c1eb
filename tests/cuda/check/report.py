"""Prints and saves each result as it comes, so that whatever ends the check loses none."""

import json
import textwrap
import time

from check.judge import MiB, Verdict

BUILD = "build"  # The one result that is not a case's.
SHOWN_LINES = 12  # Of a failed run's output. The log has it all.


class Report:
    """Writes gpu-check.log, with all output, and gpu-check.jsonl, with a line for each case."""

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self._start = time.monotonic()
        self._log, self._results = folder / "gpu-check.log", folder / "gpu-check.jsonl"
        self._verdicts = {}
        for path in (self._log, self._results):
            path.write_text("")

    def say(self, text):
        self.log(text)
        print(text, flush=True)

    def log(self, text):
        with self._log.open("a") as log:
            print(text, file=log)

    def add(self, name, verdict, reason="", runs=None):
        runs = runs or {}
        self._verdicts[name] = verdict
        figures = {allocator: run.figures for allocator, run in runs.items()}
        result = {"case": name, "verdict": verdict.value, "reason": reason, "figures": figures}
        with self._results.open("a") as results:
            print(json.dumps(result | {"at": self._seconds()}), file=results)
        self.say(f"{self._seconds():>4} s  {verdict.value}: {name}{reason and ': '}{reason}")
        self._say_figures(figures)
        for allocator, run in runs.items():
            if run.output:
                self.log(f"--- the output of {name} on {allocator}\n{run.output}---")
        if failed := next((run for run in runs.values() if run.error and run.output), None):
            print(textwrap.indent(_excerpt(failed.output), " " * 8 + "| "), flush=True)

    def conclude(self, what):
        """Returns whether the check passed."""
        cases = {name: verdict for name, verdict in self._verdicts.items() if name != BUILD}
        for verdict in list(Verdict)[1:]:
            if names := [name for name, each in cases.items() if each is verdict]:
                self.say(f"{verdict.value}: CASES={','.join(names)}")
        verdicts = set(self._verdicts.values())
        passed = verdicts - {Verdict.SKIPPED} == {Verdict.OK}
        ending = "FAILED" if Verdict.FAILED in verdicts else "passed" if passed else "is incomplete"
        self.say(f"{what} {ending} after {self._seconds()} s. The log is {self._log}")
        return passed

    def _say_figures(self, figures):
        for figure in dict.fromkeys(name for each in figures.values() for name in each):
            row = {allocator: each[figure] for allocator, each in figures.items() if figure in each}
            if len(figures) == 1:
                [row] = row.values()
            elif len(row) > 1 and all(each == next(iter(row.values())) for each in row.values()):
                row = {"all": row.popitem()[1]}
            self.say(f"{'':8}{figure}: {_shown(row, figure)}")

    def _seconds(self):
        return round(time.monotonic() - self._start)


def _shown(value, figure):
    if isinstance(value, dict):
        return ", ".join(f"{_shown(each, figure)} ({name})" for name, each in value.items())
    if figure.startswith("peak "):
        return f"{value / MiB:.0f} MiB"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _excerpt(output):
    """A traceback ends with its cause, and the stacks of a crash or a hang begin with it."""
    lines = output.splitlines()
    stacks = [index for index, line in enumerate(lines) if "(most recent call first)" in line]
    shown = lines[stacks[-1] :][:SHOWN_LINES] if stacks else lines[-SHOWN_LINES:]
    return "\n".join(textwrap.shorten(line, 200) for line in shown)
