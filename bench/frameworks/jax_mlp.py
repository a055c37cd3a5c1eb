"""JAX takes the gradients of a three-layer perceptron of width 1,024, on a varying batch."""

from collections.abc import Callable

import jax
import numpy

SIZES = (2048, 8192, 1024, 12288, 4096, 6144)
TOO_LARGE = 400_000
WIDTH = 1024


def build() -> Callable[[int], numpy.ndarray]:
    random = numpy.random.default_rng(0)
    weights = [jax.numpy.asarray(random.normal(0, 0.03, (WIDTH, WIDTH)), "f4") for _ in range(3)]

    def loss(weights: list[jax.Array], rows: jax.Array) -> jax.Array:
        activations = jax.numpy.sin(rows[:, None] * jax.numpy.arange(WIDTH))
        for weight in weights:
            activations = jax.numpy.tanh(activations @ weight)
        return (activations**2).mean()

    gradients = jax.jit(jax.grad(loss))
    return lambda size: numpy.asarray(gradients(weights, numpy.arange(size, dtype="f4"))[0][:8])
