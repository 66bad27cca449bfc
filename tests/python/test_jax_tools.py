"""raddle.jax under JAX's tools: checkpoint policies, export, and XLA's buffers and CUDA graphs."""

import functools
import re

import jax
import jax.numpy as jnp
import jax_arrays
import numpy as np
import pytest
from jax import checkpoint_policies as policies
from jax_arrays import array, assert_equal

from raddle import _native
from raddle.jax import (
    grouped_matmul,
    grouped_wgrad,
    matmul,
    quantize,
    ragged_dot,
    scaled_grouped_matmul,
    scaled_matmul,
    transpose,
)

device, on_the_cpu = jax_arrays.device, jax_arrays.on_the_cpu  # fixtures

SIZES = np.array([1, 3], np.int32)


def gemms_in_the_gradient(multiply, policy, shape):
    layer = jax.checkpoint(lambda x, w: jnp.sin(multiply(x, w)).sum(), policy=policy)
    function, arguments = jax.jit(jax.value_and_grad(layer, (0, 1))), (array(4, 4), array(*shape))
    return len(re.findall(r"= (?:dot_general|raddle_\w+)\[", str(function.trace(*arguments).jaxpr)))


@pytest.mark.parametrize(
    "name", ["dots_saveable", "dots_with_no_batch_dims_saveable", "nothing_saveable", "everything_saveable"]
)
def test_checkpoint_policies_treat_a_gemm_as_a_dot(name):
    count = functools.partial(gemms_in_the_gradient, policy=getattr(policies, name))
    want = count(jnp.matmul, shape=(4, 4))
    assert want == (4 if name == "nothing_saveable" else 3)
    assert count(matmul, shape=(4, 4)) == want
    assert count(lambda x, w: ragged_dot(x, w, SIZES), shape=(2, 4, 4)) == want
    ours, theirs = (lambda x, w, f=f: f(x.reshape(2, 2, 4), w) for f in (matmul, jnp.matmul))
    assert count(ours, shape=(2, 4, 4)) == count(theirs, shape=(2, 4, 4))


def test_a_saved_result_gives_the_same_gradient():
    def loss(multiply, x, w):
        return jax.lax.scan(lambda x, w: (jnp.abs(multiply(x, w)), None), x, w)[0].sum()

    x, w = array(4, 4), array(2, 4, 4)
    saving = jax.checkpoint(functools.partial(loss, matmul), policy=policies.dots_saveable)
    assert_equal(jax.grad(saving, (0, 1))(x, w), jax.grad(loss, (1, 2))(jnp.matmul, x, w))


def test_jax_names_the_users_lines_and_not_raddles(capsys):
    """Even for a custom_jvp function of JAX's own, such as relu, whose call passes through raddle."""
    jax.ad_checkpoint.print_saved_residuals(lambda x, w: jax.nn.relu(matmul(x, w)) ** 2, array(4, 4), array(4, 4))
    assert set(re.findall(r"from \S*?(\w+\.py):", capsys.readouterr().out)) == {"test_jax_tools.py"}


def in_fp8(x, w):
    (xq, scale_x), (wq, scale_w) = quantize(x, (1, 128)), quantize(w, (128, 128))
    dense = scaled_matmul(xq, wq[0], scale_x, scale_w[0], recipe="block")
    return dense + scaled_grouped_matmul(xq, wq, scale_x, scale_w, SIZES, recipe="block")


EXPORTED = {
    "matmul": lambda x, w: matmul(x, w, bias=w[0, 0], activation="relu"),
    "gradient": lambda x, w: jax.grad(lambda w: jnp.square(matmul(jnp.stack([x, x]), w)).sum())(w[0]),
    "grouped": lambda x, w: grouped_wgrad(x, grouped_matmul(x, w, SIZES), SIZES),
    "ragged_dot": lambda x, w: ragged_dot(x, w, SIZES) + ragged_dot(x, w[1:], SIZES, group_offset=1),
    "fp8": in_fp8,
    "transpose": lambda x, w: transpose(x),
}


@pytest.mark.parametrize("name", EXPORTED)
@pytest.mark.parametrize("rows", ["6", "t"])
def test_export(device, name, rows):
    function, w = jax.jit(EXPORTED[name]), array(2, 16, 8)
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"{rows}, 16"), jnp.float32)
    exported = jax.export.export(function, platforms=["cpu", "cuda"])(shape, w)
    assert "raddle_" in exported.mlir_module()
    loaded = jax.export.deserialize(exported.serialize())
    for x in [array(6, 16), array(9, 16)][: 2 if rows == "t" else 1]:
        assert_equal(loaded.call(x, w), function(x, w))


def test_an_exported_gradient_with_every_extent_symbolic():
    def loss(x, w):
        return jnp.square(matmul(x, w)).sum()

    x, w = array(2, 3, 4), array(4, 5)
    shapes = jax.export.symbolic_args_specs((x, w), ("b, m, k", "k, n"))
    loaded = jax.export.deserialize(jax.export.export(jax.jit(loss))(*shapes).serialize(vjp_order=1))
    assert_equal(jax.grad(loaded.call, (0, 1))(x, w), jax.grad(loss, (0, 1))(x, w))


def test_types_are_checked_beside_symbolic_extents():
    a = jax.ShapeDtypeStruct(jax.export.symbolic_shape("m, 4"), jnp.float16)
    with pytest.raises(TypeError, match="a is f16 and b is f32"):
        jax.eval_shape(matmul, a, array(4, 4))


def odd_factors():
    """A GPU repacks rows of 66 bytes in its workspace."""
    return array(24, 33).astype(jnp.bfloat16), array(33, 32).astype(jnp.bfloat16)


def test_the_workspace_is_a_buffer_of_the_program(device, simulator):
    a, b = odd_factors()
    compiled = jax.jit(lambda a, b: matmul(a, b, out_dtype=jnp.float32)).lower(a, b).compile()
    assert re.search(r'u8\[\d+\].* custom-call\(.*"raddle_matmul"', compiled.as_text())
    assert_equal(compiled(a, b), jnp.matmul(a, b, preferred_element_type=jnp.float32))


def test_a_plan_may_outgrow_that_buffer(request):
    a, b = odd_factors()
    compiled = jax.jit(lambda a, b: matmul(a, b, out_dtype=jnp.float32)).lower(a, b).compile()
    assert "u8[" not in compiled.as_text()
    request.getfixturevalue("simulator")
    assert_equal(compiled(a, b), jnp.matmul(a, b, preferred_element_type=jnp.float32))


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_xla_replays_calls_from_a_cuda_graph(device):
    """Each step moves the columns along by 8, through calls that all need a workspace."""

    def step(_, x):
        for _ in range(4):
            x = grouped_matmul(matmul(x, shift), shift[None], np.array([24]))
        return x + 1

    start, shift = jnp.round(odd_factors()[0]), jnp.roll(jnp.eye(33, dtype=jnp.bfloat16), 1, axis=1)
    steps = 100
    loop = jax.jit(lambda x: jax.lax.fori_loop(0, steps, step, x))
    for x in (start, -start):
        before = _native.xla_calls_handled()
        got = loop(x).block_until_ready()
        assert _native.xla_calls_handled() - before < 8 * steps / 4
        assert_equal(got, jnp.roll(x, 8 * steps, axis=1) + steps)
