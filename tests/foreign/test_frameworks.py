"""The frameworks that are too heavy to install for every test run."""

import pytest

from frameworks import check_framework


@pytest.mark.parametrize("name", ["jax_mlp", "sklearn_kernels"])
def test_a_framework_with_no_hook(name):
    check_framework(name)
