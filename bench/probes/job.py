"""Members of a job under a budget. Each mode prints its figures as JSON."""

import json
import multiprocessing
import os
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path

import numpy

import lowtide

MIB = 1 << 20


def serve_turns(link: Connection) -> None:
    """Times each grant, then writes the block and leaves it as cache."""
    while size := link.recv():
        start = time.perf_counter()
        block = numpy.empty(size, numpy.uint8)
        granted = time.perf_counter() - start
        block[::4096] = 1
        del block
        link.send(granted)
        if link.recv():
            start = time.perf_counter()
            lowtide.empty_cache()
            link.send(time.perf_counter() - start)


def turns(method: str) -> dict[str, list[float]]:
    """Four processes take turns at 80% of the budget."""
    context = multiprocessing.get_context(method)
    links = []
    for _ in range(4):
        ours, theirs = context.Pipe()
        context.Process(target=serve_turns, args=(theirs,), daemon=True).start()  # type: ignore[attr-defined]
        theirs.close()
        links.append(ours)

    def turn(link: Connection, size: int, *, release: bool) -> float:
        link.send(size)
        granted = link.recv()
        link.send(release)
        return 1000 * float(link.recv() if release else granted)

    size = (lowtide.account().budget or 0) * 4 // 5
    releases = [turn(link, size, release=True) for link in links]
    grants = [turn(link, size, release=False) for link in links * 4][1:]
    for link in links:
        link.send(0)
    return {"grant": grants, "release": releases}


def background_seconds(pid: int) -> float:
    """The processor time of all threads but the main one. The members start no others."""
    tasks = (task for task in Path(f"/proc/{pid}/task").iterdir() if task.name != str(pid))
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def sampling(seconds: str) -> dict[str, float]:
    """Four forks, whose memory keeps changing so that samples are always wanted."""
    start, first = time.monotonic(), background_seconds(os.getpid())
    children = []
    for _ in range(4):
        if (child := os.fork()) == 0:
            pile = [numpy.ones(256 * MIB, numpy.uint8)]
            while True:
                pile[1:] = [] if pile[1:] else [numpy.ones(64 * MIB, numpy.uint8)]
                lowtide.empty_cache()
                time.sleep(0.5)
        children.append(child)
    time.sleep(float(seconds))
    spent = sum(map(background_seconds, [os.getpid(), *children])) - first
    for child in children:
        os.kill(child, 9)
    return {"share": spent / (time.monotonic() - start)}


if __name__ == "__main__":
    import torch  # noqa: F401 (forks then share as much, and have as many mappings, as in a real job)

    print(json.dumps({"turns": turns, "sampling": sampling}[sys.argv[1]](sys.argv[2])))
