"""raddle.jax."""

import functools
import inspect
import re

import jax
import jax.numpy as jnp
import jax_arrays
import numpy as np
import pytest
import torch
from cases import FLOATS, cases, check_examples, values
from jax.experimental.layout import Format, Layout
from jax_arrays import array, assert_equal, jax_type, to_jax, to_torch

import raddle.jax
from raddle.jax import matmul

device, on_the_cpu = jax_arrays.device, jax_arrays.on_the_cpu  # fixtures


@pytest.mark.parametrize(("seed", "dtype"), list(enumerate([*FLOATS, torch.int8])), ids=str)
def test_values_and_gradients_match_float64(device, dtype, seed):
    def check(case):
        arrays = {name: to_jax(x) for name, x in case.tensors().items()}

        def call(given):
            return matmul(**case.numbers | given, activation=case.activation, out_dtype=jax_type(case.out_dtype))

        @jax.jit
        def gradients(arrays, cotangent):
            _, pull_back = jax.vjp(lambda wanted: call(arrays | wanted), {name: arrays[name] for name in case.wanted})
            return pull_back(cotangent)[0]

        result = jax.jit(call)(arrays)
        assert result.devices() == {jax.devices(device)[0]}
        case.check_value(to_torch(result))
        if case.wanted:
            cotangent = case.cotangent(result.shape)
            got = gradients(arrays, to_jax(cotangent))
            case.check_gradients([to_torch(got[name]) for name in case.wanted], cotangent)

    check_examples(cases(dtype), check, seed=seed, examples=30 if device == "cpu" else 3, device=device)


def test_public_names():
    assert [name for name in dir(raddle.jax) if not name.startswith("_")] == raddle.jax.__all__
    assert list(inspect.signature(matmul).parameters) == [
        "a",
        "b",
        "c",
        "alpha",
        "beta",
        "bias",
        "activation",
        "out_dtype",
        "expression",
        "extras",
    ]


def test_c_counts_unless_beta_is_zero(device):
    ones, c = jnp.ones((2, 2)), jnp.full((2, 2), 100.0)
    assert_equal(matmul(ones, ones, c=c), c + 2)
    assert_equal(jax.grad(lambda c: matmul(ones, ones, c=c).sum())(c), ones)
    assert_equal(matmul(ones, ones, c=c * jnp.nan, beta=0), 2 * ones)


HALF_PRODUCTS = {
    "matmul": matmul,
    "grouped_matmul": lambda a, b, **given: raddle.jax.grouped_matmul(a, b[None], np.array([1]), **given),
    "grouped_wgrad": lambda a, b, **given: raddle.jax.grouped_wgrad(a, b, np.array([1]), **given)[0],
}


@pytest.mark.parametrize("name", HALF_PRODUCTS)
@pytest.mark.parametrize("wide", [jnp.float32, jnp.bfloat16])
def test_a_wide_cotangent_keeps_its_range_beside_float16_factors(device, name, wide):
    function = functools.partial(HALF_PRODUCTS[name], out_dtype=wide)
    for cotangent, factor in ((2.0**17, 2.0**-10), (2.0**-27, 2.0**10)):
        x, want = jnp.full((1, 1), factor, jnp.float16), jnp.full((1, 1), cotangent * factor, jnp.float16)
        assert_equal(jax.vjp(function, x, x)[1](jnp.full((1, 1), cotangent, wide)), (want, want))
    large = jnp.full((1, 1), 1024, jnp.float16)
    assert jax.jvp(function, (large, large), (large, large))[1].item() == 2**21


@pytest.mark.parametrize("activation", ["gelu", "silu"])
def test_an_activations_argument_may_be_beyond_float16(device, activation):
    a, b = jnp.full((1, 1), 1024, jnp.float16), jnp.array([[-1024, 1]], jnp.float16)
    function = functools.partial(matmul, activation=activation)
    assert [x.tolist() for x in jax.grad(lambda *x: function(*x).sum(), (0, 1))(a, b)] == [[[1]], [[0, 1024]]]
    assert jax.jvp(function, (a, b), (a, b))[1].tolist() == [[0, 2048]]


def test_float64_beside_float32_is_refused_rather_than_narrowed():
    with jax.enable_x64():
        wide, narrow = np.ones((2, 2)), np.ones((2, 2), np.float32)
        for changes in ({"a": wide}, {"c": wide}, {"bias": wide[0]}, {"out_dtype": jnp.float64}):
            with pytest.raises(TypeError, match="is f64"):
                matmul(**{"a": narrow, "b": narrow} | changes)
        assert raddle.jax.transpose(wide / 3).tolist() == (wide / 3).tolist()


def test_no_layout_changes_the_result(device):
    a, b = array(24, 64), array(64, 32)
    want = np.asarray(a) @ np.asarray(b)
    column_major = Format(Layout(major_to_minor=(1, 0)), a.sharding)
    stored = jax.device_put((a, b), column_major)
    assert stored[0].format.layout.major_to_minor == (1, 0)
    assert_equal(matmul(a, b), want)
    assert_equal(jax.jit(matmul, in_shardings=column_major, out_shardings=column_major)(*stored), want)
    assert_equal(jax.jit(lambda x, y: matmul(x.T, y.T).T)(a.T, b.T), want.T)


