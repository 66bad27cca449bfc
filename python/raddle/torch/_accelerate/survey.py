"""Walks a model, to swap its modules, to say what became of each, or to undo the swaps."""

import sys
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn
from torch.nn.utils import parametrize

from .._context import PLAIN
from .._kinds import is_sharded
from .._packed.holder import PackedModule
from .._packed.layout import Format
from .._packed.modules import PackedLinear, is_experts
from .._probing.hooks import is_hooked
from . import fp8, linears, mlp, norm, owners, packing, swapping
from .layers import AcceleratedLinear, Head
from .mlp import GatedMLP
from .norm import RMSNorm
from .report import Entry, Report, packed_note
from .swapping import Swapped

_NOT_YET = "accelerate has not been called on it"
_NOT_QUANTISED = "accelerate has not been asked to quantise it"


def accelerate(model: nn.Module, recipe: str | None, weights: Format | None) -> None:
    if weights is not None:
        packing.pack(model, weights)
    undo(model)
    outputs = linears.output_layers(model)
    heads = linears.heads_of(outputs)
    adapters = linears.adapters_of(model)
    for module in model.modules():
        is_dense = linears.is_linear(module) and not isinstance(module, PackedModule)
        if is_dense and not linears.reason_to_leave(module, adapters):
            is_head = module in heads
            swapping.swap(module, Head if is_head else AcceleratedLinear, _raddle_recipe=None if is_head else recipe)
    for owner, layer in outputs.items():
        if any(isinstance(module, Head) for module in layer.modules()):
            owners.attach(owner, linears.is_transformers(owner))
    for module in model.modules():
        roles, refusal = _judge_mlp(module)
        if roles is not None and not refusal:
            swapping.swap(module, GatedMLP, _raddle_roles=roles, _raddle_recipe=recipe)
        if norm.is_candidate(module) and not _norm_obstacle(module):
            swapping.swap(module, RMSNorm)
        if is_experts(module):
            _experts().accelerate(module, recipe)
    if "transformers" in sys.modules and _has_packed(model):
        from ...transformers._saving import mark_packed

        mark_packed(model)


def undo(model: nn.Module) -> None:
    for module in model.modules():
        owners.detach(module)
        if isinstance(module, Swapped) and not isinstance(module, PackedModule):
            swapping.restore(module)
        if is_experts(module):
            _experts().undo(module)


def report(model: nn.Module) -> Report:
    left = packing.choices(model) if _has_packed(model) else ()
    weights = [Entry(path, "weight", False, f"not packed: {why or _NOT_QUANTISED}") for path, _, _, why in left]
    return Report([*_entries(model), *weights])


def _has_packed(model: nn.Module) -> bool:
    return any(isinstance(module, PackedModule) for module in model.modules())


def _entries(model: nn.Module) -> Iterator[Entry]:
    heads = linears.heads_of(linears.output_layers(model))
    if not heads:
        yield Entry("", "loss", False, "no linear layer has as many outputs as an embedding has tokens")
    adapters = linears.adapters_of(model)
    fused: set[nn.Module] = set()
    for name, module in model.named_modules():
        roles, refusal = _judge_mlp(module)
        if roles is not None:
            refusal = refusal or ("" if isinstance(module, GatedMLP) else _NOT_YET)
            if refusal:
                yield Entry(name, "mlp", False, refusal)
            else:
                children = [module.get_submodule(child) for child in roles[:3]]
                fused.update(children)
                gate: Any = mlp.verdict_of(module, roles).gate
                note = packed_note(children, "; ") or _fp8_note(module, children[2], "; ")
                yield Entry(name, "mlp", True, f"gated_mlp with {gate.activation}{note}")
        if isinstance(module, RMSNorm) or norm.is_candidate(module):
            refusal = _norm_obstacle(module) or _fusion_obstacle(module, module.weight)
            refusal = refusal or ("" if isinstance(module, RMSNorm) else _NOT_YET)
            yield Entry(name, "norm", not refusal, refusal or "rms_norm, in eager mode on a GPU")
        if is_experts(module):
            yield Entry(name, "experts", *_experts().describe(module))
        if module in heads:
            refusal = _head_obstacle(module)
            yield Entry(name, "loss", not refusal, refusal or "linear_cross_entropy, where a loss takes the logits")
        if isinstance(module, PackedLinear) and module not in fused:
            yield Entry(name, "linear", True, packed_note([module], ""))
        elif linears.is_linear(module) and module not in fused:
            refusal = linears.reason_to_leave(module, adapters) or linears.weight_obstacle(module.weight)
            refusal = refusal or ("" if isinstance(module, Swapped) else _NOT_YET)
            yield Entry(name, "linear", not refusal, refusal or _fp8_note(module, module, ""))


def _fp8_note(module: Any, projection: Any, separator: str) -> str:
    if module._raddle_recipe is None:
        return ""
    if not fp8.suits(projection.weight):
        return f"{separator}no fp8, which would not be faster"
    return f"{separator}fp8 ({module._raddle_recipe}) from {fp8.least_tokens(projection.weight)} tokens"


def _fusion_obstacle(module: Any, weight: Tensor) -> str:
    """FSDP2's weights are DTensors only between passes."""
    if type(weight) not in PLAIN and not (is_sharded(weight) and getattr(module, "_is_fsdp_managed_module", False)):
        return f"its weight is a {type(weight).__name__}"
    return linears.weight_obstacle(weight)


def _head_obstacle(module: Any) -> str:
    if isinstance(module, PackedModule):
        return "its weight is packed"
    if refusal := linears.reason_to_leave(module) or _fusion_obstacle(module, module.weight):
        return refusal
    if not isinstance(module, Head):
        return _NOT_YET
    return "the head has a hook" if is_hooked(module) else ""


def _norm_obstacle(module: nn.Module) -> str:
    if "forward" in vars(module):
        return "its forward pass has been replaced"
    return norm.verdict_of(module).refusal if norm.is_candidate(module) else "it holds more than a plain weight"


def _judge_mlp(module: nn.Module) -> tuple[mlp.Roles | None, str]:
    """The roles, if its children have the shapes of a gated MLP's, and why it is not fused, if it is not."""
    known = module._raddle_roles if isinstance(module, GatedMLP) else None
    candidates = mlp.candidates(module) if known is None else [known]
    if not candidates or isinstance(module, (nn.Sequential, nn.ModuleList, nn.ModuleDict)):
        return None, ""
    if not isinstance(module, Swapped) and ("forward" in vars(module) or parametrize.is_parametrized(module)):
        return candidates[0], "its forward pass has been replaced"
    for name in candidates[0][:3]:
        child = module._modules.get(name)
        if refusal := mlp.obstacle(child):
            is_new = not isinstance(child, Swapped) and child is not None and not linears.obstacle(child)
            return candidates[0], _NOT_YET if is_new else f"{name} {refusal}"
        if isinstance(child, PackedLinear):
            if candidates[0][:2] == (name, name):
                return candidates[0], f"{name} holds two projections in one packed weight"
        elif refusal := _fusion_obstacle(child, child.weight):  # type: ignore[union-attr, arg-type]
            return candidates[0], f"{name}: {refusal}"
    for roles in candidates:
        if mlp.verdict_of(module, roles).gate is not None:
            return roles, ""
    return candidates[0], mlp.verdict_of(module, candidates[0]).refusal


def _experts() -> Any:
    from ...transformers import _acceleration

    return _acceleration
