"""raddle.torch under autocast."""

import weakref

import pytest
import torch
from cases import exact, values
from grouped_cases import SIZES, TOKENS, K, N, assert_same, in_float64, looped_matmul
from torch.utils.checkpoint import checkpoint
from torch_calls import pair

from raddle.torch import Linear, gmm, grouped_matmul, grouped_mm, grouped_wgrad, masked_grouped_matmul, matmul


def test_matmul(device):
    a, b = pair(device, torch.float32, requires_grad=True)
    with torch.autocast(device, torch.bfloat16):
        result = matmul(a, b)
        assert matmul(a.detach(), b.detach()).dtype == torch.bfloat16
        assert matmul(a.detach(), b.detach(), out=torch.empty(24, 32, device=device)).dtype == torch.float32
    assert torch.equal(result, exact(a.bfloat16(), b))
    result.sum().backward()
    assert torch.equal(a.grad, exact(torch.ones_like(result), b.T).float())


def test_grouped_matmul(device):
    x, w = (values(*shape, device=device).requires_grad_() for shape in [(TOKENS, K), (len(SIZES), K, N)])
    with torch.autocast(device, torch.bfloat16):
        y = grouped_matmul(x, w, torch.tensor(SIZES, device=device))
    y.sum().backward()
    want = in_float64(lambda x, w: looped_matmul(x, w, SIZES), (x.bfloat16(), w.bfloat16()), torch.ones_like(y))
    assert y.dtype == torch.bfloat16
    assert_same([y, x.grad, w.grad], [want[0], want[1].float(), want[2].float()])


X, W, SIZE = torch.ones(8, 8), torch.ones(1, 8, 8), torch.tensor([8], dtype=torch.int32)


@pytest.mark.parametrize("arguments", [(X, W, SIZE), (W, X, SIZE), (X, X, SIZE), (W, W)])
def test_grouped_mm_casts_no_more_than_its_original(arguments):
    with torch.autocast("cpu", torch.bfloat16):
        assert_same(grouped_mm(*arguments), torch._grouped_mm(*arguments))


@pytest.mark.parametrize(
    "call",
    [
        lambda x, w: grouped_matmul(x, w, SIZE),
        lambda x, w: grouped_matmul(x, w, SIZE, recipe="row"),
        lambda x, w: grouped_wgrad(x, x, SIZE),
        lambda x, w: masked_grouped_matmul(w, w, SIZE),
        lambda x, w: gmm(x, w, SIZE),
    ],
)
def test_float64_is_never_narrowed(call):
    with torch.autocast("cpu", torch.bfloat16), pytest.raises(TypeError, match=r"is torch\.float64"):
        call(X.double(), W.double())


def kept_weights(run, device):
    """The results of `run`, and the memory that autograd keeps of tensors of a weight's size."""
    kept = {}

    def pack(x):
        if x.numel() == K * N:
            kept[x.data_ptr()] = weakref.ref(x.untyped_storage())
        return x.detach()

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda x: x), torch.autocast(device, torch.bfloat16):
        return run(), list(kept.values())


@pytest.mark.parametrize("call", ["Linear", "frozen", "matmul", "grouped_matmul"])
def test_the_calls_of_a_block_keep_one_cast_of_a_weight(device, call):
    layer, sizes = Linear(K, N, bias=False, device=device), torch.tensor([24], device=device)
    weight = layer.weight.requires_grad_(call != "frozen")
    weight.data.copy_(values(N, K))
    function = {
        "matmul": lambda x: matmul(x, weight.T),
        "grouped_matmul": lambda x: grouped_matmul(x, weight.T[None], sizes),
    }.get(call, layer)
    xs = values(50, 24, K, device=device).requires_grad_()
    y, kept = kept_weights(lambda: torch.stack([function(x) for x in xs]), device)
    assert len(kept) == 1
    y.sum().backward()
    assert kept[0]() is None
    assert torch.equal(y, exact(xs.bfloat16(), weight.T))
    assert torch.equal(xs.grad, weight.sum(0).expand_as(xs))
    assert call == "frozen" or torch.equal(weight.grad, xs.sum((0, 1)).expand(N, K))


def test_a_default_device_keeps_one_cast_too(device):
    layer, xs = Linear(K, N, device=device), values(3, 24, K, device=device).requires_grad_()
    with torch.device(device):
        assert len(kept_weights(lambda: [layer(x) for x in xs], device)[1]) == 1


@pytest.mark.parametrize("through", [lambda weight: weight.data, lambda weight: weight.detach()])
def test_a_cast_never_goes_stale(through):
    layer, x = Linear(K, N, bias=False), values(24, K).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        first = layer(x)
        through(layer.weight).mul_(-2)
        assert torch.equal(layer(x), -2 * first)


@pytest.mark.parametrize("one_block", [False, True])
def test_an_earlier_call_keeps_the_weight_that_it_used(one_block):
    layer, x = Linear(K, N, bias=False), values(24, K).requires_grad_()
    want = layer.weight.data.copy_(values(N, K)).sum(0).expand_as(x)
    with torch.autocast("cpu", torch.bfloat16):
        first = layer(x)
        if one_block:
            layer.weight.detach().mul_(-2)
            layer(x)
    if not one_block:
        layer.weight.data.mul_(-2)
        torch.autocast("cpu", torch.bfloat16)(layer)(x)
    first.sum().backward()
    assert torch.equal(x.grad, want)


@pytest.mark.parametrize("reentrant", [False, True])
def test_shared_casts_can_be_recomputed(reentrant):
    layer, x = Linear(8, 8), values(4, 8).requires_grad_()

    def gradients(run):
        layer.zero_grad()
        x.grad = None
        with torch.autocast("cpu", torch.bfloat16):
            y = run(lambda x: layer(layer(x)), layer(x))
        y.sum().backward()
        return x.grad, layer.weight.grad

    got = gradients(lambda function, x: checkpoint(function, x, use_reentrant=reentrant))
    torch.testing.assert_close(got, gradients(lambda function, x: function(x)))
