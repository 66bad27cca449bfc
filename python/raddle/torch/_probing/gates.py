"""Finds which of `moe_experts`' gates a module has, if any, by comparing values and gradients.

A function's name or identity says nothing of what it computes in another release, or with other attributes.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from .._moe_unfused import Gate, split
from .probes import Operators, is_near

_LARGEST = 1e12  # of the probe's points: its cube is still a finite float32
_POINTS = [0.013, 0.11, 0.37, 0.83, 1.31, 1.93, 2.71, 3.9, 5.3, 8.9, 17.3, 61.0, 1.1e3, 1.3e5, 1.7e8, _LARGEST]


def find_gate(own: Callable[[Tensor], Tensor], width: int) -> Gate | None:
    """`own` takes both projections, as [rows, 2 width]."""
    try:
        numbers = _numbers_used(own, width)
        for interleaved in (False, True):
            both, tolerance = _points(numbers, width, interleaved)
            with Operators(torch.Tag.data_dependent_output):
                results = _results(own, both, interleaved)
            for gate in _candidates(numbers, interleaved):
                is_close = is_near(results[0], gate.apply(both), tolerance)  # which most fail, without a backward pass
                if is_close and is_near(results, _results(gate.apply, both, interleaved), tolerance):
                    return gate
    except Exception:  # whatever cannot be probed runs unfused, where a real error is raised again
        return None
    return None


def _numbers_used(own: Callable[[Tensor], Tensor], width: int) -> list[float]:
    """Any limit, cap or slope is among them."""
    found = []
    for dtype in (torch.float64, torch.float32, torch.bfloat16, torch.float16):
        with Operators(torch.Tag.data_dependent_output) as seen, torch.set_grad_enabled(dtype == torch.float64):
            own(torch.ones(2, 2 * width, dtype=dtype))
        found.append(seen.numbers)
    if any(numbers != found[0] for numbers in found):
        raise ValueError("the gate depends on its input's type, or on the gradient mode")
    return sorted(found[0])


def _candidates(numbers: list[float], interleaved: bool) -> Iterator[Gate]:
    for activation in ("swiglu", "geglu", "geglu_tanh"):
        yield Gate(activation, None, None, interleaved)
    finite = [x for x in numbers if x < _LARGEST]
    for limit in finite:
        yield Gate("limited_swiglu", None, limit, interleaved)
    for alpha, limit in itertools.product([*finite, 1.0], [*finite, math.inf]):
        yield Gate("clamped_swiglu", alpha, limit, interleaved)


def _points(numbers: list[float], width: int, interleaved: bool) -> tuple[Tensor, Tensor]:
    """Every pair of a g and a u, at all scales and on both sides of each number, and the error allowed at each.

    They are shuffled over rows of the real width, so a gate that mixes or tells apart rows or columns differs.
    """
    near = [x * factor for x in numbers if 0 < x < _LARGEST for factor in (0.9993, 1.0007)]
    axis = torch.tensor([sign * x for x in _POINTS + near for sign in (1, -1)], dtype=torch.float64)
    pairs = torch.cartesian_prod(axis, axis)
    rows = 2 * max(4, math.ceil(len(pairs) / width / 2))  # even, so that they can be two sequences
    order = torch.randperm(rows * width, generator=torch.Generator().manual_seed(0)) % len(pairs)
    g, u = pairs[order].view(rows, width, 2).unbind(2)
    both = torch.stack([g, u], 2).flatten(1) if interleaved else torch.cat([g, u], 1)
    return both, 1e-5 + 2e-6 * u.abs()  # a gate may work in float32, where its tails cancel


def _results(gate: Callable[[Tensor], Any], both: Tensor, interleaved: bool) -> Tensor:
    """[3, rows, width]: the values, and the gradients of g and u."""
    both = both.clone().requires_grad_()
    values = gate(both.clone())
    (gradient,) = torch.autograd.grad(values.sum(), both)
    return torch.stack([values.detach().double(), *split(gradient, interleaved)])
