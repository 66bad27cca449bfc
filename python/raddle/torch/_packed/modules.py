"""Puts a packed weight in the place of a module's parameter."""

import sys
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from ..._broadcast import text
from .._accelerate import linears, swapping
from .holder import PackedModule, dense_attribute
from .linear import linear
from .weight import PackedWeight


class PackedLinear(PackedModule):
    weight = dense_attribute("weight")

    def forward(self, input: Tensor) -> Tensor:
        parameters = self._parameters
        bias: Any = parameters["bias"] if "bias" in parameters else self.bias  # noqa: SIM401
        return linear(input, self._raddle_packed("weight"), bias)


def packed_of(module: nn.Module, name: str = "weight") -> PackedWeight | None:
    """None unless the weight of that name is packed."""
    return module._raddle_detached(name) if isinstance(module, PackedModule) and name in module._raddle_slots else None


def matrices_of(module: nn.Module, name: str) -> Tensor:
    """[N,K] or [E,N,K]: a weight without an `obstacle`, with its axes in a packed weight's order."""
    dense: Tensor = getattr(module, name)
    return dense.mT if dense.dim() == 3 and module.is_transposed else dense


def packed_shape(module: nn.Module, name: str) -> torch.Size:
    return matrices_of(module, name).shape


def obstacle(module: nn.Module, name: str) -> str:
    """Why the module could not run with this weight packed, or nothing."""
    kind: Any = getattr(module, "_raddle_class", type(module))
    if not isinstance(module, nn.Linear) and not is_experts(module):
        return f"{kind.__name__} is neither a linear layer nor transformers' experts"
    if "forward" in vars(module):
        return "its forward pass has been replaced"
    if parametrize.is_parametrized(module):
        return "it is parametrised"
    if isinstance(module, PackedModule) and name in module._raddle_slots:
        return ""
    if getattr(module, "_is_fsdp_managed_module", False):
        return "FSDP manages its parameters"
    if module._parameters.get(name) is None:
        return f"it has no parameter called {name}"
    if not isinstance(module, nn.Linear):
        return str(_experts().obstacle(module, name))
    if refusal := linears.obstacle(module):
        return refusal
    if getattr(module, "recipe", None) is not None:
        return "it has a recipe of its own"
    return "" if name == "weight" and module.weight.dim() == 2 else f"{name} is not its matrix"


def set_packed(module: nn.Module, name: str, weight: PackedWeight) -> None:
    """Replaces the parameter `name`, which may be on the meta device, or an earlier packed weight.

    That is the `weight` of a linear layer, or a projection of transformers' experts. `weight` is [N,K] or [E,N,K],
    whichever way the class stores its dense weights, with the outputs in the class's order. It stays on its device.

    Raises:
        TypeError, ValueError: The module cannot run with this weight, and is as it was.
    """
    if not isinstance(weight, PackedWeight):
        raise TypeError(f"set_packed: weight is a {type(weight).__name__}, but it must be a PackedWeight")
    label = f"{name} of {type(module).__name__}"
    if refusal := obstacle(module, name):
        raise ValueError(f"{label} cannot be packed: {refusal}")
    if weight.shape != (shape := packed_shape(module, name)):
        raise ValueError(f"{label} is {text(shape)}, but the packed weight is {text(weight.shape)}")
    if not isinstance(module, PackedModule):
        dtype = getattr(module, name).dtype
        dtype = dtype if dtype.is_floating_point and dtype.itemsize > 1 else torch.bfloat16
        if isinstance(module, swapping.Swapped):
            swapping.restore(module)
        mixin = PackedLinear if isinstance(module, nn.Linear) else _experts().PackedExperts
        swapping.swap(module, mixin, _raddle_slots={}, _raddle_dtype=dtype)
    module._raddle_hold(name, weight)  # type: ignore[operator]


def is_experts(module: nn.Module) -> bool:
    return "transformers" in sys.modules and "has_gate" in vars(module) and _experts().is_experts(module)


def _experts() -> Any:
    from ...transformers import _packed_experts

    return _packed_experts
