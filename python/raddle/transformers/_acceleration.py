"""The part of `raddle.torch.accelerate` that concerns transformers' experts modules."""

from typing import Any, NamedTuple

from ..torch._accelerate import fp8
from ._experts import _form
from ._plans import plan_of

_DEFAULTS = (None, "auto", "eager", "grouped_mm", "batched_mm")  # any other was a deliberate choice


class _Replaced(NamedTuple):
    """Unpickling one imports this package, which registers the implementation."""

    implementation: str | None


def accelerate(module: Any, recipe: str | None) -> None:
    config = module.config
    if config._experts_implementation in _DEFAULTS:  # the layers share a configuration, so the first one changes it
        module._raddle_replaced = _Replaced(config._experts_implementation)
        config._experts_implementation_internal = "raddle"
    module._raddle_recipe = recipe


def undo(module: Any) -> None:
    vars(module).pop("_raddle_recipe", None)
    replaced = vars(module).pop("_raddle_replaced", None)
    if replaced is not None and module.config._experts_implementation == "raddle":
        module.config._experts_implementation_internal = replaced.implementation


def describe(module: Any) -> tuple[bool, str]:
    """Whether it runs on raddle, and how, or why not."""
    implementation = module.config._experts_implementation
    if implementation != "raddle":
        return False, f"its experts_implementation is {implementation!r}"
    down: Any = getattr(module, "down_proj", None)
    plan = plan_of(module, _form(module, getattr(module, "gate_up_proj" if module.has_gate else "up_proj", None), down))
    if plan.layer is None:
        return False, plan.refusal
    if plan.gate is None or plan.layer.has_norm:
        return True, "grouped GEMMs around its own activation"
    way = f"moe_experts with {plan.gate.activation}"
    if getattr(module, "_raddle_recipe", None) is None or down.itemsize == 1:
        return True, way
    if not fp8.suits_experts(down):
        return True, f"{way}; no fp8, which would not be faster"
    return True, f"{way}; fp8 (block) from {fp8.MIN_EXPERT_TOKENS} tokens for each expert"
