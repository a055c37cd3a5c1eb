"""A container that is only described, in files that follow a job's real memory."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

UPDATE_SECONDS = 0.02


class DescribedContainer:
    """For `LOWTIDE_SYSTEM_ROOT`. Nothing enforces its limit, and the kernel reclaims nothing."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.peak = 0
        self._group = root / "sys/fs/cgroup"
        self._group.mkdir(parents=True)
        (root / "proc/self").mkdir(parents=True)
        (root / "proc/self/cgroup").write_text("0::/\n")
        (root / "proc/meminfo").symlink_to("/proc/meminfo")
        self._write("memory.swap.max", 0)
        self._write("memory.stat", "file 0\nactive_file 0\ninactive_file 0")
        self._write("memory.current", 0)

    def set_limit(self, limit: int) -> None:
        self._write("memory.max", limit)

    @contextmanager
    def charging(self, parent: int) -> Iterator[None]:
        """Meanwhile its use is the anonymous memory of that process's children."""
        done = threading.Event()

        def follow() -> None:
            jobs: list[psutil.Process] = []
            while not done.wait(UPDATE_SECONDS):
                jobs = jobs or psutil.Process(parent).children()  # It reads all of /proc.
                with suppress(psutil.NoSuchProcess):
                    memory = [job.memory_info() for job in jobs]
                    used = sum(each.rss - each.shared for each in memory)
                    self.peak = max(self.peak, used)
                    self._write("memory.current", used)

        self.peak = 0
        follower = threading.Thread(target=follow)
        follower.start()
        try:
            yield
        finally:
            done.set()
            follower.join()
            psutil.wait_procs(psutil.Process(parent).children())  # Else the next would follow it.
            self._write("memory.current", 0)

    def _write(self, name: str, content: object) -> None:
        fresh = self._group / "fresh"
        fresh.write_text(f"{content}\n")
        fresh.replace(self._group / name)
