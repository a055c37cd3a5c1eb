"""Runs workloads on one allocator, through bench.probes.jobs."""

import json
import subprocess
from collections.abc import Sequence
from typing import Any

from bench.allocators import Allocator
from bench.harness import BenchError, Run, require_malloc


class JobServer:
    """Starts importing at once. Call `wait_until_ready` before `run`, and `close` at the end."""

    def __init__(self, allocator: Allocator, workloads: Sequence[str]) -> None:
        self.allocator = allocator
        self._process = subprocess.Popen(
            allocator.python("bench.probes.jobs", *workloads),
            env=allocator.environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    @property
    def pid(self) -> int:
        return self._process.pid

    def wait_until_ready(self) -> None:
        self._answer()

    def run(self, workload: str) -> Run:
        print(workload, file=self._process.stdin, flush=True)
        run: Run = self._answer()
        self._require_in_use(run["identity"])
        return run

    def close(self) -> None:
        self._process.communicate()

    def _answer(self) -> Any:
        assert self._process.stdout is not None
        line = self._process.stdout.readline()
        if not line:
            raise BenchError(f"a job failed on {self.allocator.name}; its error is above")
        return json.loads(line)

    def _require_in_use(self, identity: dict[str, str]) -> None:
        name = self.allocator.name
        require_malloc(self.allocator, identity["malloc"])
        owner = {"stock": "glibc", "lowtide": "lowtide"}.get(self.allocator.family, "preloaded")
        if identity["tensors"] != owner:
            raise BenchError(f"{name} is not in use: tensors come from {identity['tensors']}")
