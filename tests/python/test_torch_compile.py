"""raddle.torch under fake tensors, torch.compile and torch.export."""

import pytest
import torch
from cases import exact, values
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode

from raddle.torch import Linear, matmul, options

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def compiled(function, backend="aot_eager"):
    return torch.compile(function, fullgraph=True, dynamic=True, backend=backend)


def leaf(*shape, device="cpu", dtype=torch.float32):
    return values(*shape, device=device, dtype=dtype).requires_grad_()


def settings(activation=None, dtype=torch.float32):
    return 1.0, 0.5, activation, dtype, False, 0, "", False


def test_opcheck(device):
    a, b, c = (leaf(*shape, device=device) for shape in [(24, 64), (64, 32), (24, 32)])
    torch.library.opcheck(torch.ops.raddle._matmul.default, (a, b, c, None, None, None, *settings()))


def test_opcheck_with_out(device):
    a, b, c, out = (values(*shape, device=device) for shape in [(24, 64), (64, 32), (24, 32), (24, 32)])
    torch.library.opcheck(torch.ops.raddle._matmul_into.default, (out, a, b, c, None, None, None, *settings()))


@pytest.mark.parametrize("activation", ["relu", "gelu", "silu"])
def test_opcheck_with_every_argument(activation):
    tensors = leaf(2, 4, 5), values(3, 5).T.requires_grad_(), leaf(4, 3), leaf(1, 3), leaf(), leaf()
    torch.library.opcheck(torch.ops.raddle._matmul.default, (*tensors, *settings(activation, torch.bfloat16)))


def test_fake_and_meta_tensors():
    with FakeTensorMode():
        result = matmul(torch.empty(5, 2, 3, 4, dtype=torch.int8), torch.empty(4, 6, dtype=torch.int8))
    assert (result.shape, result.dtype) == ((5, 2, 3, 6), torch.int32)
    assert Linear(4, 6, device="meta")(torch.empty(3, 4, device="meta")).shape == (3, 6)
    with pytest.raises(ValueError, match="a's columns"):
        matmul(torch.empty(3, 4, device="meta"), torch.empty(5, 6, device="meta"))


F32, F16, I8, I32 = (torch.ones(4, 4, dtype=t) for t in (torch.float32, torch.float16, torch.int8, torch.int32))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"a": F32, "b": F16}, TypeError, "a is f32 and b is f16"),
        ({"a": I32, "b": I32}, TypeError, "a and b are i32"),
        ({"a": F32, "b": F32, "out_dtype": torch.int32}, TypeError, "the result is i32"),
        ({"a": F32, "b": F32, "out": I8}, TypeError, "out is i8"),
        ({"a": F32, "b": F32, "bias": I32[0]}, TypeError, "bias is i32"),
        ({"a": I8, "b": I8, "c": F32, "beta": 1}, TypeError, "c is f32"),
        ({"a": I8, "b": I8, "activation": "gelu"}, TypeError, "takes only relu"),
        ({"a": F32, "b": F32, "beta": F32[0, 0]}, ValueError, "without c"),
        ({"a": F32, "b": F16, "expression": "acc"}, TypeError, "a is f32 and b is f16"),
        ({"a": I8, "b": I8, "expression": "acc"}, TypeError, "expression"),
        ({"a": I8, "b": I8, "expression": "acc", "out": I32}, TypeError, "expression"),
    ],
)
@pytest.mark.parametrize("place", ["cpu", "meta"])
def test_meta_tensors_are_refused_as_real_ones_are(place, arguments, error, message):
    with torch.device(place), pytest.raises(error, match=message):
        matmul(**{name: x.to(place) if isinstance(x, torch.Tensor) else x for name, x in arguments.items()})


def test_meta_tensors_train_and_compile():
    x, layer = torch.empty(2, 3, 4, device="meta"), Linear(4, 6, device="meta")
    compiled(layer)(x).sum().backward()
    layer(x).sum().backward()
    assert layer.weight.grad.shape == (6, 4)
    assert matmul(x, x.mT, expression="acc * x", extras={"x": 2}).shape == (2, 3, 3)


def test_a_compiled_call_raises_the_librarys_own_error():
    with pytest.raises(TypeError, match="a is f32 and b is f16"):
        compiled(matmul)(F32, F16)


