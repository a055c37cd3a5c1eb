"""A rank with loader workers, which trains and then grows until the job's budget refuses it."""

import gc
import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import lowtide

meeting = f"file://{sys.argv[1]}/store"
dist.init_process_group("gloo", meeting, rank=int(os.environ["RANK"]), world_size=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4096, 64))
data = torch.utils.data.TensorDataset(torch.ones(512, 4096))
loader = torch.utils.data.DataLoader(data, batch_size=128, num_workers=2, persistent_workers=True)
for (batch,) in loader:
    model(batch).sum().backward()

# Python would do this within a few more steps. The first time after a fork, it copies 7 MiB of
# pages that the workers share, which no budget can refuse.
gc.collect(1)

pile = []
dist.barrier()
try:
    while True:
        pile.append(torch.ones(8 << 20, dtype=torch.uint8))
except torch.OutOfMemoryError as error:
    message = str(error)
dist.barrier()
used = lowtide.account().job.budgeted
dist.barrier()
del pile
found = {"message": message, "used": used, "ranks": lowtide.gather().to_dict()["ranks"]}
Path(sys.argv[1], f"{dist.get_rank()}.json").write_text(json.dumps(found))
dist.destroy_process_group()
