"""float32 and float64 in both frameworks."""

import functools
import importlib
from pathlib import Path

import jax
import jax.numpy as jnp
import jax_arrays
import numpy as np
import pytest
import torch
from jax.test_util import check_grads

import raddle.jax
import raddle.torch as rt

on_the_cpu = jax_arrays.on_the_cpu  # a fixture

ACTIVATIONS = {
    None: lambda x: x,
    "relu": torch.relu,
    "gelu": torch.nn.functional.gelu,
    "silu": torch.nn.functional.silu,
}
SHAPES = {"a": (2, 3, 5), "b": (5, 4), "c": (3, 4), "bias": (4,), "alpha": (), "beta": ()}
CLOSE = {"rtol": 1e-13, "atol": 1e-13}


@pytest.fixture
def errors(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("f32_errors").errors


def inputs(device="cpu"):
    return [torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True) for shape in SHAPES.values()]


def fused(matmul, activation, a, b, c, bias, alpha, beta):
    return matmul(a, b, c=c, bias=bias, alpha=alpha, beta=beta, activation=activation)


def unfused(activation, a, b, c, bias, alpha, beta):
    return ACTIVATIONS[activation](alpha * (a @ b) + beta * c + bias)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_float64_and_its_gradients_keep_its_precision(activation):
    given = inputs()
    function = functools.partial(fused, rt.matmul, activation)
    got, want = function(*given), unfused(activation, *given)
    cotangent = torch.randn_like(want)
    torch.testing.assert_close(got, want, **CLOSE)
    torch.testing.assert_close(*[torch.autograd.grad(x, given, cotangent) for x in (got, want)], **CLOSE)
    assert torch.autograd.gradcheck(function, given)
    assert torch.autograd.gradgradcheck(function, given)


def test_float64_passes_gradcheck_with_numbers_for_alpha_and_beta(device):
    given = inputs(device)[:4]
    torch.testing.assert_close(fused(rt.matmul, None, *given, 0.1, 1e-3), unfused(None, *given, 0.1, 1e-3), **CLOSE)
    assert torch.autograd.gradcheck(lambda *x: fused(rt.matmul, None, *x, 0.1, 1e-3), given)


def test_float64_survives_autocast_compilation_and_linear():
    a, b, *_ = inputs()
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(rt.matmul(a, b), a @ b, **CLOSE)
    compiled = torch.compile(functools.partial(rt.matmul, alpha=0.1), backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(a, b), 0.1 * (a @ b), **CLOSE)
    layer = rt.Linear(5, 4, dtype=torch.float64)
    assert torch.equal(layer(a[0]), rt.matmul(a[0], layer.weight.T, bias=layer.bias))
    assert "Matmul" in layer(a[0]).grad_fn.name()


@pytest.mark.parametrize("activation", [None, "gelu"])
def test_jax_float64_and_its_gradients_keep_its_precision(activation):
    given = inputs()
    want = unfused(activation, *given)
    function = functools.partial(fused, raddle.jax.matmul, activation)
    with jax.enable_x64():
        arrays = [jnp.asarray(x.detach().numpy()) for x in given]
        np.testing.assert_allclose(jax.jit(function)(*arrays), want.detach(), **CLOSE)
        gradients = jax.grad(lambda *x: function(*x).sum(), range(len(arrays)))(*arrays)
        for got, expected in zip(gradients, torch.autograd.grad(want.sum(), given), strict=True):
            np.testing.assert_allclose(got, expected, **CLOSE)
        check_grads(lambda a, b: raddle.jax.matmul(a, b, alpha=0.1), arrays[:2], order=1)
        np.testing.assert_allclose(raddle.jax.matmul(*arrays[:2], alpha=0.1), 0.1 * (arrays[0] @ arrays[1]), **CLOSE)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(1024, 1024, 1024), (256, 256, 20000), (1, 4096, 4096)], ids=str)
@pytest.mark.parametrize("data", ["normal", "positive", "spread"])
def test_float32_errs_at_most_half_as_much_again_as_cublas(errors, shape, data):
    ours, theirs = errors(*shape, data, "cuda")
    assert ours <= 1.5 * theirs


def test_the_benchmark_of_errors_sees_one_rounding_on_the_cpu(errors):
    ours, theirs = errors(64, 64, 512, "positive", "cpu")
    assert 0.3 < ours < 0.6 < theirs