@pytest.mark.parametrize("batch", [(), (3,), (2, 3)])
def test_one_graph_serves_every_size(batch):
    def function(x, weight, bias, c, alpha):
        return matmul(x, weight.T, bias=bias, c=c, alpha=alpha, beta=0.5, activation="gelu")

    counter = CompileCounterWithBackend("aot_eager")
    fast = compiled(function, counter)
    for rows in (7, 12, 40):
        inputs = leaf(*batch, rows, 16), leaf(8, 16), leaf(8), leaf(rows, 1), leaf(1)
        got, want = fast(*inputs), function(*inputs)
        assert torch.equal(got, want)
        torch.testing.assert_close(torch.autograd.grad(got.sum(), inputs), torch.autograd.grad(want.sum(), inputs))
    assert counter.frame_count == 1
    for rows in (1, 0):
        inputs = leaf(*batch, rows, 16), *inputs[1:3], leaf(rows, 1), leaf(1)
        assert torch.equal(fast(*inputs), function(*inputs))


def test_the_token_count_may_depend_on_data():
    x, w = leaf(6, 8), leaf(8, 4)
    keep = torch.tensor([True, False, True, True, False, False])
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        y = compiled(lambda x, w: matmul(x[keep], w))(x, w)
    torch.testing.assert_close(y, x[keep] @ w)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), (x, w)), torch.autograd.grad((x[keep] @ w).sum(), (x, w)))


def test_inductor(device):
    """The graph holds nothing but views and products, so Inductor has no kernel to compile."""
    layer = Linear(64, 32, bias=False, device=device)
    layer.load_state_dict({"weight": values(32, 64)})
    x, cotangent = leaf(24, 64, device=device), values(24, 32, device=device)
    result = compiled(layer, "inductor")(x)
    result.backward(cotangent)
    assert torch.equal(result, exact(x, layer.weight.T))
    assert torch.equal(x.grad, exact(cotangent, layer.weight))
    assert torch.equal(layer.weight.grad, exact(cotangent.T, x))


def test_numbers_may_change_between_calls():
    a, b = values(4, 5), values(5, 3)
    fast = compiled(lambda a, b, alpha: matmul(a, b, alpha=alpha))
    for alpha in (2.0, 0.5, 3):
        assert torch.equal(fast(a, b, alpha), alpha * exact(a, b))


def test_out_may_be_c():
    a, b, out = values(4, 5), values(5, 3), values(4, 3)
    want = exact(a, b) + out
    compiled(lambda a, b, out: matmul(a, b, c=out, beta=1.0, out=out))(a, b, out)
    assert torch.equal(out, want)


def test_vmap():
    a, b = leaf(4, 5), leaf(5, 3)
    result = compiled(torch.vmap(matmul, (0, None)))(a, b)
    assert torch.equal(result, exact(a, b))
    assert torch.equal(torch.autograd.grad(result.sum(), b)[0], exact(a.T, torch.ones(4, 3)))


def test_autocast():
    a, b = leaf(4, 5), leaf(5, 3)
    with torch.autocast("cpu", torch.float16):
        result = compiled(matmul)(a, b)
    assert result.dtype == torch.float16
    assert torch.equal(result, exact(a.half(), b))


def test_options_hold_in_compiled_graphs():
    def inside(a, b):
        with options(allow_tf32=True):
            return matmul(a, b)

    def value_and_gradient(function):
        a = torch.ones(32, 32, requires_grad=True)
        result = function(a, torch.full((32, 32), 1 + 2.0**-12))  # 1 in tf32
        result.sum().backward()
        return {*result.flatten().tolist(), *a.grad.flatten().tolist()}

    fast = compiled(matmul)
    assert value_and_gradient(fast) == {32 + 2.0**-7}
    assert value_and_gradient(options(allow_tf32=True, sm_limit=2)(fast)) == {32}
    assert value_and_gradient(compiled(inside)) == {32}
    assert value_and_gradient(fast) == {32 + 2.0**-7}
    with options(kernel="none has this name"), pytest.raises(ValueError, match="none has this name"):
        value_and_gradient(fast)


def test_export():
    layer = Linear(16, 8)
    program = torch.export.export(layer, (values(3, 16),), dynamic_shapes=[{0: torch.export.Dim("rows", min=2)}])
    x = values(11, 16)
    assert torch.equal(program.module()(x), layer(x))


def test_c_may_have_a_row_count_that_depends_on_data():
    def residual(x, w):
        rows = x[x[:, 0] > 0]
        return matmul(rows, w, c=rows)

    x, w = leaf(9, 8), leaf(8, 8)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        got, want = compiled(residual)(x, w), residual(x, w)
    assert torch.equal(got, want)
    assert all(map(torch.equal, *[torch.autograd.grad(y.sum(), (x, w)) for y in (got, want)]))