def test_rows_that_need_scratch(device):
    a, b = array(3, 24, 33), array(33, 32)  # a GPU repacks rows of this pitch
    assert_equal(jax.jit(jax.vmap(matmul, (0, None)))(a, b), np.asarray(a) @ np.asarray(b))


def ours(a, b, c, bias, alpha, beta):
    return matmul(a, b, c=c, bias=bias, alpha=alpha, beta=beta)


def theirs(a, b, c, bias, alpha, beta):
    return alpha * (a @ b) + beta * c + bias


@pytest.mark.parametrize("mapped", ["a", "b", "bias", "a b", "b c", "a alpha"])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_vmap_inside_and_outside_grad(mapped, batch):
    shapes = {"a": (*batch, 4, 5), "b": (5, 3), "c": (4, 3), "bias": (3,), "alpha": (), "beta": ()}
    axes = tuple(-1 if name in mapped.split() else None for name in shapes)
    inputs = [array(*shape, *[3][: axis is not None]) for shape, axis in zip(shapes.values(), axes, strict=True)]

    def run(function):
        def gradients(function):
            return jax.grad(lambda *x: (jnp.sign(result := function(*x)) * result).sum(), tuple(range(6)))

        each = jax.vmap(function, axes)
        return jax.jit(lambda *x: (each(*x), gradients(each)(*x), jax.vmap(gradients(function), axes)(*x)))(*inputs)

    assert_equal(run(ours), run(theirs))


@pytest.mark.parametrize("activation", [None, "relu", "gelu", "silu"])
def test_gradients_need_no_implicit_promotion(activation):
    shapes = [(2, 4, 5), (5, 3), (4, 3), (3,), (), ()]
    inputs = [to_jax(values(*shape)).astype(jnp.bfloat16) for shape in shapes]

    def loss(a, b, c, bias, alpha, beta):
        return matmul(a, b, c=c, bias=bias, alpha=alpha, beta=beta, activation=activation).sum()

    gradients = jax.grad(loss, range(6))
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        strict = gradients(*inputs)
    assert all(map(jnp.array_equal, strict, gradients(*inputs)))


def test_forward_mode_and_second_derivatives():
    def run(function):
        return jax.jit(jax.hessian(lambda *x: (function(*x) ** 2).sum(), (0, 1)))(*inputs)

    def twice_in_reverse(function):
        return jax.jit(jax.jacrev(jax.jacrev(lambda *x: (function(*x) ** 2).sum(), (0, 1)), (0, 1)))(*inputs)

    inputs = array(2, 2, 3), array(3, 2), array(2, 2), array(2), 2.0, 0.5
    want = run(theirs)
    assert_equal(run(ours), want)
    assert_equal(twice_in_reverse(ours), want)


@pytest.mark.parametrize(("wanted", "products"), [((0, 1), 2), (1, 1)])
def test_gradients_are_products_and_no_copies(wanted, products):
    def loss(x, weight):
        return jax.vmap(matmul, (0, None))(x, weight).sum()

    program = jax.jit(jax.grad(loss, wanted)).lower(array(3, 8, 16), array(16, 32)).compile().as_text()
    assert program.count('custom_call_target="raddle_matmul"') == products
    assert not re.search(r" (transpose|copy|reduce)\(", program)


def test_shard_map_sums_a_shared_weights_gradient():
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], ["rows"])
    sharded = jax.shard_map(matmul, mesh=mesh, in_specs=(jax.P("rows"), jax.P()), out_specs=jax.P("rows"))
    inputs = np.asarray(array(8, 5)), np.asarray(array(5, 3))

    def run(function):
        return jax.jit(jax.value_and_grad(lambda *x: (function(*x) ** 2).sum(), (0, 1)))(*inputs)

    assert_equal(run(sharded), run(jnp.matmul))


SQUARE = np.ones((4, 4), np.float32)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"b": SQUARE[:3]}, ValueError, r"a's columns \(4\) must equal b's rows \(3\)"),
        ({"a": [[1.0]]}, TypeError, "a is a list"),
        ({"a": SQUARE.astype(np.int16)}, TypeError, "a is int16"),
        ({"a": SQUARE.astype(np.float16)}, TypeError, "a is f16 and b is f32"),
        ({"a": SQUARE.astype(np.int8), "b": SQUARE.astype(np.int8), "activation": "gelu"}, TypeError, "gelu"),
        ({"beta": 1}, ValueError, "without c"),
        ({"beta": jnp.float32}, TypeError, "beta is"),
        ({"alpha": SQUARE}, ValueError, "alpha is 4x4"),
        ({"activation": "tanh"}, ValueError, "activation is 'tanh'"),
        ({"out_dtype": jnp.int32}, TypeError, "the result is i32"),
    ],
)
def test_refusals_come_while_tracing(changes, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(lambda: matmul(**{"a": SQUARE, "b": SQUARE} | changes))
