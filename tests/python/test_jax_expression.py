"""Users' expressions in raddle.jax. On the CPU, the kernels run on the simulator."""

import functools

import jax
import jax.numpy as jnp
import jax_arrays
import pytest
import torch
from expression_cases import ITS_PLACE, MISTAKE, REFUSALS, check_grouped, dense_call, dense_result, grouped_call
from jax.sharding import AxisType
from jax_arrays import array, assert_equal, jax_type, to_jax, to_torch

from raddle.jax import grouped_matmul, matmul, options

device, on_the_cpu = jax_arrays.device, jax_arrays.on_the_cpu  # fixtures


def converted(tree):
    def convert(x):
        return to_jax(x) if isinstance(x, torch.Tensor) else jax_type(x) if isinstance(x, torch.dtype) else x

    if isinstance(tree, dict):  # jax.tree would sort the extras, which makes another kernel than PyTorch's tests have
        return {name: converted(x) for name, x in tree.items()}
    return [converted(x) for x in tree] if isinstance(tree, tuple) else convert(tree)


@pytest.mark.parametrize("batch", [(), (3, 2)])
def test_every_kind_of_extra(device, simulator, batch):
    call = dense_call(batch)
    a, b, keywords = converted(call)
    assert torch.equal(to_torch(matmul(a, b, **keywords)), dense_result(*call))


def test_jit_and_vmap(device, simulator):
    def function(a, column, matrix, low):
        return matmul(a, b, **keywords | {"extras": extras | {"column": column, "matrix": matrix, "low": low}})

    call = dense_call((2,))
    call[2]["extras"]["low"] = torch.tensor(1.0)
    a, b, keywords = converted(call)
    extras = keywords["extras"]
    got = jax.jit(jax.vmap(function, (0, 0, 0, None)))(a, extras["column"], extras["matrix"], 1)
    assert torch.equal(to_torch(got), dense_result(*call))


def test_groups_have_their_own_extras(device, simulator):
    call = grouped_call()
    x, w, sizes, keywords = converted(call)
    function = functools.partial(grouped_matmul, **keywords)
    check_grouped(to_torch(jax.jit(function)(x, w, sizes)), *call)
    check_grouped(to_torch(function(x, w, offsets=sizes.cumsum())), *call)
    with options(kernel="no such kernel"), pytest.raises(ValueError, match="no such kernel"):
        function(x, w, sizes)


@pytest.mark.parametrize("kind", [AxisType.Explicit, AxisType.Auto], ids=str)
def test_sharded_rows_groups_and_sums(simulator, kind):
    def placed(x, *spec):
        return jax.device_put(x, jax.NamedSharding(mesh, jax.P(*spec)))

    mesh = jax.make_mesh((2,), ("x",), (kind,), devices=jax.devices("cpu")[:2])
    a, b, w = (array(*shape).astype(jnp.bfloat16) for shape in [(16, 16), (16, 8), (2, 16, 8)])
    keywords = {"expression": "acc * acc + shift", "extras": {"shift": array(8)}, "out_dtype": jnp.float32}
    want = jnp.matmul(a, b, preferred_element_type=jnp.float32) ** 2 + keywords["extras"]["shift"]
    assert_equal(matmul(placed(a, None, "x"), placed(b, "x"), **keywords), want)
    want = grouped_matmul(a, w, [3, 9], **keywords)
    assert_equal(grouped_matmul(placed(a, "x"), w, [3, 9], **keywords), want)
    assert_equal(grouped_matmul(a, placed(w, "x"), [3, 9], **keywords), want)


def test_types_are_checked_while_tracing():
    a = jnp.ones((4, 4))
    with pytest.raises(TypeError, match="a is f16 and b is f32"):
        jax.eval_shape(lambda: matmul(a.astype(jnp.float16), a, expression="acc"))
    with pytest.raises(ValueError, match="unused"):
        jax.eval_shape(lambda: matmul(a, a, expression="acc", extras={"unused": 1.0}))


def test_a_compile_error_points_at_the_text(device, simulator):
    a, b, _ = converted(dense_call())
    with pytest.raises(ValueError, match=ITS_PLACE):
        jax.jit(functools.partial(matmul, expression=MISTAKE)).lower(a, b)


def test_derivatives_are_refused():
    a, b, sizes = jnp.ones((3, 4)), jnp.ones((4, 5)), jnp.array([3])

    def gained(gain):
        return matmul(a, b, expression="acc * gain", extras={"gain": gain}).sum()

    for call in (
        lambda: jax.grad(gained)(1.0),
        lambda: jax.grad(jax.jit(gained))(1.0),
        lambda: jax.jvp(gained, (1.0,), (1.0,)),
        lambda: jax.grad(lambda gains: jax.vmap(gained)(gains).sum())(jnp.ones(2)),
        lambda: jax.grad(lambda x: grouped_matmul(x, b[None], sizes, expression="acc").sum())(a),
    ):
        with pytest.raises(ValueError, match="a derivative is wanted, but a product with an expression has none"):
            jax.eval_shape(call)
    assert jax.eval_shape(jax.grad(lambda x: x * gained(jax.lax.stop_gradient(x))), 1.0).shape == ()


@pytest.mark.parametrize(("keywords", "error", "words"), REFUSALS)
def test_refusals(keywords, error, words):
    a, b = jnp.ones((3, 4)), jnp.ones((2, 4, 5))
    with pytest.raises(error, match=words):
        matmul(a, b[0], **converted(keywords))
    with pytest.raises(error, match=words):
        grouped_matmul(a, b, jnp.array([1, 2]), **converted(keywords))
