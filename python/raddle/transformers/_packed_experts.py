"""Experts whose weights are packed. They run on raddle whatever the configuration's `experts_implementation` says."""

from typing import Any

import torch
from torch import Tensor, nn

from ..torch import PackedWeight, moe_experts
from ..torch._autocast import autocast_type
from ..torch._calls import LowRank
from ..torch._context import has_autocast
from ..torch._moe import FLOATS
from ..torch._packed.holder import PackedModule, dense_attribute
from ..torch._probing.hooks import has_foreign_hooks
from ._eager import _is_wrapper
from ._experts import Both, _by_position, _form, _unfused
from ._plans import Plan, plan_of


def is_experts(module: nn.Module) -> bool:
    return any(_is_wrapper(vars(base).get("forward")) for base in type(module).__mro__)


def names_of(module: Any) -> tuple[str, str]:
    return "gate_up_proj" if module.has_gate else "up_proj", "down_proj"


def plan_for(module: Any) -> Plan:
    return plan_of(module, _form(module, *[getattr(module, name, None) for name in names_of(module)]))


def is_fused(module: Any) -> bool:
    plan = plan_for(module)
    return plan.layer is not None and plan.gate is not None and not plan.layer.has_norm


def obstacle(module: Any, name: str) -> str:
    kind: Any = getattr(module, "_raddle_class", type(module))
    if name not in names_of(module):
        return f"{name} is not one of its projections"
    if not _is_wrapper(kind.forward):
        return f"{kind.__name__} has a forward pass of its own"
    plan = plan_for(module)
    if plan.layer is None:
        return f"raddle cannot stand in for its forward pass: {plan.refusal}"
    dtypes = [getattr(module, each).dtype for each in names_of(module)]
    return next((f"its weights are {dtype}" for dtype in dtypes if dtype not in FLOATS), "")


class PackedExperts(PackedModule):
    gate_up_proj = dense_attribute("gate_up_proj")
    up_proj = dense_attribute("up_proj")
    down_proj = dense_attribute("down_proj")

    def _raddle_is_transposed(self) -> bool:
        return bool(self.is_transposed)

    def forward(self, *arguments: Any, raddle_low_rank: dict[str, LowRank] | None = None, **keywords: Any) -> Tensor:
        """`raddle_low_rank` has the terms of LoRA, by the name of their projection."""
        tokens, keywords = _by_position(arguments, keywords)
        if len(tokens) != 3 or keywords:
            raise TypeError("packed experts take only hidden_states, top_k_index and top_k_weights")
        first, second = names_of(self)
        terms = (raddle_low_rank.get(first), raddle_low_rank.get(second)) if raddle_low_rank else (None, None)
        result = _run(self, first, (_matrices(self, first), _matrices(self, second)), terms, *tokens)
        return result if result.dtype == tokens[0].dtype else result.to(tokens[0].dtype)


def _matrices(module: PackedExperts, name: str) -> PackedWeight | Tensor:
    """[E,N,K]."""
    if name in module._raddle_slots:
        return module._raddle_packed(name)
    dense: Tensor = getattr(module, name)
    return dense.mT if module.is_transposed else dense


def _cast(term: LowRank | None, dtype: torch.dtype) -> LowRank | None:
    return None if term is None else LowRank(term.a.to(dtype), term.b.to(dtype))


def _run(module: Any, first: str, matrices: Both, terms: Both, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    count, _, width = matrices[1].shape
    plan = plan_of(module, (int(count), int(width), False, False))
    layer, gate = plan.layer, plan.gate
    if layer is None:
        raise RuntimeError(f"{type(module).__name__} is packed, but raddle can no longer run it: {plan.refusal}")
    dtype = module._raddle_dtype if x.dtype is torch.float32 else x.dtype  # a norm may leave x wider than the weights
    for each in matrices:
        dtype = each.dtype if isinstance(each, Tensor) else dtype
    x = x if x.dtype is dtype else x.to(dtype)
    if terms[0] is not None or terms[1] is not None:
        terms = _cast(terms[0], dtype), _cast(terms[1], dtype)
    biases: Both = (getattr(module, f"{first}_bias"), module.down_proj_bias) if module.has_bias else (None, None)
    if gate is None or layer.has_norm or has_foreign_hooks():  # which would reach the activation
        x = x.to(autocast_type(x)) if has_autocast() else x
        stored = tuple([w.mT if isinstance(w, Tensor) and module.is_transposed else w for w in matrices])
        return _unfused(module, layer.has_norm, stored, terms, (None, None), biases, x, ids, weights)  # type: ignore[arg-type]
    return moe_experts(
        x,
        ids,
        weights,
        *matrices,
        gate_up_bias=biases[0],
        down_bias=biases[1],
        activation=gate.activation,  # type: ignore[arg-type]
        alpha=gate.alpha,
        limit=gate.limit,
        interleaved=gate.interleaved,
        gate_up_low_rank=terms[0],
        down_low_rank=terms[1],
    )
