"""Walks a model, to swap its modules, to say what became of each, or to undo the swaps."""

import sys
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn
from torch.nn.utils import parametrize

from .._checks import FLOAT_TYPES
from .._context import PLAIN
from .._kinds import is_foreign, is_sharded
from .._linear import Linear
from .._packed.holder import PackedModule
from .._packed.modules import is_experts as _is_experts
from .._probing.hooks import is_hooked
from . import fp8, mlp, norm, owners, swapping
from .layers import AcceleratedLinear, Head
from .mlp import GatedMLP
from .norm import RMSNorm
from .report import Entry, Report
from .swapping import Swapped

_NOT_YET = "accelerate has not been called on it"


def accelerate(model: nn.Module, recipe: str | None) -> None:
    undo(model)
    outputs = _output_layers(model)
    heads = _heads(outputs)
    for module in model.modules():
        if _is_linear(module) and not _linear_obstacle(module) and not isinstance(module, PackedModule):
            is_head = module in heads
            swapping.swap(module, Head if is_head else AcceleratedLinear, _raddle_recipe=None if is_head else recipe)
    for owner, layer in outputs.items():
        if any(isinstance(module, Head) for module in layer.modules()):
            owners.attach(owner, _is_transformers(owner))
    for module in model.modules():
        roles, refusal = _judge_mlp(module)
        if roles is not None and not refusal:
            swapping.swap(module, GatedMLP, _raddle_roles=roles, _raddle_recipe=recipe)
        if norm.is_candidate(module) and not _norm_obstacle(module):
            swapping.swap(module, RMSNorm)
        if _is_experts(module):
            _experts().accelerate(module, recipe)
    if "transformers" in sys.modules and any(isinstance(module, PackedModule) for module in model.modules()):
        from ...transformers._saving import mark_packed

        mark_packed(model)


def undo(model: nn.Module) -> None:
    for module in model.modules():
        owners.detach(module)
        if isinstance(module, Swapped) and not isinstance(module, PackedModule):
            swapping.restore(module)
        if _is_experts(module):
            _experts().undo(module)


def report(model: nn.Module) -> Report:
    return Report(_entries(model))


def _entries(model: nn.Module) -> Iterator[Entry]:
    heads = _heads(_output_layers(model))
    if not heads:
        yield Entry("", "loss", False, "no linear layer has as many outputs as an embedding has tokens")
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
                yield Entry(
                    name, "mlp", True, f"gated_mlp with {gate.activation}{_fp8_note(module, children[2], '; ')}"
                )
        if isinstance(module, RMSNorm) or norm.is_candidate(module):
            refusal = _norm_obstacle(module) or _fusion_obstacle(module, module.weight)
            refusal = refusal or ("" if isinstance(module, RMSNorm) else _NOT_YET)
            yield Entry(name, "norm", not refusal, refusal or "rms_norm, in eager mode on a GPU")
        if _is_experts(module):
            yield Entry(name, "experts", *_experts().describe(module))
        if module in heads:
            refusal = _head_obstacle(module)
            yield Entry(name, "loss", not refusal, refusal or "linear_cross_entropy, where a loss takes the logits")
        if _is_linear(module) and module not in fused:
            refusal = _linear_obstacle(module) or _weight_obstacle(module.weight)
            refusal = refusal or ("" if isinstance(module, Swapped) else _NOT_YET)
            yield Entry(name, "linear", not refusal, refusal or _fp8_note(module, module, ""))


def _fp8_note(module: Any, projection: Any, separator: str) -> str:
    if module._raddle_recipe is None:
        return ""
    if not fp8.suits(projection.weight):
        return f"{separator}no fp8, which would not be faster"
    return f"{separator}fp8 ({module._raddle_recipe}) from {fp8.least_tokens(projection.weight)} tokens"


