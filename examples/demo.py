"""Runs vision.py with and without lowtide, and then in less memory than it needs."""

import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

PROGRAMS = {"python": [sys.executable], "lowtide": [sys.executable, "-m", "lowtide"]}
LIMIT = "320MiB"


@dataclass
class Job:
    output: str
    peak_mib: float

    @property
    def seconds(self) -> float:
        return float(re.findall(r"trained in (\S+) s", self.output)[0])

    @property
    def losses(self) -> list[str]:
        return re.findall(r"loss (\S+)", self.output)


def run(command: str, *, fails: bool = False, **variables: str) -> Job:
    """Shows the command and what it prints. Of one that fails, it shows only the error."""
    print("\n$", *(f"{name}={value}" for name, value in variables.items()), command, flush=True)
    program, *arguments = shlex.split(command)
    output = ""
    with subprocess.Popen(
        [*PROGRAMS[program], *arguments],
        cwd=Path(__file__).parent,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        for line in process.stdout or ():
            output += line
            if not fails or "OutOfMemoryError" in line:
                print(line, end="", flush=True)
        _, status, usage = os.wait4(process.pid, 0)
    if (status != 0) != fails:
        sys.exit(f"That should have {'failed' if fails else 'succeeded'}.")
    return Job(output, usage.ru_maxrss / 1024)


def main() -> None:
    print("Compiling lowtide's adapters for this PyTorch, unless that has been done.", flush=True)
    subprocess.run([*PROGRAMS["lowtide"], "prepare", "--spill"], check=True, stdout=subprocess.PIPE)

    print("\n1. A training job on images of varying size")
    stock = run("python vision.py")
    huge = run("python vision.py", THP_MEM_ALLOC_ENABLE="1")
    ours = run("lowtide run vision.py")

    print(f"\n2. The same job, with only {LIMIT} for its tensors")
    run(f"lowtide run --quiet --limit {LIMIT} vision.py", fails=True)
    spilled = run(f"lowtide run --limit {LIMIT} --spill vision.py")

    jobs = {
        "PyTorch": stock,
        "PyTorch with huge pages": huge,
        "lowtide": ours,
        "lowtide, spilling": spilled,
    }
    print(f"\n{'':24}{'seconds':>10}{'peak RSS, MiB':>16}")
    for name, job in jobs.items():
        print(f"{name:24}{job.seconds:10.1f}{job.peak_mib:16,.0f}")
    if any(job.losses != stock.losses for job in jobs.values()):
        sys.exit("The losses differ.")
    print(
        f"\nlowtide ran at {stock.seconds / ours.seconds:.2f} times PyTorch's speed, in "
        f"{ours.peak_mib / stock.peak_mib:.0%} of its memory, and in "
        f"{spilled.peak_mib / stock.peak_mib:.0%} when spilling. The losses are identical."
    )


if __name__ == "__main__":
    main()
