"""raddle.torch in eager mode."""

import gc
import inspect
import itertools
import subprocess
import sys
import weakref

import pytest
import torch
from cases import FLOATS, cases, check_examples, exact, values
from hypothesis import strategies as st
from torch_calls import Calls, pair

import raddle.torch
from raddle.torch import matmul

LAYOUTS = ["packed", "transposed", "padded", "offset", "stepped", "reversed axes"]


def laid_out(x, layout, device):
    """The same values at other strides, amid poison."""
    if x.dim() == 0 or layout == "packed":
        return x.to(device)
    if layout == "transposed":
        return x.mT.contiguous().to(device).mT if x.dim() > 1 else x.to(device)
    if layout == "reversed axes":
        axes = list(reversed(range(x.dim())))
        return x.permute(axes).contiguous().to(device).permute(axes)
    n = x.shape[-1]
    width, part = {
        "padded": (n + 8, slice(n)),
        "offset": (n + 1, slice(1, None)),
        "stepped": (2 * n, slice(0, None, 2)),
    }[layout]
    poison = torch.nan if x.is_floating_point() else 99
    return torch.full((*x.shape[:-1], width), poison, dtype=x.dtype, device=device)[..., part].copy_(x)


@pytest.mark.parametrize(("seed", "dtype"), list(enumerate([*FLOATS, torch.int8] * 2)), ids=str)
def test_values_and_gradients_match_float64(device, dtype, seed):
    def check(example):
        case, layouts, summed = example
        layouts = itertools.cycle(layouts)
        tensors = {name: laid_out(x, next(layouts), device) for name, x in case.tensors().items()}

        def call(**more):
            return matmul(**case.numbers | tensors, activation=case.activation, out_dtype=case.out_dtype, **more)

        plain = call()
        case.check_value(plain)
        if device == "cpu":
            out = laid_out(torch.full_like(plain, 77), next(layouts), device)
            assert call(out=out) is out
            assert torch.equal(out, plain)
        if case.wanted:
            leaves = [tensors[name].requires_grad_() for name in case.wanted]
            result = call()
            assert torch.equal(result, plain)
            cotangent = laid_out(case.cotangent(result.shape), next(layouts), device)
            if summed:  # what sum() sends back
                cotangent = result.new_ones(()).expand(result.shape)
            case.check_gradients(torch.autograd.grad(result, leaves, cotangent), cotangent)

    strategy = st.tuples(cases(dtype), st.tuples(*[st.sampled_from(LAYOUTS)] * 5), st.booleans())
    check_examples(strategy, check, seed=seed, examples=150 if device == "cpu" else 4, device=device)


def test_public_names():
    assert [name for name in dir(raddle.torch) if not name.startswith("_")] == raddle.torch.__all__
    parameters = inspect.signature(matmul).parameters
    assert list(parameters) == [
        "a",
        "b",
        "c",
        "alpha",
        "beta",
        "bias",
        "activation",
        "out",
        "out_dtype",
        "expression",
        "extras",
    ]


def test_int8_sums_never_wrap(device):
    a = torch.full((1, 140_000), 127, dtype=torch.int8, device=device)
    assert matmul(a, a.T, out_dtype=torch.float32).item() == torch.tensor(2_258_060_000.0).item()
    assert [matmul(a, x.T).item() for x in (a, -a)] == [2**31 - 1, -(2**31)]


def test_int8_sums_stay_integers():
    result = matmul(torch.full((1, 1041), 127, dtype=torch.int8), torch.full((1041, 64), 127, dtype=torch.int8))
    assert result.dtype == torch.int32
    assert (result == 16790289).all()


def test_a_plain_call_bypasses_the_dispatcher():
    a, b = pair()
    weight, bias = torch.nn.Parameter(b), b[0]

    def operators(call):
        with torch.autograd.profiler.profile() as profile:
            call()
        return [event.name for event in profile.function_events if "raddle" in event.name]

    assert operators(lambda: matmul(a, b, bias=bias, activation="relu")) == []
    assert operators(lambda: matmul(a.view(2, 3, 4, 64), b)) == []
    assert operators(torch.no_grad()(lambda: matmul(a, weight))) == []
    assert operators(lambda: matmul(a, weight)) == []
    assert matmul(a, weight).requires_grad
    with Calls():
        assert "raddle::_matmul" in operators(lambda: matmul(a, weight))


