"""Fixtures and conversions for the tests of raddle.jax. A test file imports the fixtures to use them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from cases import values


@pytest.fixture(autouse=True)
def on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture
def device(device, on_the_cpu):
    try:
        first = jax.devices(device)[0]
    except RuntimeError:
        pytest.skip("needs JAX's CUDA plugin")
    with jax.default_device(first):
        yield device


def jax_type(dtype):
    return jnp.dtype(str(dtype).removeprefix("torch."))


def to_jax(x):
    return jnp.asarray(x.double().numpy().astype(jax_type(x.dtype)))


def to_torch(x):
    return torch.from_numpy(np.asarray(x).astype(np.float64)).to(getattr(torch, x.dtype.name))


def array(*shape):
    return to_jax(values(*shape))


def assert_equal(got, want):
    jax.tree.map(lambda x, y: np.testing.assert_array_equal(x, y, strict=True), got, want)
