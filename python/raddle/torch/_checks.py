"""What the public functions do with their tensors before the operators get them."""

import torch
from torch import Tensor

from .._arguments import TYPE_NAMES, unknown_type
from .._broadcast import Shape, text
from ._context import has_forward_mode, has_func_transform

TYPES = tuple(getattr(torch, name) for name in TYPE_NAMES)


def check_dense(operation: str, name: str, tensor: object, first: Tensor, first_name: str) -> None:
    """Checks all but the element type. `first` decides the device."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{operation}: {name} is a {type(tensor).__name__}, but it must be a torch.Tensor")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(
            f"{operation}: {name} is sparse, nested or otherwise not strided, but it must be a dense tensor"
        )
    if tensor.device != first.device:
        raise ValueError(
            f"{operation}: {name} is on {tensor.device} and {first_name} is on {first.device}, but all must be on one "
            "device"
        )


def autocast(factor: Tensor) -> Tensor:
    """C and the bias keep their types: the epilogue reads any."""
    device = factor.device.type
    if factor.is_floating_point() and device != "meta" and torch.is_autocast_enabled(device):
        return factor.to(torch.get_autocast_dtype(device))
    return factor


def result_type(operation: str, a: Tensor, out: Tensor | None, out_dtype: torch.dtype | None) -> torch.dtype:
    if out_dtype is None:
        return out.dtype if out is not None else torch.int32 if a.dtype == torch.int8 else a.dtype
    if not isinstance(out_dtype, torch.dtype):
        raise TypeError(f"{operation}: out_dtype is {out_dtype!r}, but it must be a torch.dtype")
    if out_dtype not in TYPES:
        raise unknown_type(operation, "out_dtype", out_dtype)
    if out is not None and out.dtype != out_dtype:
        raise TypeError(f"{operation}: out is {out.dtype} and out_dtype is {out_dtype}, but they must agree")
    return out_dtype


def check_out(operation: str, out: Tensor, shape: Shape, inputs: tuple[Tensor | float | None, ...]) -> None:
    if tuple(out.shape) != shape:
        raise ValueError(f"{operation}: out is {text(out.shape)}, but it must have the result's shape, {text(shape)}")
    if torch.is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in (out, *inputs)):
        raise ValueError(
            f"{operation}: an argument requires a gradient, but none flows through out; use torch.no_grad()"
        )
    if not torch.compiler.is_compiling() and out.is_neg():
        raise ValueError(f"{operation}: out is a lazily negated view, but it must be plain memory")
    if not torch.compiler.is_compiling() and (has_func_transform() or has_forward_mode()):
        raise ValueError(f"{operation}: out is given, but torch.func and forward-mode differentiation cannot follow it")
