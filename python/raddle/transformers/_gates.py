"""Recognises the gates that `moe_experts` has.

Only the very functions and classes count: a subclass, a replaced method or a hook may compute anything.
"""

from typing import Any

from torch import nn
from transformers import activations
from transformers.integrations import moe
from transformers.integrations.finegrained_fp8 import FP8Experts
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts

_ACTIVATIONS = {
    nn.SiLU: "swiglu",
    activations.SiLUActivation: "swiglu",
    activations.GELUActivation: "geglu",
    activations.GELUTanh: "geglu_tanh",
    activations.NewGELUActivation: "geglu_tanh",
}


def _unpatched(function: object) -> object:
    """None if another library has already put its own function in this one's place."""
    is_original = getattr(function, "__globals__", {}).get("__name__", "").startswith("transformers.")
    return function if is_original else None


_STOCK, _GPT_OSS, _FP8 = map(_unpatched, (moe._default_apply_gate, GptOssExperts._apply_gate, FP8Experts._apply_gate))


def gate_of(module: Any) -> dict[str, Any] | None:
    """The keywords of `moe_experts` that compute this module's gate, if any are known to."""
    if not module.has_gate or "_apply_gate" in module.__dict__:
        return None
    function = type(module)._apply_gate
    if function is _GPT_OSS:
        return {"activation": "clamped_swiglu", "alpha": module.alpha, "limit": module.limit, "interleaved": True}
    if function is _FP8 and module.swiglu_alpha is not None:
        return {"activation": "clamped_swiglu", "alpha": module.swiglu_alpha, "limit": module.swiglu_limit}
    if function is _STOCK or (function is _FP8 and module.limit is None):
        return _plain_gate(module.act_fn)
    return None


def _plain_gate(act_fn: Any) -> dict[str, Any] | None:
    if act_fn is nn.functional.silu:
        return {"activation": "swiglu"}
    name = _ACTIVATIONS.get(type(act_fn))
    if name is None or "forward" in act_fn.__dict__:
        return None
    is_hooked = act_fn._forward_hooks or act_fn._forward_pre_hooks or act_fn._backward_hooks
    return None if is_hooked or act_fn._backward_pre_hooks else {"activation": name}
