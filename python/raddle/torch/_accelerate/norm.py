"""Recognises an RMS norm by what its forward pass computes, and runs it as PyTorch's fused kernel."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._context import PLAIN, has_autocast, has_forward_mode, has_func_transform, is_strided
from .._moe import FLOATS
from .._probing.findings import finding_of
from .._probing.hooks import is_pytorchs
from .._probing.norms import Norm, find_norm
from .._probing.reads import Reader, self_contained
from .swapping import Swapped


class Verdict(NamedTuple):
    norm: Norm | None
    refusal: str  # why there is none


class RMSNorm(Swapped):
    """A compiler gets the module's own code, which it can fuse with its neighbours."""

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling() and len(arguments) == 1 and not keywords:
            result = _fused(self, arguments[0])
            if result is not None:
                return result
        return super().forward(*arguments, **keywords)

    def _raddle_role(self) -> str:
        return "rms_norm"


def has_kernel(x: Tensor) -> bool:
    """Elsewhere `rms_norm` is as many operators as the module's own code."""
    return x.is_cuda


def _fused(module: RMSNorm, x: Tensor) -> Tensor | None:
    """Modes do not decide: a checkpoint must save the same tensors in its second pass, which may run outside them."""
    weight: Any = module.weight if "weight" in module._parameters else None  # a proxy under torch.fx
    if type(x) not in PLAIN or type(weight) not in PLAIN or not (has_kernel(x) and has_kernel(weight)):
        return None
    if has_func_transform() or has_forward_mode() or torch._C._is_tracing() or not is_strided(x):
        return None
    dtype = x.dtype
    if dtype is not weight.dtype or dtype not in FLOATS or not x.numel():
        return None
    if not x.dim() or weight.shape != (x.shape[-1],):
        return None
    norm = finding_of(module, module._raddle_class.forward, None, _probe)[0].norm
    if norm is None:
        return None
    if has_autocast():  # under which some releases return float32
        with torch._C._DisableAutocast():
            return _in_storage_order(norm, x, weight)
    return _in_storage_order(norm, x, weight)


def _in_storage_order(norm: Norm, x: Tensor, weight: Tensor) -> Tensor | None:
    """The module's result has its axes in the input's storage order, on which a later `view` may rely."""
    if x.is_contiguous():
        return norm.apply(x, weight)
    strides, axes = x.stride(), range(x.dim())
    order = sorted(axes, key=strides.__getitem__, reverse=True)
    if order[-1] != axes[-1] or 0 in strides:
        return None
    return norm.apply(x.permute(order).contiguous(), weight).permute([order.index(axis) for axis in axes])


def is_candidate(module: nn.Module) -> bool:
    """Whether all that it holds is a vector named `weight`. PyTorch's own layers are already fused."""
    parameters = {name: x.dim() for name, x in module._parameters.items() if x is not None}
    return parameters == {"weight": 1} and not module._modules and not is_pytorchs(type(module).forward)


def verdict_of(module: nn.Module) -> Verdict:
    return finding_of(module, getattr(module, "_raddle_class", type(module)).forward, None, _probe)[0]


def _probe(reader: Reader, forward: Callable[..., Any], _: None) -> Verdict:
    try:
        self_contained(forward)  # type: ignore[arg-type]
        return Verdict(find_norm(lambda x, weight: forward(reader.proxy(self_contained, {"weight": weight}), x)), "")
    except Exception as error:
        return Verdict(None, f"its forward pass is not an RMS norm's: {error}")