def _is_linear(module: nn.Module) -> bool:
    """Includes layers that stand in for one, such as GPT-2's Conv1D, so that the report names them."""
    weight = module._parameters.get("weight")
    is_matrix = weight is not None and weight.dim() == 2 and not isinstance(module, (nn.Embedding, nn.EmbeddingBag))
    return isinstance(module, nn.Linear) or is_matrix


def _linear_obstacle(module: Any) -> str:
    kind = getattr(module, "_raddle_class", type(module))
    if not isinstance(module, nn.Linear) or kind.forward not in (nn.Linear.forward, Linear.forward):
        return f"{kind.__name__} has a forward pass of its own"
    if isinstance(module, Swapped):
        return ""
    if isinstance(module, nn.modules.lazy.LazyModuleMixin):
        return "it has no weight yet"
    if isinstance(module, nn.modules.linear.NonDynamicallyQuantizableLinear):
        return "MultiheadAttention uses its weight without calling it"
    if "forward" in vars(module):
        return "its forward pass has been replaced"
    if parametrize.is_parametrized(module):
        return "it is parametrised"
    return "it has a recipe of its own" if getattr(module, "recipe", None) is not None else ""


def _weight_obstacle(weight: Any) -> str:
    if weight.dtype not in FLOAT_TYPES:
        return f"its weight is {weight.dtype}"
    if is_foreign(weight):
        return f"its weight is a {type(weight).__name__} on {weight.device}"
    return ""


def _fusion_obstacle(module: Any, weight: Tensor) -> str:
    """FSDP2's weights are DTensors only between passes."""
    if type(weight) not in PLAIN and not (is_sharded(weight) and getattr(module, "_is_fsdp_managed_module", False)):
        return f"its weight is a {type(weight).__name__}"
    return _weight_obstacle(weight)


def _head_obstacle(module: Any) -> str:
    if refusal := _linear_obstacle(module) or _fusion_obstacle(module, module.weight):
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
            is_new = not isinstance(child, Swapped) and child is not None and not _linear_obstacle(child)
            return candidates[0], _NOT_YET if is_new else f"{name} {refusal}"
        if refusal := _fusion_obstacle(child, child.weight):  # type: ignore[union-attr, arg-type]
            return candidates[0], f"{name}: {refusal}"
    for roles in candidates:
        if mlp.verdict_of(module, roles).gate is not None:
            return roles, ""
    return candidates[0], mlp.verdict_of(module, candidates[0]).refusal


def _is_transformers(module: nn.Module) -> bool:
    """Or a wrapper that passes attributes on to such a model, as peft's does."""
    return hasattr(module, "get_output_embeddings")


def _output_layers(model: nn.Module) -> dict[nn.Module, nn.Module]:
    """Of each model that has one. A wrong guess only costs time, since lazy logits behave as any tensor."""
    heads = {}
    for owner in filter(_is_transformers, model.modules()):
        head = owner.get_output_embeddings()  # type: ignore[operator]
        if isinstance(head, nn.Module):
            heads[owner] = head
    if heads:
        return heads
    tables = [module for module in model.modules() if isinstance(module, nn.Embedding)]
    size = max((table.num_embeddings for table in tables), default=None)
    layers = [module for module in model.modules() if isinstance(module, nn.Linear) and module.out_features == size]
    tied = [layer for layer in layers if any(layer.weight is table.weight for table in tables)]
    return {model: (tied or layers)[-1]} if layers else {}


def _heads(outputs: dict[nn.Module, nn.Module]) -> set[nn.Module]:
    """An output layer may be a wrapper, such as peft's, around the head or copies of it."""
    heads: set[nn.Module] = set()
    for layer in outputs.values():
        sizes = {each: each.in_features * each.out_features for each in layer.modules() if isinstance(each, nn.Linear)}
        heads.update([each for each, size in sizes.items() if size == max(sizes.values())] if sizes else [layer])
    return heads


def _experts() -> Any:
    from ...transformers import _acceleration

    return _acceleration
