"""A job to look at, with an observed card. Each line on stdin names what it leaks from then on."""

import ctypes
import sys
import threading
import time
from pathlib import Path

import numpy as np

import lowtide

sys.path.insert(0, str(Path(__file__).parents[1]))
import stand_ins

MiB = 2**20
kept = []
card = stand_ins.install("cuda", count=2).cards[1]
leak = "nothing"


def step():
    temporary = np.ones(MiB)
    if leak == "arrays":
        kept.append(np.ones(MiB // 8))  # the leak
    elif leak == "bytes":
        kept.append(b"x" * MiB)
    elif leak == "buffer":
        buffer[len(kept) * MiB // 8 :][: MiB // 8] = 1
        kept.append(None)
    elif leak == "card":
        card.allocate(MiB)
    elif leak == "hang":
        ctypes.PyDLL(None).pause()  # It keeps the GIL.
    del temporary


def listen():
    global leak, buffer
    for line in sys.stdin:
        if "buffer" in line:
            buffer = np.zeros(100 * MiB)
        leak = line.strip()


lowtide.install(numpy=True)
held = np.ones(2 * MiB)
buffer = None
card.allocate(300 * MiB)
threading.Thread(target=listen, daemon=True).start()
with lowtide.stage("train"), lowtide.stage(sys.argv[1]):
    print("ready", flush=True)
    while True:
        step()
        time.sleep(0.02)
