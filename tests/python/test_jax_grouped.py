"""raddle.jax's grouped products."""

import jax
import jax.numpy as jnp
import jax_arrays
import numpy as np
import pytest
import torch
from cases import values
from grouped_cases import SIZES, TOKENS, K, N, assert_same, in_float64, looped_matmul, looped_wgrad
from jax_arrays import array, assert_equal, to_jax, to_torch

from raddle.jax import grouped_matmul, grouped_wgrad, options, ragged_dot

device, on_the_cpu = jax_arrays.device, jax_arrays.on_the_cpu  # fixtures

G = len(SIZES)


def check(function, reference, shapes, result_shape, dtype=torch.bfloat16):
    @jax.jit
    def run(inputs, cotangent):
        result, pull_back = jax.vjp(function, *inputs)
        return result, *pull_back(cotangent)

    inputs, cotangent = [values(*shape, dtype=dtype) for shape in shapes], values(*result_shape, dtype=dtype)
    got = run([to_jax(x) for x in inputs], to_jax(cotangent))
    assert_same([to_torch(x) for x in got], in_float64(reference, inputs, cotangent))


def test_values_and_gradients(device):
    check(
        lambda x, w, bias: grouped_matmul(x, w, np.array(SIZES), bias=bias),
        lambda x, w, bias: looped_matmul(x, w, SIZES, bias),
        [(TOKENS, K), (G, K, N), (G, N)],
        (TOKENS, N),
    )


@pytest.mark.parametrize(("sizes", "tokens", "k", "n"), [([3, 0, 9], 14, 4, 1025), ([2], 2, 1, 1), ([0, 0], 0, 3, 4)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_offsets_and_a_shared_bias(sizes, tokens, k, n, dtype):
    check(
        lambda x, w, bias: grouped_matmul(x, w, offsets=np.cumsum(sizes), bias=bias),
        lambda x, w, bias: looped_matmul(x, w, sizes, bias),
        [(tokens, k), (len(sizes), k, n), (n,)],
        (tokens, n),
        dtype,
    )


def test_wgrad_and_its_gradients(device):
    check(
        lambda x, dy: grouped_wgrad(x, dy, np.array(SIZES)),
        lambda x, dy: looped_wgrad(x, dy, SIZES),
        [(TOKENS, K), (TOKENS, N)],
        (G, K, N),
    )


@pytest.mark.parametrize("first", [0, 4, 5, -1])
def test_group_offset(device, first):
    def reference(x, w):
        own = [w[g - first] if 0 <= g - first < len(w) else 0 * w[0] for g in range(G)]
        return looped_matmul(x, torch.stack(own), SIZES)

    def function(x, w):
        return ragged_dot(x, w, np.array(SIZES), group_offset=jnp.array([first]))

    check(function, reference, [(TOKENS, K), (3, K, N)], (TOKENS, N))


def test_ragged_dot_agrees_with_jax():
    x, w, sizes = array(7, 3), array(3, 3, 4), jnp.array([2, 0, 4])

    def results(dot):
        gradient = jax.grad(lambda x, w: jnp.square(dot(x, w, sizes)).sum(), (0, 1))
        wide = dot(x.astype("bfloat16"), w.astype("bfloat16"), sizes, preferred_element_type=jnp.float32)
        return wide, gradient(x, w), jax.jvp(lambda x, w: dot(x, w, sizes), (x, w), (x, w))

    assert_equal(jax.jit(lambda: results(ragged_dot))(), jax.jit(lambda: results(jax.lax.ragged_dot))())


def test_second_derivatives():
    x, w, sizes = array(6, 3), array(3, 3, 4), np.array([2, 0, 4])

    def second(function):
        gradient = jax.grad(lambda x, w: jnp.square(function(x, w)).sum(), (0, 1))
        return jax.jit(jax.grad(lambda x, w: sum(part.sum() for part in gradient(x, w)), (0, 1)))(x, w)

    want = second(lambda x, w: jnp.einsum("tk,tkn->tn", x, w[np.arange(3).repeat(sizes)]))
    assert_equal(second(lambda x, w: grouped_matmul(x, w, sizes)), want)


def test_vmap_and_int64_sizes():
    x, w = values(2, 6, 3), values(2, 3, 4)
    sizes = [[2, 3], [0, 6]]
    with jax.enable_x64():
        got = jax.vmap(grouped_matmul, (0, None, 0))(to_jax(x), to_jax(w), jnp.array(sizes, jnp.int64))
    assert_same(to_torch(got), torch.stack([looped_matmul(x[i], w, sizes[i]) for i in range(2)]))


def test_experts_spread_over_devices():
    x, w, sizes = array(9, 3), array(4, 3, 5), jnp.array([2, 0, 4, 1])
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], ("experts",))

    @jax.shard_map(mesh=mesh, in_specs=(jax.P(), jax.P("experts")), out_specs=jax.P())
    def spread(x, w):
        return jax.lax.psum(ragged_dot(x, w, sizes, group_offset=2 * jax.lax.axis_index("experts")), "experts")

    def results(function):
        return jax.jit(jax.value_and_grad(lambda x, w: jnp.square(function(x, w)).sum(), (0, 1)))(x, w)

    assert_equal(results(spread), results(lambda x, w: jax.lax.ragged_dot(x, w, sizes)))


X, W, TWO = np.ones((6, 3), np.float32), np.ones((2, 3, 4), np.float32), np.array([2, 4])
REFUSALS = [
    (lambda: grouped_matmul(X, W), ValueError, "neither sizes nor offsets"),
    (lambda: grouped_matmul(X, W, [2, 4]), TypeError, "sizes is a list"),
    (lambda: grouped_matmul(X, W, TWO / 2), TypeError, "sizes is float32"),
    (lambda: grouped_matmul(X.T, W, TWO), ValueError, "with one K"),
    (lambda: grouped_matmul(X, W, TWO, out_dtype="int32"), TypeError, "type is int32"),
    (options(kernel="none has this name")(lambda: grouped_matmul(X, W, TWO)), ValueError, "none has this name"),
    (lambda: grouped_wgrad(X, X, np.zeros(65537, np.int32)), ValueError, "the limit is 65536"),
    (lambda: ragged_dot(X, W, TWO[:1]), ValueError, "with one G"),
    (lambda: ragged_dot(X, W, TWO[:1], group_offset=0), ValueError, "each matrix needs a size"),
    (lambda: ragged_dot(X, W, TWO, group_offset=TWO), ValueError, "must have one element"),
    (lambda: ragged_dot(X, W, TWO, out_sharding=jax.P()), ValueError, "out_sharding is given"),
]


@pytest.mark.parametrize(("call", "error", "message"), REFUSALS, ids=[message for *_, message in REFUSALS])
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
