"""Copies of modules that a dry run can call. Their tensors are on the CPU, and take no memory until written."""

import collections
from typing import Any

import torch
from torch import Tensor, nn

from .._checks import FLOAT_TYPES
from .._context import PLAIN
from .._kinds import is_sharded

_WORD_BYTES = 16  # kernels depend on an address only modulo this


def can_stand_in(module: nn.Module) -> bool:
    """Another library's tensor subclass decides for itself what runs."""
    return all(type(x) in PLAIN or is_sharded(x) for x in module.parameters())


def stand_in(module: nn.Module, dtype: torch.dtype | None) -> Any:
    """It has the module's class and settings, but none of its hooks. With a `dtype`, its float parameters have that."""
    twin: Any = object.__new__(type(module))
    state = vars(twin)
    for name, value in vars(module).items():
        is_hooks = "_hooks" in name and isinstance(value, dict)
        state[name] = collections.OrderedDict() if is_hooks else value
    for name in ("forward", "_compiled_call_impl"):  # which would call the original
        state.pop(name, None)
    state["_parameters"] = {
        name: None if x is None else nn.Parameter(_unwritten(x, _type_of(module, name, dtype)), x.requires_grad)
        for name, x in module._parameters.items()
    }
    state["_buffers"] = {name: None if x is None else _unwritten(x, None) for name, x in module._buffers.items()}
    state["_modules"] = {name: None if x is None else stand_in(x, dtype) for name, x in module._modules.items()}
    return twin


def _type_of(module: nn.Module, name: str, dtype: torch.dtype | None) -> torch.dtype | None:
    """A weight has the type that autocast would give it, since the cast would write all of it. fp8 takes it uncast."""
    is_weight = "bias" not in name and "scale" not in name
    has_recipe = isinstance(module, nn.Linear) and any(vars(module).get(each) for each in ("recipe", "_raddle_recipe"))
    is_cast = torch.is_autocast_enabled("cpu") and is_weight and not has_recipe
    return torch.get_autocast_dtype("cpu") if is_cast else dtype


def _unwritten(like: Tensor, dtype: torch.dtype | None) -> Tensor:
    dtype = dtype if dtype is not None and like.dtype in FLOAT_TYPES else like.dtype
    offset = 0 if is_sharded(like) else int(like.storage_offset()) % _WORD_BYTES
    reach = sum((extent - 1) * stride for extent, stride in zip(like.shape, like.stride(), strict=True))
    memory = torch.empty(offset + max(reach, 0) + 1, dtype=dtype, device="cpu")
    return memory.as_strided(like.shape, like.stride(), offset)


def likeness(module: nn.Module) -> tuple[object, ...]:
    """Modules that have the same one need the same kernels. Integers are left out, since they number the layers."""
    return tuple(
        (
            type(part),
            *[(name, x) for name, x in vars(part).items() if isinstance(x, (str, float, bool))],
            *getattr(part, "_raddle_slots", {}).values(),
            *[_form(x) for x in part._parameters.values() if x is not None],
        )
        for part in module.modules()
    )


def _form(x: Tensor) -> tuple[object, ...]:
    return x.shape, x.stride(), x.dtype, x.requires_grad, x.storage_offset() % _WORD_BYTES
