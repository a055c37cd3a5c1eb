"""all-MiniLM-L6-v2 on ONNX Runtime embeds 16 sequences of a varying length."""

import os
from collections.abc import Callable

import numpy
import onnxruntime
from huggingface_hub import hf_hub_download

SIZES = (64, 200, 32, 256, 128, 16, 240, 96)
TOO_LARGE = -512  # 512 sequences of 512 tokens.


def download() -> str:
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def build() -> Callable[[int], numpy.ndarray]:
    options = None
    if os.environ.get("BENCH_ARENA") == "off":
        options = onnxruntime.SessionOptions()
        options.enable_cpu_mem_arena = False
    session = onnxruntime.InferenceSession(download(), options)

    def step(size: int) -> numpy.ndarray:
        shape = (16, size) if size > 0 else (-size, -size)
        tokens = numpy.random.default_rng(0).integers(1000, 20000, shape)
        ones = numpy.ones_like(tokens)
        inputs = {"input_ids": tokens, "attention_mask": ones, "token_type_ids": 0 * ones}
        return session.run(None, inputs)[0].mean(axis=1)

    return step
