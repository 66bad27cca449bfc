"""raddle.torch.linear_cross_entropy: its values, its accuracy and its refusals."""

import math

import pytest
import torch
from fp8_cases import relative_error
from grouped_cases import assert_same
from loss_cases import BOUNDS, H, T, V, arguments, reference, stock, widened
from moe_cases import assert_near, results_of

from raddle.torch import linear_cross_entropy, options

ONE = torch.ones(())


def check(given, cotangent=None, **keywords):
    got = results_of(linear_cross_entropy, given, cotangent, **keywords)
    assert {name: x.dtype for name, x in got.items()} == {"result": torch.float32} | {
        name: x.dtype for name, x in given.items() if x.requires_grad
    }
    assert_near(got, results_of(reference, widened(given), cotangent, **keywords), BOUNDS[given["x"].dtype])


@pytest.mark.parametrize("dtype", BOUNDS, ids=str)
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    "keywords", [{}, {"chunk_tokens": 16, "label_smoothing": 0.1, "softcap": 4.0, "logit_scale": 0.7}], ids=len
)
def test_the_loss_and_gradients_are_pytorchs(device, dtype, reduction, keywords):
    check(arguments(device, dtype), reduction=reduction, **keywords)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("only", ["x", "weight", "bias"])
def test_a_single_gradient(device, reduction, only):
    given = arguments(device, torch.bfloat16)
    check({name: x if name == only else x.detach() for name, x in given.items()}, reduction=reduction)


def test_another_ignore_index_and_int32_targets(device):
    given = arguments(device, biased=False)
    check(given | {"target": given["target"].clamp(min=0).int()}, ignore_index=0)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_leading_axes_and_strides(device, reduction):
    given = arguments(device, tokens=36)
    x, target = given["x"].view(3, 12, H)[:, :-1], given["target"].view(3, 12)[:, 1:]
    weight = given["weight"].detach().T.contiguous().T.requires_grad_()
    check(given | {"x": x, "weight": weight, "target": target}, reduction=reduction)
    check(given | {"x": given["x"][0], "target": given["target"][0]}, reduction=reduction)


@pytest.mark.parametrize("divisor", [7, 2.5, torch.tensor(7)], ids=repr)
def test_a_divisor(device, divisor):
    divisor = divisor.to(device) if isinstance(divisor, torch.Tensor) else divisor
    check(arguments(device), ONE, reduction="sum", divisor=divisor)


@pytest.mark.parametrize("tokens", [0, T])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_without_a_target_the_gradients_are_zero(device, tokens, dtype, reduction):
    """Even if the caller then divides by the count."""
    given = arguments(device, dtype, tokens)
    given["target"].fill_(-100)
    got, want = (results_of(f, given, ONE / 0, reduction=reduction) for f in (linear_cross_entropy, stock))
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)
    assert not any(got[name].any() for name in ("x", "weight", "bias"))


def test_a_target_outside_the_vocabulary_gives_nan(device):
    given = arguments(device, torch.bfloat16)
    given["target"][:3] = torch.tensor([V, -1, 2**32])
    assert linear_cross_entropy(**given).isnan()
    assert linear_cross_entropy(**given, reduction="none").isnan().tolist() == [True] * 3 + [False] * (T - 3)


def test_a_confident_token_keeps_its_digits(device):
    x, weight = torch.tensor([[40.0]], device=device), torch.tensor([[1.0], [0.0]], device=device)
    got = results_of(
        linear_cross_entropy, {"x": x.requires_grad_(), "weight": weight}, ONE, target=x.new_zeros(1).long()
    )
    assert_near(got, {"result": ONE * math.exp(-40), "x": torch.tensor([[-math.exp(-40)]])}, 2**-19)


def errors_beside_stock(given, **keywords):
    """For each result, raddle's error over that of PyTorch's own operators in the same type."""
    want = results_of(reference, widened(given), ONE)
    ours, theirs = results_of(linear_cross_entropy, given, ONE, **keywords), results_of(stock, given, ONE)
    return {name: float(relative_error(ours[name], x) / relative_error(theirs[name], x)) for name, x in want.items()}


