"""raddle.jax."""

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
from raddle.jax import matmul, options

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


def test_options_retrace_a_jitted_function_and_reach_its_gradient(device):
    a, b = jnp.ones((32, 32)), jnp.full((32, 32), 1 + 2.0**-12)  # 1 in tf32
    fast = jax.jit(matmul)
    assert (fast(a, b) == 32 + 2.0**-7).all()
    with options(allow_tf32=True), options(batch_invariant=False):
        result, pull_back = jax.vjp(lambda a: fast(a, b), a)
    assert (result == 32).all()
    assert (pull_back(a)[0] == 32).all()
    assert (fast(a, b) == 32 + 2.0**-7).all()


def test_an_unknown_kernel_is_refused(device):
    with options(kernel="none has this name"), pytest.raises(ValueError, match="none has this name"):
        matmul(array(24, 64), array(64, 32))


SQUARE = np.ones((4, 4), np.float32)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"b": SQUARE[:3]}, ValueError, r"A's columns \(4\) must equal B's rows \(3\)"),
        ({"a": [[1.0]]}, TypeError, "a is a list"),
        ({"a": SQUARE.astype(np.int16)}, TypeError, "a is int16"),
        ({"a": SQUARE.astype(np.float16)}, TypeError, "A is f16 and B is f32"),
        ({"beta": 1}, ValueError, "without C"),
        ({"beta": jnp.float32}, TypeError, "beta is"),
        ({"alpha": SQUARE}, ValueError, "alpha is 4x4"),
        ({"activation": "tanh"}, ValueError, "activation is 'tanh'"),
        ({"out_dtype": jnp.int32}, TypeError, "D is i32"),
    ],
)
def test_refusals_come_while_tracing(changes, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(lambda: matmul(**{"a": SQUARE, "b": SQUARE} | changes))