@pytest.mark.parametrize("mode", [torch.no_grad, Calls], ids=["direct", "operator"])
def test_out_may_be_c_and_its_version_rises(device, mode):
    a, b = pair(device)
    out = values(24, 32, device=device)
    want, version = exact(a.float(), b) + 2 * out, out._version
    with mode():
        assert matmul(a, b, c=out, beta=2, out=out) is out
    assert torch.equal(out, want)
    assert out._version > version


def test_autograd_notices_an_overwritten_tensor():
    a, b = pair(dtype=torch.float32)
    saved = torch.ones(24, 32, requires_grad=True).exp()
    with torch.no_grad():
        matmul(a, b, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.sum().backward()


@pytest.mark.parametrize("mode", [torch.enable_grad, Calls], ids=["direct", "operator"])
@pytest.mark.parametrize("batch", [(), (2, 3)])
def test_c_is_added_by_default(device, mode, batch):
    a, c = ones(*batch, 2, 2, device=device), torch.full((*batch, 2, 2), 100.0, device=device, requires_grad=True)
    with mode():
        result = matmul(a, a, c=c)
        result.sum().backward()
        assert (result == 102).all()
        assert (c.grad == 1).all()
        total = c.detach()
        assert (matmul(a, a, c=total, out=total) == 102).all()


def test_an_unread_c_may_hold_nan():
    a, b = pair()
    c = torch.full((24, 32), torch.nan, requires_grad=True)
    result = matmul(a, b, c=c, beta=0)
    assert torch.equal(result, exact(a, b))
    result.backward(c.detach().bfloat16())
    assert not c.grad.any()


def test_lazy_tensors_count_with_their_values():
    a, b = pair(dtype=torch.float32)
    negated = torch.complex(a, a).conj().imag
    assert negated.is_neg()
    assert torch.equal(matmul(negated, b), exact(-a, b))
    assert torch.equal(matmul(negated, b, out=torch.empty(24, 32)), exact(-a, b))
    assert torch.equal(matmul(a, b, alpha=torch._neg_view(torch.tensor(2.0))), exact(-2 * a, b))
    assert not matmul(torch._efficientzerotensor(24, 64), b).any()


def test_subclasses_and_function_modes_see_the_call():
    class Marked(torch.Tensor):
        pass

    class Seen(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

    a, b = pair()
    result = matmul(a, b.as_subclass(Marked))
    assert type(result) is Marked
    assert torch.equal(result, exact(a, b))
    seen = []
    with Seen():
        matmul(a, b)
    assert torch.ops.raddle._matmul.default in seen


def test_inference_mode():
    a, b = pair()
    with torch.inference_mode():
        result = matmul(a, b)
        assert result.is_inference()
        assert torch.equal(matmul(a, b, alpha=2, out=result), exact(2 * a, b))


@pytest.mark.parametrize(
    "write",
    [
        lambda x, sizes, out: matmul(x, x, out=out),
        lambda x, sizes, out: matmul(x[None, None], x, out=out[None, None]),
        lambda x, sizes, out: raddle.torch.grouped_matmul(x, x[None], sizes, out=out),
        lambda x, sizes, out: raddle.torch.grouped_matmul(x, x[None], sizes, out=out, recipe="row"),
        lambda x, sizes, out: raddle.torch.grouped_wgrad(x, x, sizes, out=out[None], accumulate=True),
        lambda x, sizes, out: raddle.torch.copy(x, out),
        lambda x, sizes, out: raddle.torch.scaled_matmul(
            *[x.to(torch.float8_e5m2)] * 2, x[0, 0], x[0, 0], recipe="tensor", out=out
        ),
    ],
)
def test_an_inference_tensor_is_written_only_in_inference_mode(write):
    x, sizes = ones(4, 4), torch.tensor([4])
    with torch.inference_mode():
        out = torch.zeros(4, 4)
    with pytest.raises(RuntimeError, match="is an inference tensor"):
        write(x, sizes, out)
    assert not out.any()
    with torch.inference_mode():
        write(x, sizes, out)
    assert out.all()


@pytest.mark.parametrize("out_dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("dy", "size"), [(1e5, 1e-3), (1e-8, 1e3)])
@pytest.mark.parametrize(
    "multiply",
    [
        matmul,
        lambda a, b, **more: raddle.torch.grouped_matmul(a, b[None], ones(1, device=a.device).int(), **more),
        lambda a, b, **more: raddle.torch.masked_grouped_matmul(
            a[None], b[None], ones(1, device=a.device).int(), **more
        ),
    ],
    ids=["dense", "grouped", "masked"],
)
def test_a_gradient_outside_float16s_range_reaches_float16_factors(device, multiply, dy, size, out_dtype):
    a, b = (torch.full((1, 1), size, dtype=torch.float16, device=device, requires_grad=True) for _ in range(2))
    result = multiply(a, b, out_dtype=out_dtype)
    grad = torch.full_like(result, dy)
    result.backward(grad)
    want = grad.item() * a.item()
    assert [a.grad.item(), b.grad.item()] == pytest.approx([want, want], rel=2**-10, abs=2**-25)


@pytest.mark.parametrize("activation", ["gelu", "silu"])
def test_an_argument_outside_float16s_range_has_a_gradient(activation):
    a = torch.full((1, 1), -300.0, dtype=torch.float16, requires_grad=True)
    result = matmul(a, -a.detach(), activation=activation)
    result.backward()
    assert (result.item(), a.grad.item()) == (0, 0)


def test_a_frozen_factor_costs_no_product_and_keeps_no_memory():
    a, weight = pair()
    x = a.requires_grad_() * 2
    result, reference = matmul(x, weight), weakref.ref(x)
    del x
    assert reference() is None
    with Calls() as calls:
        result.sum().backward()
    assert len(calls.arguments) == 1


def test_gradients_copy_no_factor_and_keep_its_order():
    x, weight = values(3, 8, 16).requires_grad_(), values(32, 16).requires_grad_()
    result, cotangent = matmul(x, weight.T), values(3, 8, 32)
    with Calls() as calls:
        gradients = torch.autograd.grad(result, (x, weight), cotangent)
    assert all(gradient.is_contiguous() for gradient in gradients)
    read = {factor.data_ptr() for arguments in calls.arguments for factor in arguments[:2]}
    assert read == {x.data_ptr(), weight.data_ptr(), cotangent.data_ptr()}


@pytest.mark.parametrize("activation", ["gelu", "silu"])
def test_second_derivatives(activation):
    def second(function, a, b):
        (first,) = torch.autograd.grad(function(a, b).sum(), a, create_graph=True)
        return torch.autograd.grad(first.square().sum(), (a, b))

    a, b = values(4, 5).requires_grad_(), values(5, 3).requires_grad_()
    got = second(lambda a, b: matmul(a, b, activation=activation), a, b)
    want = second(lambda a, b: getattr(torch.nn.functional, activation)(a.double() @ b.double()), a, b)
    torch.testing.assert_close(got, want)


@pytest.mark.parametrize("mapped", ["a", "b", "c", "bias", "alpha", "a b", "b bias", "a beta"])
@pytest.mark.parametrize("batch", [(), (1,), (2,)])
def test_vmap_of_grad(mapped, batch):
    shapes = {"a": (*batch, 4, 5), "b": (5, 3), "c": (4, 3), "bias": (3,), "alpha": (), "beta": ()}
    axes = tuple(-1 if name in mapped.split() else None for name in shapes)
    inputs = [values(*shape, *[3][: axis is not None]) for shape, axis in zip(shapes.values(), axes, strict=True)]

    def run(function):
        loss = torch.func.grad_and_value(lambda *x: function(*x).square().sum(), argnums=tuple(range(6)))
        return torch.vmap(function, axes)(*inputs), torch.vmap(loss, axes)(*inputs)

    got = run(lambda a, b, c, bias, alpha, beta: matmul(a, b, c=c, bias=bias, alpha=alpha, beta=beta))
    torch.testing.assert_close(got, run(lambda a, b, c, bias, alpha, beta: alpha * (a @ b) + beta * c + bias))


def test_vmap_over_no_scalars():
    a, b = torch.ones(4, 5), torch.ones(5, 3)
    assert torch.vmap(lambda alpha: matmul(a, b, alpha=alpha))(torch.ones(0)).shape == (0, 4, 3)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forward_mode_is_refused_not_skipped():
    a, b = pair()
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        matmul(torch.autograd.forward_ad.make_dual(a, a), b)


def ones(*shape, **keywords):
    return torch.ones(shape, **keywords)


SQUARE, STACK = ones(4, 4), ones(2, 2, 4, 4)
REFUSALS = [
    ({"b": ones(5, 4)}, ValueError, r"a is 4x4 and b is 5x4, but a's columns \(4\) must equal b's rows \(5\)"),
    ({"b": ones(5)}, ValueError, r"a's columns \(4\) must equal b's rows \(5\)"),
    ({"a": ones()}, ValueError, "a is a scalar"),
    ({"a": ones(2, 4, 4), "b": ones(3, 4, 4)}, ValueError, "batch"),
    ({"a": ones(2, 1, 4, 4), "b": ones(3, 1, 4, 4)}, ValueError, "batch"),
    ({"a": [[1.0]]}, TypeError, "a is a list"),
    ({"b": None}, TypeError, "b is a NoneType"),
    ({"a": SQUARE.double()}, TypeError, "a is f64 and b is f32"),
    ({"a": SQUARE.cfloat()}, TypeError, "a is torch.complex64"),
    ({"a": SQUARE.half()}, TypeError, "a is f16 and b is f32"),
    ({"b": SQUARE.to_sparse()}, TypeError, "b is sparse"),
    ({"b": SQUARE.to("meta")}, ValueError, "b is on meta and a is on cpu"),
    ({"c": ones(2, 4, 4), "beta": 1}, ValueError, "c is 2x4x4, but it must broadcast to 4x4"),
    ({"beta": 1}, ValueError, "without c"),
    ({"bias": ones(5)}, ValueError, "bias is 5"),
    ({"bias": SQUARE}, ValueError, "one value a column or one a row"),
    ({"bias": ones(4, dtype=torch.int32)}, TypeError, "bias is i32"),
    ({"alpha": ones(2)}, ValueError, "alpha is 2, but it must have one element"),
    ({"alpha": 1j}, TypeError, "alpha is 1j"),
    ({"activation": "tanh"}, ValueError, "activation is 'tanh'"),
    ({"out_dtype": torch.float64}, TypeError, "the result is f64 and a and b are f32"),
    ({"out_dtype": torch.int16}, TypeError, "out_dtype is torch.int16"),
    ({"out_dtype": "float16"}, TypeError, "out_dtype is 'float16', but it must be a torch.dtype"),
    ({"out_dtype": torch.int32}, TypeError, "the result is i32"),
    ({"out": ones(4, 5)}, ValueError, "out is 4x5"),
    ({"out": ones(1, 4, 4)}, ValueError, "out is 1x4x4"),
    ({"out": SQUARE}, ValueError, "overlaps a"),
    ({"out": ones(4).expand(4, 4)}, ValueError, "overlaps itself"),
    ({"a": ones(2, 2, 4, 4), "out": ones(4, 4).expand(2, 2, 4, 4)}, ValueError, "overlaps itself"),
    ({"a": ones(2, 2, 4, 4), "out": ones(48).as_strided((2, 2, 4, 4), (16, 16, 4, 1))}, ValueError, "overlaps itself"),
    ({"a": ones(2, 2, 4, 4), "out": ones(64).as_strided((2, 2, 4, 4), (32, 8, 4, 1))}, ValueError, "overlaps itself"),
    ({"a": STACK, "out": STACK.transpose(0, 1)}, ValueError, "out overlaps a"),
    ({"a": STACK.transpose(0, 1), "out": STACK}, ValueError, "out overlaps a"),
    ({"a": ones(2, 2, 4, 4), "c": STACK, "out": STACK.transpose(0, 1)}, ValueError, "out overlaps c"),
    ({"out": torch._neg_view(ones(4, 4))}, ValueError, "negated"),
    ({"out": ones(4, 4), "out_dtype": torch.float16}, TypeError, "must agree"),
    ({"out": ones(4, 4), "a": ones(4, 4, requires_grad=True)}, ValueError, "none flows through out"),
]


@pytest.mark.parametrize(("changes", "error", "message"), REFUSALS)
@pytest.mark.parametrize("mode", [torch.enable_grad, Calls], ids=["direct", "operator"])
def test_refusals(changes, error, message, mode):
    with mode(), pytest.raises(error, match=message):
        matmul(**{"a": SQUARE, "b": SQUARE} | changes)
    assert (changes.get("out", SQUARE).abs() == 1).all()


@pytest.mark.parametrize("name", ["a", "b", "c", "bias", "out"])
@pytest.mark.parametrize("offset", [0, 1])
def test_a_tensor_whose_storage_was_freed_is_refused(device, name, offset):
    square = ones(4, 4, device=device)
    freed = ones(2, 1 if name == "bias" else 4, 4, device=device)[offset]
    freed.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match=f"{name}'s storage has been freed"):
        matmul(**{"a": square, "b": square, "c": square, "beta": 1, name: freed})


@pytest.mark.gpu
def test_mixed_devices_are_refused():
    a, b = pair("cuda")
    with pytest.raises(ValueError, match="b is on cpu"):
        matmul(a, b.cpu())
    with pytest.raises(ValueError, match="alpha is on cpu"):
        matmul(a, b, alpha=torch.tensor(2.0))


@pytest.mark.gpu
def test_runs_on_the_current_stream():
    a, b = pair("cuda")
    want, late = matmul(a, b), torch.zeros_like(a)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        result = matmul(late.copy_(a), b)
    torch.cuda.synchronize()
    assert torch.equal(result, want)


@pytest.mark.gpu
def test_runs_in_the_current_context():
    """In a process of its own, since PyTorch stays on a green context's stream."""
    program = """if True:
        import torch, raddle.torch
        from torch.cuda.green_contexts import GreenContext
        a = torch.zeros(256, 256, dtype=torch.bfloat16, device="cuda")
        deep = torch.ones(256, 32768, dtype=torch.bfloat16, device="cuda")
        raddle.torch.matmul(a, a)
        torch.cuda.synchronize()
        context = GreenContext.create(num_sms=32, device_id=0)
        context.set_context()
        for value in (1, 2):  # the first call may wait while it loads its kernel
            torch.cuda._sleep(10**9)
            a.fill_(value)
            assert (raddle.torch.matmul(a, a) == 256 * value**2).all()
        assert (raddle.torch.matmul(deep, deep.T) == 32768).all()
        context.pop_context()
        assert (raddle.torch.matmul(a, a) == 1024).all()
    """
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


@pytest.mark.gpu
def test_scratch_comes_from_pytorch_and_only_when_needed():
    a, b = pair("cuda")
    stepped, out = laid_out(a.cpu(), "stepped", "cuda"), matmul(a, b)  # this one must be repacked

    def allocations(factor):
        gc.collect()
        before = torch.cuda.memory_stats()
        matmul(factor, b, out=out)
        after = torch.cuda.memory_stats()
        return [after[name] - before[name] for name in ("allocation.all.allocated", "allocation.all.freed")]

    assert allocations(a) == [0, 0]
    assert allocations(stepped) == [1, 1]
    assert torch.equal(out, exact(a, b))


@pytest.mark.gpu
def test_scratch_that_does_not_fit_raises_pytorchs_error():
    a = torch.ones(1, 1, dtype=torch.bfloat16, device="cuda").expand(2**14, 2**15)  # its packed copy takes 1 GiB
    torch.cuda.set_per_process_memory_fraction(2**29 / torch.cuda.get_device_properties().total_memory)
    try:
        with pytest.raises(torch.OutOfMemoryError):
            matmul(a, a[:8].T)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.gpu
@pytest.mark.parametrize("layout", ["packed", "stepped"])
def test_a_cuda_graph_follows_its_inputs(layout):
    a, b = pair("cuda")
    a, alpha = laid_out(a.cpu(), layout, "cuda"), torch.ones((), device="cuda")
    matmul(a, b, alpha=alpha)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = matmul(a, b, alpha=alpha)
    a.copy_(values(24, 64))
    alpha.fill_(2)
    graph.replay()
    assert torch.equal(result, exact(2 * a, b))
