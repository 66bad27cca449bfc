"""What transformers calls in place of an experts module's forward pass."""

from typing import Any

import torch
from torch import Tensor

from ..torch import grouped_matmul, moe_experts
from ..torch._checks import autocast_type
from ..torch._pairs import Pairs
from ._gates import gate_of


def forward(module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    x = hidden_states.to(autocast_type(module.down_proj))  # a norm may leave it wider than the weights
    gate = gate_of(module)
    if gate is None:
        return _unfused(module, x, top_k_index, top_k_weights).to(hidden_states.dtype)
    biases = {"gate_up_bias": module.gate_up_proj_bias, "down_bias": module.down_proj_bias} if module.has_bias else {}
    result = moe_experts(x, top_k_index, top_k_weights, module.gate_up_proj, module.down_proj, **biases, **gate)
    return result.to(hidden_states.dtype)


def fp8_forward(module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    if module.down_proj.itemsize > 1:  # the checkpoint left these experts unquantised
        return forward(module, hidden_states, top_k_index, top_k_weights)
    gate = gate_of(module)
    if gate is None or module.activation_scheme != "dynamic" or tuple(module.block_size or ()) != (128, 128):
        raise ValueError(
            f"experts_implementation is 'raddle', and these fp8 experts have block_size {module.block_size}, "
            f"activation_scheme {module.activation_scheme!r} and {'an unknown' if gate is None else 'a known'} gate, "
            "but it needs (128, 128), 'dynamic' and a gate that moe_experts has; use 'grouped_mm'"
        )
    return moe_experts(
        hidden_states,
        top_k_index,
        top_k_weights,
        module.gate_up_proj.detach(),
        module.down_proj.detach(),
        recipe="block",
        gate_up_scale=module.gate_up_proj_scale_inv.detach().float(),
        down_scale=module.down_proj_scale_inv.detach().float(),
        **gate,
    ).to(hidden_states.dtype)


def _unfused(module: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    pairs = Pairs(ids, module.down_proj.shape[0])

    def project(rows: Tensor, name: str) -> Tensor:
        w, bias = getattr(module, name), getattr(module, f"{name}_bias") if module.has_bias else None
        return grouped_matmul(rows.to(x.dtype), w if module.is_transposed else w.mT, offsets=pairs.ends, bias=bias)

    name, activate = ("gate_up_proj", module._apply_gate) if module.has_gate else ("up_proj", module.act_fn)
    rows = project(activate(project(pairs.of_tokens(x), name)), "down_proj")
    # The rows of an outside id are zero, but its weight may be anything.
    return (pairs.by_token(rows) * torch.where(pairs.is_inside, weights.float(), 0).unsqueeze(2)).sum(1)
