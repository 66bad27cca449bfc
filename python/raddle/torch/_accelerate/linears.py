"""Tells which modules are linear layers that raddle may stand in for, and which of them are heads."""

from collections.abc import Container
from typing import Any

from torch import nn
from torch.nn.utils import parametrize

from .._checks import FLOAT_TYPES
from .._kinds import is_foreign
from .._linear import Linear
from .swapping import Swapped

_LEAST_OUTPUTS = 8  # fewer, as in a gate or a classifier, gain nothing and need kernels that do not ship


def is_linear(module: nn.Module) -> bool:
    """Includes layers that stand in for one, such as GPT-2's Conv1D, so that the report names them."""
    weight = module._parameters.get("weight")
    is_matrix = weight is not None and weight.dim() == 2 and not isinstance(module, (nn.Embedding, nn.EmbeddingBag))
    return isinstance(module, nn.Linear) or is_matrix


def obstacle(module: Any) -> str:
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


def reason_to_leave(module: Any, adapters: Container[nn.Module] = ()) -> str:
    """An obstacle, or why a layer that could be swapped is better left to PyTorch."""
    if module in adapters:
        return "it is a LoRA adapter"
    if refusal := obstacle(module):
        return refusal
    return f"it has fewer than {_LEAST_OUTPUTS} outputs" if module.out_features < _LEAST_OUTPUTS else ""


def adapters_of(model: nn.Module) -> set[nn.Module]:
    """peft's own layers. They stay PyTorch's, as they do when they are added after `accelerate`."""
    holders = [
        getattr(layer, name)
        for layer in model.modules()
        for name in getattr(layer, "adapter_layer_names", ())
        if name.startswith("lora_")
    ]
    return {module for holder in holders for module in holder.modules()}


def weight_obstacle(weight: Any) -> str:
    if weight.dtype not in FLOAT_TYPES:
        return f"its weight is {weight.dtype}"
    if is_foreign(weight):
        return f"its weight is a {type(weight).__name__} on {weight.device}"
    return ""


def is_transformers(module: nn.Module) -> bool:
    """Or a wrapper that passes attributes on to such a model, as peft's does."""
    return hasattr(module, "get_output_embeddings")


def output_layers(model: nn.Module) -> dict[nn.Module, nn.Module]:
    """Of each model that has one. A wrong guess only costs time, since lazy logits behave as any tensor."""
    heads = {}
    for owner in filter(is_transformers, model.modules()):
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


def heads_of(outputs: dict[nn.Module, nn.Module]) -> set[nn.Module]:
    """An output layer may be a wrapper, such as peft's, around the head or copies of it."""
    heads: set[nn.Module] = set()
    for layer in outputs.values():
        sizes = {each: each.in_features * each.out_features for each in layer.modules() if isinstance(each, nn.Linear)}
        heads.update([each for each, size in sizes.items() if size == max(sizes.values())] if sizes else [layer])
    return heads