@pytest.mark.parametrize("size", [0.02, 8.0], ids=["untrained", "trained"])
def test_the_fused_softmax_is_as_accurate_as_stock_bfloat16(simulator, size):
    """Untrained, both sides have just the final rounding. Rounding after each chunk would add a half to that."""
    given = arguments("cpu", torch.bfloat16, 64, 40, 2307, size=size)
    ratios = errors_beside_stock(given | {"bias": given["bias"].detach()}, chunk_tokens=16)
    assert max(ratios.values()) < (1.02 if size < 1 else 0.5), ratios


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_the_kernel_that_applies_the_incoming_gradient(simulator, reduction):
    given = arguments("cpu", torch.bfloat16, 16, 40, 2307)
    given["bias"].requires_grad_(False)
    given["weight"].requires_grad_(reduction == "mean")
    check(given | {"x": given["x"].detach().T.contiguous().T.requires_grad_()}, reduction=reduction)


def test_batch_invariance(device):
    given = arguments(device, torch.bfloat16, 300, 32, 2100, size=1.0)

    def first(tokens):
        part = given | {"x": given["x"][:tokens], "target": given["target"][:tokens]}
        with options(batch_invariant=True):
            got = results_of(linear_cross_entropy, part, ONE, reduction="none")
        return got["result"][:3], got["x"][:3]

    assert_same(first(3), first(300))


@pytest.mark.gpu
@pytest.mark.parametrize("size", [1.0, 8.0, 50.0])
@pytest.mark.parametrize("keywords", [{}, {"softcap": 30.0}, {"label_smoothing": 0.1}, {"reduction": "none"}], ids=str)
def test_many_tiles_and_chunks(size, keywords):
    given = arguments("cuda", torch.bfloat16, 3000, 2304, 50257, biased=size == 8, size=size)
    check(given, ONE if "reduction" not in keywords else None, **keywords)
    assert_same(*(results_of(linear_cross_entropy, given, **keywords) for _ in range(2)))


@pytest.mark.gpu
@pytest.mark.parametrize("size", [0.02, 8.0], ids=["untrained", "trained"])
def test_a_large_head_is_as_accurate_as_stock_bfloat16(size):
    ratios = errors_beside_stock(arguments("cuda", torch.bfloat16, 4096, 1024, 50257, biased=False, size=size))
    assert max(ratios["x"], ratios["weight"]) < (1.02 if size < 1 else 0.6), ratios


@pytest.mark.gpu
def test_the_peak_is_the_gradients_and_one_chunk():
    given = arguments("cuda", torch.bfloat16, 16384, 1024, 151936, biased=False)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    (linear_cross_entropy(**given) / 3).backward()
    assert torch.cuda.max_memory_allocated() - before < 700 * 2**20


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": [1.0]}, TypeError, "x is a list"),
        ({"x": torch.ones(T, H).double()}, TypeError, "x is torch.float64"),
        ({"x": torch.ones(T, H + 1)}, ValueError, f"x is {T}x{H + 1} and weight is {V}x{H}"),
        ({"weight": torch.ones(V, H).half()}, TypeError, "weight is torch.float16, but it must have x's type"),
        ({"weight": torch.ones(0, H)}, ValueError, ".* at least one class"),
        ({"weight": torch.ones(V, H, device="meta")}, ValueError, "weight is on meta and x is on cpu"),
        ({"target": torch.ones(T)}, TypeError, "target is torch.float32"),
        ({"target": torch.ones(T, 1).long()}, ValueError, f"target is {T}x1 and x is {T}x{H}"),
        ({"bias": torch.ones(1)}, ValueError, "bias is 1, but it must have one element for each"),
        ({"reduction": "average"}, ValueError, "reduction is 'average'"),
        ({"ignore_index": None}, TypeError, "ignore_index is None"),
        ({"ignore_index": 2**63}, ValueError, "ignore_index is 9223372036854775808"),
        ({"label_smoothing": -0.1}, ValueError, "label_smoothing is -0.1"),
        ({"softcap": 0.0}, ValueError, "softcap is 0.0"),
        ({"logit_scale": math.nan}, ValueError, "logit_scale is nan"),
        ({"logit_scale": 1e39}, ValueError, "logit_scale is inf"),
        ({"logit_scale": torch.ones(())}, TypeError, "logit_scale is tensor"),
        ({"divisor": 2}, ValueError, "divisor is given and reduction is 'mean'"),
        ({"divisor": torch.ones(2), "reduction": "sum"}, ValueError, "divisor is 2, but it must have one element"),
        ({"divisor": torch.ones((), requires_grad=True), "reduction": "sum"}, ValueError, "divisor requires a"),
        ({"chunk_tokens": 0}, ValueError, "chunk_tokens is 0"),
    ],
)
def test_a_refusal_names_the_argument(change, error, message):
    with pytest.raises(error, match=f"^linear_cross_entropy: {message}"):
        linear_cross_entropy(**arguments() | change)
