"""scikit-learn scales a table of a varying length, maps it by a kernel, and fits a ridge model."""

from collections.abc import Callable

import numpy
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

SIZES = (10_000, 40_000, 5_000, 60_000, 20_000, 30_000)
TOO_LARGE = 1_000_000


def build() -> Callable[[int], numpy.ndarray]:
    def step(size: int) -> numpy.ndarray:
        table = numpy.random.default_rng(0).random((size, 32))
        kernel = Nystroem(n_components=300, random_state=0)
        model = make_pipeline(StandardScaler(), kernel, Ridge()).fit(table, table.sum(axis=1))
        return model.predict(table[:100])

    return step
