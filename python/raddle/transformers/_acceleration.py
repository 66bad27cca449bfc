"""The part of `raddle.torch.accelerate` that concerns transformers' experts modules."""

from typing import Any, NamedTuple

from ..torch._accelerate import fp8
from ..torch._accelerate.report import packed_note
from ._packed_experts import PackedExperts, plan_for

_DEFAULTS = (None, "auto", "eager", "grouped_mm", "batched_mm")  # any other was a deliberate choice


class _Replaced(NamedTuple):
    """Unpickling one imports this package, which registers the implementation."""

    implementation: str | None


def accelerate(module: Any, recipe: str | None) -> None:
    config = module.config
    if config._experts_implementation in _DEFAULTS:  # the layers share a configuration, so the first one changes it
        module._raddle_replaced = _Replaced(config._experts_implementation)
        config._experts_implementation_internal = "raddle"
    module._raddle_recipe = None if isinstance(module, PackedExperts) else recipe


def undo(module: Any) -> None:
    vars(module).pop("_raddle_recipe", None)
    replaced = vars(module).pop("_raddle_replaced", None)
    if replaced is not None and module.config._experts_implementation == "raddle":
        module.config._experts_implementation_internal = replaced.implementation


def describe(module: Any) -> tuple[bool, str]:
    """Whether it runs on raddle, and how, or why not."""
    implementation = module.config._experts_implementation
    if implementation != "raddle" and not isinstance(module, PackedExperts):
        return False, f"its experts_implementation is {implementation!r}"
    plan, packed = plan_for(module), packed_note([module], "; ")
    if plan.layer is None:
        return False, plan.refusal
    if plan.gate is None or plan.layer.has_norm:
        return True, f"grouped GEMMs around its own activation{packed}{packed and ', expanded in every call'}"
    way, down = f"moe_experts with {plan.gate.activation}{packed}", module.down_proj
    if getattr(module, "_raddle_recipe", None) is None or down.itemsize == 1:
        return True, way
    if not fp8.suits_experts(down):
        return True, f"{way}; no fp8, which would not be faster"
    return True, f"{way}; fp8 (block) from {fp8.MIN_EXPERT_TOKENS} tokens for each expert"
