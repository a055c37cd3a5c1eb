"""Jobs in frameworks that have no allocator hook, for --malloc.

Each module has SIZES, and `build()`, which returns a function that runs one step of a given size
and returns its result as an array. TOO_LARGE is a size that needs gigabytes.
"""

NAMES = ("onnx_minilm", "jax_mlp", "paddle_mobilenet", "sklearn_kernels")
