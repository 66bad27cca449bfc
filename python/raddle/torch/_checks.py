"""What the public functions do with their tensors before the operators get them."""

import numbers
from typing import Any

import torch
from torch import Tensor

from .._arguments import TYPE_NAMES, check_flag
from .._broadcast import Shape, text
from ._context import has_forward_mode, has_func_transform, is_strided

TYPES = tuple(getattr(torch, name) for name in TYPE_NAMES)
FLOAT_TYPES = (torch.float16, torch.bfloat16, torch.float32)  # that every operation takes
INDEX_TYPES = (torch.int64, torch.int32)


class AutogradError(ValueError, RuntimeError):
    """A refusal that PyTorch's own operators make too. Theirs are RuntimeErrors, and raddle's are ValueErrors."""


def check_dense(operation: str, name: str, tensor: object, first: Tensor, first_name: str) -> None:
    """Checks all but the element type. `first` decides the device."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{operation}: {name} is a {type(tensor).__name__}, but it must be a torch.Tensor")
    if not is_strided(tensor):
        raise TypeError(
            f"{operation}: {name} is sparse, nested or otherwise not strided, but it must be a dense tensor"
        )
    if tensor is not first and tensor.device != first.device:
        raise ValueError(
            f"{operation}: {name} is on {tensor.device} and {first_name} is on {first.device}, but all must be on one "
            "device"
        )


def check_all_dense(operation: str, tensors: list[tuple[str, Any]], optional: list[tuple[str, Any]]) -> None:
    """The first decides the device."""
    first_name, first = tensors[0]
    for name, tensor in tensors + [(name, x) for name, x in optional if x is not None]:
        check_dense(operation, name, tensor, first, first_name)


def sum_type(dtype: torch.dtype) -> torch.dtype:
    """In which floats of this type are summed and scaled."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def scalar(operation: str, name: str, value: object, first: Tensor, first_name: str) -> float | Tensor:
    if isinstance(value, (float, int, numbers.Real, torch.SymFloat, torch.SymInt)):
        return float(value)
    if not isinstance(value, Tensor) or value.is_complex():
        raise TypeError(f"{operation}: {name} is {value!r}, but it must be a real number or a tensor that holds one")
    if value.numel() != 1:
        raise ValueError(f"{operation}: {name} is {text(value.shape)}, but it must have one element")
    result = value.reshape(()).to(sum_type(first.dtype))
    check_dense(operation, name, result, first, first_name)
    return result


def result_type(operation: str, default: torch.dtype, out: Tensor | None, out_dtype: object) -> torch.dtype:
    if out_dtype is None:
        return default if out is None else out.dtype
    if not isinstance(out_dtype, torch.dtype):
        raise TypeError(f"{operation}: out_dtype is {out_dtype!r}, but it must be a torch.dtype")
    if out is not None and out.dtype != out_dtype:
        raise TypeError(f"{operation}: out is {out.dtype} and out_dtype is {out_dtype}, but they must agree")
    return out_dtype


def wants_gradient(*inputs: object) -> bool:
    if torch.is_grad_enabled():
        for x in inputs:
            if x is not None and isinstance(x, Tensor) and x.requires_grad:  # isinstance is slow to say no
                return True
    return False


def is_read_only(out: Tensor) -> bool:
    return out.is_inference() and not torch.is_inference_mode_enabled()


def check_out(operation: str, out: Tensor, shape: Shape, inputs: tuple[object, ...], name: str = "out") -> None:
    if tuple(out.shape) != shape:
        raise ValueError(
            f"{operation}: {name} is {text(out.shape)}, but it must have the result's shape, {text(shape)}"
        )
    if wants_gradient(out, *inputs):
        raise ValueError(
            f"{operation}: an argument requires a gradient, but none flows through {name}; use torch.no_grad()"
        )
    if torch.compiler.is_compiling():
        return
    if is_read_only(out):
        raise AutogradError(
            f"{operation}: {name} is an inference tensor, but those can be written only inside torch.inference_mode()"
        )
    if out.is_neg() or out.is_conj():
        raise ValueError(f"{operation}: {name} is a lazily negated or conjugated view, but it must be plain memory")
    if has_func_transform() or has_forward_mode():
        raise ValueError(
            f"{operation}: {name} is given, but torch.func and forward-mode differentiation cannot follow it"
        )


def check_accumulate(operation: str, accumulate: object, out: Tensor | None) -> None:
    check_flag(operation, "accumulate", accumulate)
    if accumulate and out is None:
        raise ValueError(f"{operation}: accumulate is True, but there is no out to add to")
