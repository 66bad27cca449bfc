"""Chooses the weights that `accelerate` quantises, and packs them."""

import collections
import re
import statistics
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._context import PLAIN
from .._packed import modules
from .._packed.holder import PackedModule
from .._packed.layout import Format
from .._packed.rounding import quantize_weight
from . import linears

MIN_EXTENT = 16  # of a linear layer. A narrower one is a gate or a score, and packing pads it
_TASK_HEADS = ("score", "classifier", "classification_head", "qa_outputs")


class Choice(NamedTuple):
    """Of a weight that is not packed yet. It does not refer to the weight, which is freed as soon as it is packed."""

    path: str  # as in `named_parameters`
    module: nn.Module
    name: str
    refusal: str  # why it stays as it is


def pack(model: nn.Module, format: Format) -> None:
    """Every refusal comes before the first change."""
    all_choices = list(choices(model))
    chosen = [choice for choice in all_choices if not choice.refusal]
    if not chosen:
        _check_has(model, format, all_choices)
    for name, module in model.named_modules():
        if getattr(module, "merged_adapters", None):
            raise ValueError(f"accelerate: {name} has a merged adapter; call unmerge_adapter or merge_and_unload first")
    is_skeleton = all(x.is_meta for x in model.parameters())
    for choice in chosen:
        _check_values(choice.path, getattr(choice.module, choice.name), is_skeleton)
    for _, module, name, _ in chosen:
        modules.set_packed(module, name, quantize_weight(modules.matrices_of(module, name), format))


def _check_has(model: nn.Module, format: Format, left: list[Choice]) -> None:
    formats = {
        each for module in model.modules() if isinstance(module, PackedModule) for each in module._raddle_formats()
    }
    if format in formats:
        return
    reason = "it has no linear layer or experts"
    if left:
        commonest = statistics.mode(choice.refusal for choice in left)
        reason = f"{next(each.path for each in left if each.refusal == commonest)}, for one, stays: {commonest}"
    if formats:
        reason = f"its weights are {' and '.join(sorted(formats))} already, and are never rounded twice"
    raise ValueError(f"accelerate: weights is {format!r}, but the model has nothing to quantise: {reason}")


def _check_values(path: str, weight: Tensor, is_skeleton: bool) -> None:
    if weight.is_meta:
        if not is_skeleton:
            raise ValueError(
                f"accelerate: {path} is on the meta device, so it has no values to quantise; load it first"
            )
    elif weight.numel() > 0 and not bool(torch.stack([weight.amin(), weight.amax()]).isfinite().all()):
        raise ValueError(f"accelerate: {path} holds NaN or infinity, so it cannot be quantised")


def choices(model: nn.Module) -> Iterator[Choice]:
    """For each matrix, or stack of them, that is a module's own parameter."""
    places = collections.Counter(_place(x) for _, x in model.named_parameters(remove_duplicate=False))
    kept = _kept(model)
    for prefix, module in model.named_modules():
        for name, weight in module._parameters.items():
            if weight is None or nn.parameter.is_lazy(weight) or weight.dim() < 2 or name.endswith("bias"):
                continue
            refusal = kept.get(module) or _obstacle(module, name, weight)
            refusal = refusal or ("it is tied to another weight" if places[_place(weight)] > 1 else "")
            yield Choice(f"{prefix}.{name}" if prefix else name, module, name, refusal)


def _place(weight: Tensor) -> object:
    has_memory = type(weight) in PLAIN and weight.layout is torch.strided and not weight.is_meta and weight.numel() > 0
    return (weight.device, weight.data_ptr()) if has_memory else id(weight)


def _obstacle(module: Any, name: str, weight: Tensor) -> str:
    if refusal := modules.obstacle(module, name):
        return refusal
    if type(weight) not in PLAIN:
        return f"it is a {type(weight).__name__}"
    if refusal := linears.weight_obstacle(weight):
        return refusal
    if isinstance(module, nn.Linear):
        return "it is too narrow to gain" if min(weight.shape) < MIN_EXTENT else ""
    from ...transformers._packed_experts import is_fused

    return "" if is_fused(module) else "moe_experts cannot run it, so every call would expand it"


def _kept(model: nn.Module) -> dict[nn.Module, str]:
    """The modules whose place in the model keeps them as they are, and why."""
    kept = dict.fromkeys(linears.heads_of(linears.output_layers(model)), "it is the head")

    def keep(module: nn.Module, reason: str) -> None:
        for each in module.modules():
            kept.setdefault(each, reason)

    for module in model.modules():
        if isinstance(module, (nn.Embedding, nn.EmbeddingBag)):
            keep(module, "it is an embedding")
        if hasattr(module, "_rescale_layers") and getattr(module.config, "rescale_every", 0) > 0:
            keep(module, "the model rescales its weights in place")
        if getattr(vars(module).get("_hf_hook"), "offload", False):
            keep(module, "it is offloaded")
        count = _count_of_experts(module)
        for name, child in module.named_children():
            if name == "modules_to_save" or ("base_layer" in module._modules and name != "base_layer"):
                keep(child, "it belongs to an adapter")
            elif _is_router(name, child, count):
                keep(child, "it is a router")
            elif name in _TASK_HEADS and linears.is_transformers(module):
                keep(child, "it is the head")
    return kept


def _count_of_experts(block: nn.Module) -> int | None:
    experts: Any = block._modules.get("experts")
    experts = experts.get_base_layer() if hasattr(experts, "get_base_layer") else experts
    return (
        len(experts) if isinstance(experts, (nn.ModuleList, nn.ModuleDict)) else getattr(experts, "num_experts", None)
    )


def _is_router(name: str, module: nn.Module, count: int | None) -> bool:
    """Rounding one would send tokens to other experts. `count` is that of the experts beside it, if there are any."""
    if "router" in name or type(module).__name__.endswith("Router"):
        return True
    if count is None or name == "experts":
        return False
    outputs = [each.out_features for each in module.modules() if isinstance(each, nn.Linear)]
    return outputs == [count] or re.fullmatch("gate|gating|wg", name) is not None
