"""raddle.torch in eager mode."""

import gc
import inspect
import itertools
import threading
import weakref

import pytest
import torch
from cases import FLOATS, cases, check_examples, exact, values
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

import raddle.torch
from raddle.torch import Linear, matmul, options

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


def pair(device="cpu", dtype=torch.bfloat16, requires_grad=False):
    """Most tests use these shapes, so that a GPU compiles few kernels."""
    return [values(*shape, dtype=dtype, device=device).requires_grad_(requires_grad) for shape in [(24, 64), (64, 32)]]


class Calls(TorchDispatchMode):
    """Records the arguments of raddle's operators."""

    def __init__(self):
        super().__init__()
        self.arguments = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "raddle":
            self.arguments.append(args)
        return operator(*args, **kwargs or {})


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


def test_an_unread_c_may_hold_nan():
    a, b = pair()
    c = torch.full((24, 32), torch.nan, requires_grad=True)
    result = matmul(a, b, c=c)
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


def test_autocast(device):
    a, b = pair(device, torch.float32, requires_grad=True)
    with torch.autocast(device, torch.bfloat16):
        result = matmul(a, b)
        assert matmul(a.detach(), b.detach()).dtype == torch.bfloat16
        assert matmul(a.detach(), b.detach(), out=torch.empty(24, 32, device=device)).dtype == torch.float32
    assert torch.equal(result, exact(a.bfloat16(), b))
    result.sum().backward()
    assert torch.equal(a.grad, exact(torch.ones_like(result), b.T).float())


def test_options_nest_and_belong_to_their_thread():
    a, b = pair()
    with Calls() as calls:
        with options(sm_limit=3, batch_invariant=True):
            with options(sm_limit=0, allow_tf32=True):
                matmul(a, b)
            matmul(a, b)
        matmul(a, b)
    assert [call[-4:] for call in calls.arguments] == [(True, 0, "", True), (True, 3, "", False), (False, 0, "", False)]
    results = []
    with options(kernel="none has this name"):
        thread = threading.Thread(target=lambda: results.append(matmul(a, b)))
        thread.start()
        thread.join()
        with pytest.raises(ValueError, match="none has this name"):
            matmul(a, b)
    assert torch.equal(results[0], exact(a, b))


def test_tf32_is_opt_in_and_holds_on_autograds_thread(device):
    a = torch.ones(32, 32, device=device, requires_grad=True)
    b = torch.full((32, 32), 1 + 2.0**-12, device=device)  # 1 in tf32
    assert (matmul(a, b) == 32 + 2.0**-7).all()
    with options(allow_tf32=True):
        result = matmul(a, b)
    assert (result == 32).all()
    thread = threading.Thread(target=result.backward, args=[torch.ones_like(result)])
    thread.start()
    thread.join()
    assert (a.grad == 32).all()


def test_linear_is_a_drop_in(device):
    ours, theirs = Linear(64, 32, device=device), torch.nn.Linear(64, 32, dtype=torch.float64)
    for layer in (ours, theirs):
        torch.default_generator.manual_seed(1)
        layer.load_state_dict({"weight": values(32, 64), "bias": values(32)})
    x = values(2, 12, 64)
    got, want = ours(x.to(device)), theirs(x.double())
    got.sum().backward()
    want.sum().backward()
    for x, y in [(got, want), (ours.weight.grad, theirs.weight.grad), (ours.bias.grad, theirs.bias.grad)]:
        assert torch.equal(x.cpu().double(), y)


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


SQUARE = ones(4, 4)
REFUSALS = [
    ({"b": ones(5, 4)}, ValueError, r"A is 4x4 and B is 5x4, but A's columns \(4\) must equal B's rows \(5\)"),
    ({"b": ones(5)}, ValueError, r"A's columns \(4\) must equal B's rows \(5\)"),
    ({"a": ones()}, ValueError, "A is a scalar"),
    ({"a": ones(2, 4, 4), "b": ones(3, 4, 4)}, ValueError, "batch"),
    ({"a": ones(2, 1, 4, 4), "b": ones(3, 1, 4, 4)}, ValueError, "batch"),
    ({"a": [[1.0]]}, TypeError, "a is a list"),
    ({"b": None}, TypeError, "b is a NoneType"),
    ({"a": SQUARE.double()}, TypeError, "a is torch.float64"),
    ({"a": SQUARE.half()}, TypeError, "A is f16 and B is f32"),
    ({"b": SQUARE.to_sparse()}, TypeError, "b is sparse"),
    ({"b": SQUARE.to("meta")}, ValueError, "b is on meta and a is on cpu"),
    ({"c": ones(2, 4, 4), "beta": 1}, ValueError, "c is 2x4x4, but it must broadcast to 4x4"),
    ({"beta": 1}, ValueError, "without C"),
    ({"bias": ones(5)}, ValueError, "bias is 5"),
    ({"bias": SQUARE}, ValueError, "one value a column or one a row"),
    ({"bias": ones(4, dtype=torch.int32)}, TypeError, "bias is i32"),
    ({"alpha": ones(2)}, ValueError, "alpha is 2, but it must have one element"),
    ({"alpha": 1j}, TypeError, "alpha is 1j"),
    ({"activation": "tanh"}, ValueError, "activation is 'tanh'"),
    ({"out_dtype": torch.float64}, TypeError, "out_dtype is torch.float64"),
    ({"out_dtype": "float16"}, TypeError, "out_dtype is 'float16', but it must be a torch.dtype"),
    ({"out_dtype": torch.int32}, TypeError, "D is i32"),
    ({"out": ones(4, 5)}, ValueError, "out is 4x5"),
    ({"out": ones(1, 4, 4)}, ValueError, "out is 1x4x4"),
    ({"out": SQUARE}, ValueError, "overlaps A"),
    ({"out": ones(4).expand(4, 4)}, ValueError, "overlaps itself"),
    ({"a": ones(2, 2, 4, 4), "out": ones(4, 4).expand(2, 2, 4, 4)}, ValueError, "overlaps itself"),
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


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("sm_limit", -1, ValueError),
        ("sm_limit", 2**31, ValueError),
        ("sm_limit", 1.5, TypeError),
        ("kernel", 3, TypeError),
    ],
)
def test_bad_options(name, value, error):
    with pytest.raises(error, match=f"{name} is {value}"), options(**{name: value}):
        pass


@pytest.mark.gpu
def test_mixed_devices_are_refused():
    a, b = pair("cuda")
    with pytest.raises(ValueError, match="B is on cpu"):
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
