"""The low-rank terms of moe_experts, beside the layer on merged weights."""

import pytest
import torch
from grouped_cases import assert_same
from moe_cases import BOUNDS, E, arguments, assert_near, reference, results_of
from torch.utils.flop_counter import FlopCounterMode

from raddle.torch import moe_experts

MATRICES = ("gate_up", "down")


def with_factors(given, rank, names=MATRICES):
    for name in names:
        like, (_, n, k) = given[name], given[name].shape
        a, b = torch.randn(E, rank, k).mT / k**0.5, torch.randn(E, rank, n) / max(rank, 1) ** 0.5
        given = given | {f"{name}_a": a.to(like).requires_grad_(), f"{name}_b": b.to(like).requires_grad_()}
    return given


def factored(**given):
    terms = {f"{x}_low_rank": (given.pop(f"{x}_a"), given.pop(f"{x}_b")) for x in MATRICES if f"{x}_a" in given}
    return moe_experts(**given, **terms)


def merged(**given):
    for name in [name for name in MATRICES if f"{name}_a" in given]:
        given[name] = given[name].double() + (given.pop(f"{name}_a").double() @ given.pop(f"{name}_b").double()).mT
    return reference(**given)


def check(given, **gate):
    got = results_of(factored, given, **gate)
    assert_near(got, results_of(merged, given, **gate), BOUNDS[given["x"].dtype])
    assert_same(results_of(factored, given, **gate), got)


def training(given, *names):
    return {name: x if name in names else x.detach() for name, x in given.items()}


@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize("names", [MATRICES, MATRICES[:1], MATRICES[1:]])
@pytest.mark.parametrize("rank", [0, 3, 16])
def test_the_result_and_every_gradient(device, dtype, names, rank):
    check(with_factors(arguments(device, dtype), rank, names))


@pytest.mark.parametrize("activation", ["geglu", "geglu_tanh", "clamped_swiglu"])
def test_other_gates_and_strips_of_the_gradient_of_x(device, activation):
    check(with_factors(arguments(device, hidden=520, biased=False), 5), activation=activation, interleaved=True)


def test_each_gradient_alone():
    given = with_factors(arguments(), 4)
    for name in given.keys() - {"expert_ids"}:
        check(training(given, name))


@pytest.mark.parametrize("where", ["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("rank", "hidden"), [(16, 72), (3, 128), (72, 72)])
def test_the_gpus_kernels_with_frozen_weights(where, rank, hidden, request):
    if where == "sim":
        request.getfixturevalue("simulator")
    given = with_factors(arguments(where.replace("sim", "cpu"), torch.bfloat16, 40, hidden, 40, biased=False), rank)
    check(training(given, *given.keys() - MATRICES))


@pytest.mark.parametrize("where", ["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_factor_that_the_experts_share_beside_transposed_weights(where, request):
    if where == "sim":
        request.getfixturevalue("simulator")
    given = with_factors(arguments(where.replace("sim", "cpu"), torch.bfloat16, 40, 72, 40, biased=False), 8)
    given |= {name: given[name].mT.contiguous().mT for name in MATRICES}
    given |= {name: given[name][:1].expand_as(given[name]) for name in ("gate_up_b", "down_b")}
    with torch.no_grad():
        assert_near({"result": factored(**given)}, {"result": merged(**given)}, BOUNDS[torch.bfloat16])


@pytest.mark.gpu
@pytest.mark.parametrize("rank", [4, 16, 64])
@pytest.mark.parametrize("tokens", [1, 300, 2000])
def test_larger_layers(tokens, rank):
    given = with_factors(arguments("cuda", torch.bfloat16, tokens, 1024, 384, biased=rank == 4), rank)
    check(training(given, *given.keys() - MATRICES))


def test_inference_on_one_token_keeps_the_terms(device):
    given = with_factors(arguments(device, torch.bfloat16, tokens=1), 8)
    given["expert_ids"] = torch.tensor([[0, 2, 3]], device=device)
    with torch.no_grad():
        assert_near({"result": factored(**given)}, {"result": merged(**given)}, BOUNDS[torch.bfloat16])


def test_frozen_weights_count_no_flops_for_a_gradient():
    given = with_factors(arguments(biased=False), 4)
    with FlopCounterMode(display=False) as counter:
        results_of(factored, training(given, *given.keys() - MATRICES))
    frozen, trained = (
        sum(given[x + end][0].numel() for x in MATRICES for end in ends) for ends in ([""], ["_a", "_b"])
    )
    assert counter.get_total_flops() == 2 * given["expert_ids"].numel() * (2 * frozen + 3 * trained)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda a, b: {"down_low_rank": a}, TypeError, "down_low_rank is a Tensor, but it must be a pair"),
        (lambda a, b: {"down_low_rank": (a, b, 2.0)}, TypeError, "is a tuple of 3, but it must be a pair"),
        (lambda a, b: {"down_low_rank": (a, None)}, TypeError, r"down_low_rank\[1\]"),
        (lambda a, b: {"down_low_rank": (a, b.half())}, TypeError, "it must have x's type"),
        (lambda a, b: {"down_low_rank": (a, b[:, 1:])}, ValueError, r"must be \[E,K,r\] and \[E,r,N\]"),
        (lambda a, b: {"gate_up_low_rank": (a, b)}, ValueError, r"where \[E,K,N\] is 4x24x32"),
        (lambda a, b: {"down_low_rank": (a, b), "recipe": "block"}, ValueError, "a recipe takes no low-rank term"),
    ],
)
def test_refusals(change, error, message):
    given = with_factors(arguments(), 4, ["down"])
    keywords = change(given.pop("down_a"), given.pop("down_b"))
    with pytest.raises(error, match=message):
        moe_experts(**given, **keywords)
