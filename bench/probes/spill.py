"""Trains one model for a few steps in one way, and prints its times, peak and weights' hash."""

import contextlib
import hashlib
import itertools
import json
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

import lowtide

BATCH = 16
STEPS = 6
WARM_UP = 2

Job = tuple[Any, Callable[[], torch.Tensor]]


def language_job(model: Any, shortest: int) -> Job:
    lengths = itertools.chain([256] * WARM_UP, iter(lambda: random.randint(shortest, 256), 0))

    def loss() -> torch.Tensor:
        tokens = torch.randint(model.config.vocab_size, (BATCH, next(lengths)))
        result: torch.Tensor = model(input_ids=tokens, labels=tokens).loss
        return result

    return model, loss


def bert(shortest: int = 256) -> Job:
    from transformers import BertConfig, BertForMaskedLM

    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 6}
    config = BertConfig(vocab_size=1024, intermediate_size=1536, **sizes)
    return language_job(BertForMaskedLM(config), shortest)


def gpt2() -> Job:
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"n_embd": 384, "n_layer": 6, "n_head": 6, "n_positions": 256}
    config = GPT2Config(vocab_size=1024, bos_token_id=0, eos_token_id=0, use_cache=False, **sizes)
    model = GPT2LMHeadModel(config)
    model.loss_type = "ForCausalLM"
    return language_job(model, 256)


def image_job(name: str) -> Job:
    import torchvision

    model = torchvision.models.get_model(name)
    labels = torch.randint(1000, (BATCH,))
    return model, lambda: nn.functional.cross_entropy(
        model(torch.randn(BATCH, 3, 224, 224)), labels
    )


JOBS: dict[str, Callable[[], Job]] = {
    "bert": bert,
    "bert-varying": lambda: bert(shortest=160),
    "gpt2": gpt2,
    "resnet50": lambda: image_job("resnet50"),
    "mobilenet_v2": lambda: image_job("mobilenet_v2"),
}


def save_all_to_disk() -> contextlib.AbstractContextManager[object]:
    """The hook of PyTorch's tutorial, but it leaves weights alone. Its files go through the page
    cache, so they may never reach the disk, nor free any memory in a container."""

    def pack(tensor: torch.Tensor) -> Any:
        if tensor.is_leaf and tensor.requires_grad:
            return tensor
        file = tempfile.TemporaryFile(dir=os.environ.get("TMPDIR", "/var/tmp"))  # noqa: SIM115
        torch.save(tensor.detach(), file)
        return file

    def unpack(packed: Any) -> Any:
        if isinstance(packed, torch.Tensor):
            return packed
        packed.seek(0)
        return torch.load(packed)

    return torch.autograd.graph.saved_tensors_hooks(pack, unpack)


def train(name: str, method: str, limit: str) -> dict[str, Any]:
    lowtide.install(spill=method == "spill", limit=limit)
    random.seed(0)
    torch.manual_seed(0)
    model, loss = JOBS[name]()
    if method == "checkpointing":
        model.gradient_checkpointing_enable()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    steps = []
    for _ in range(STEPS):
        with lowtide.stage("step") as step:
            with save_all_to_disk() if method == "hook" else contextlib.nullcontext():
                value = loss()
            value.backward()
            optimizer.step()
            optimizer.zero_grad()
        steps.append(step.to_dict())
    digest = hashlib.sha256()
    for weight in model.parameters():
        digest.update(weight.detach().numpy().tobytes())
    steady = steps[WARM_UP:]
    return {
        "first": steps[0]["seconds"],
        **{
            key: sum(step[key] for step in steady) / len(steady)
            for key in ("seconds", "spilled", "stalled")
        },
        "all_spilled": sum(step["spilled"] for step in steps),
        "peak": lowtide.max_memory_allocated("cpu"),
        "digest": digest.hexdigest(),
    }


def disk_speed() -> dict[str, float]:
    """In bytes a second, by direct I/O over a file that has been written once."""
    import mmap

    chunk, count = mmap.mmap(-1, 16 << 20), 48
    chunk.write(random.randbytes(len(chunk)))
    file = os.open(os.environ.get("TMPDIR", "/var/tmp"), os.O_TMPFILE | os.O_RDWR | os.O_DIRECT)
    speeds = {}
    for name, call in (("first", os.pwritev), ("write", os.pwritev), ("read", os.preadv)):
        start = time.perf_counter()
        for index in range(count):
            call(file, [chunk], index * len(chunk))
        speeds[name] = count * len(chunk) / (time.perf_counter() - start)
    return speeds


if __name__ == "__main__":
    print(json.dumps(train(*sys.argv[1:]) if sys.argv[1:] else disk_speed()))
