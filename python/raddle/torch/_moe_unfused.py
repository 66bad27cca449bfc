"""The experts layer as separate operators, for the derivatives that its fused backward pass cannot give."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .._options import Options
from ._grouped_operators import Groups, product
from ._pairs import Pairs


class Gate(NamedTuple):
    """The keywords of `moe_experts`."""

    activation: str
    alpha: float | None
    limit: float | None
    interleaved: bool

    def apply(self, both: Tensor) -> Tensor:
        g, u = split(both, self.interleaved)
        if self.activation in ("clamped_swiglu", "limited_swiglu") and self.limit is not None:
            g, u = g.clamp(max=self.limit), u.clamp(-self.limit, self.limit)
        if self.activation == "clamped_swiglu" and self.alpha is not None:
            return g * torch.sigmoid(self.alpha * g) * (u + 1)
        if "swiglu" in self.activation:
            return functional.silu(g) * u
        return functional.gelu(g, approximate="tanh" if self.activation == "geglu_tanh" else "none") * u


def split(both: Tensor, interleaved: bool) -> tuple[Tensor, ...]:
    return (both[:, ::2], both[:, 1::2]) if interleaved else both.chunk(2, 1)


def gradients(
    grad: Tensor, wanted: list[bool], tensors: list[Tensor], ids: Tensor, gate: Gate, options: Options
) -> list[Tensor]:
    """Of the `wanted` among x, the routing weights, both matrices in logical order, both biases and four factors."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # The routing weights depend on x. With an alias of each, autograd does not follow that way here too.
        aliases = [x.view_as(x) if is_wanted else x for x, is_wanted in zip(tensors, wanted, strict=True)]
        x, weights, gate_up, down, gate_up_bias, down_bias, *factors = aliases
        pairs = Pairs(ids, down.shape[0])
        groups = Groups(pairs.ends, True)

        def project(rows: Tensor, w: Tensor, bias: Tensor | None, a: Tensor | None = None, b: Any = None) -> Tensor:
            result = product(rows, w, groups, bias, x.dtype, options)
            return result if a is None else result + project(project(rows, a, None), b, None)

        both = project(pairs.of_tokens(x), gate_up, gate_up_bias, *factors[:2])
        rows = project(gate.apply(both.float()).to(x.dtype), down, down_bias, *factors[2:])
        result = pairs.weighted_sum(rows, weights).to(x.dtype)
    inputs = [x for x, is_wanted in zip(aliases, wanted, strict=True) if is_wanted]
    return list(torch.autograd.grad(result, inputs, grad, create_graph=create_graph))
