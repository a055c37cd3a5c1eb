"""Loads batches of 150 MiB with a /dev/shm of 64 MiB, as in Docker, then one too large."""

import ctypes
import subprocess
import sys

CLONE_NEWNS = 0x20000
assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
subprocess.run(["/busybox/busybox", "mount", "-t", "tmpfs", "-o", "size=64m", "none", "/dev/shm"])

import torch  # noqa: E402

samples = torch.arange(4.0)[:, None].expand(4, 75 << 17)  # 37.5 MiB each
batches = [[0, 1, 2, 3], [3, 2, 1, 0], [1] * 40]
loader = iter(torch.utils.data.DataLoader(samples, batch_sampler=batches, num_workers=1))
for indices in batches[:2]:
    assert next(loader)[:, -1].tolist() == indices
print("loaded")
try:
    next(loader)
except torch.OutOfMemoryError:
    sys.exit(3)
