"""Finds whether a function is an RMS norm over the last axis, by comparing values and gradients."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from .probes import Operators, is_near
from .reads import UnwatchableError

Function = Callable[[Tensor, Tensor], Tensor]  # of the input and the weight

_WIDTH = 24
_SCALES = (0.0, 1e-12, 1e-6, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0, 300.0, 1e4, 1e12)  # of the probe's rows
_HALVES = (torch.bfloat16, torch.float16)


class Norm(NamedTuple):
    eps: float
    adds_one: bool  # to the weight, as in Gemma

    def apply(self, x: Tensor, weight: Tensor) -> Tensor:
        """Both have one type. In 16 bits, the sum with 1 would lose most of a small weight."""
        shape = [weight.numel()]  # which PyTorch parses faster than a torch.Size
        if self.adds_one:
            return functional.rms_norm(x.float(), shape, weight.float() + 1, self.eps).to(x.dtype)
        return functional.rms_norm(x, shape, weight, self.eps)


def find_norm(own: Function) -> Norm:
    """Raises an error that says why, if there is none."""
    ones = torch.ones(2, _WIDTH, dtype=torch.float32), torch.ones(_WIDTH, dtype=torch.float32)
    with Operators() as seen, _Arithmetic():
        own(*ones)
    for eps, adds_one in itertools.product(sorted(seen.numbers), (False, True)):
        if _matches(own, Norm(eps, adds_one)):
            return Norm(eps, adds_one)
    raise ValueError("its values, gradients or types differ")


def _matches(own: Function, norm: Norm) -> bool:
    generator = torch.Generator().manual_seed(0)
    rows, grad, weights = torch.randn(3, len(_SCALES), _WIDTH, generator=generator, dtype=torch.float32)
    rows, weight = rows * rows.new_tensor(_SCALES)[:, None], weights[0]
    for shape in ((-1, _WIDTH), (2, -1, _WIDTH), (2, 2, -1, _WIDTH)):
        got, want = (_results(each, rows.view(shape), weight, grad.view(shape)) for each in (own, norm.apply))
        if not all(map(_is_alike, got, want)):
            return False
    for dtype, has_gradient in itertools.product((torch.float32, *_HALVES), (False, True)):
        x, factors = rows.clamp(-6e4, 6e4).to(dtype), weight.to(dtype)
        with torch.set_grad_enabled(has_gradient), _Arithmetic():
            values = own(x, factors)
        if not _is_alike(values, norm.apply(x, factors)):
            return False
    return True


def _results(function: Function, x: Tensor, weight: Tensor, grad: Tensor) -> tuple[Tensor, ...]:
    inputs = x.clone().requires_grad_(), weight.clone().requires_grad_()
    values = function(*inputs)
    return values.detach(), *torch.autograd.grad(values, inputs, grad)


def _is_alike(got: Tensor, want: Tensor) -> bool:
    """To within a few roundings of each row's largest element."""
    if got.shape != want.shape or got.dtype != want.dtype:
        return False
    form = torch.finfo(want.dtype)
    return is_near(got.double(), want.double(), 4 * form.eps * (want.double().abs().amax(-1, True) + form.tiny))


_CASTS = ("to", "float", "type", "type_as")
_PRODUCTS = ("mul", "__mul__", "__rmul__")
_OTHERS: tuple[str, ...] = (
    "add",
    "__add__",
    "__radd__",
    "div",
    "__truediv__",
    "__rtruediv__",
    "__rdiv__",
    "reciprocal",
)
_OTHERS += ("pow", "__pow__", "square", "sqrt", "rsqrt", "mean")


class _Arithmetic(TorchFunctionMode):
    """Stops at whatever a probe's values would not show.

    Code that asks for a shape or a device may branch on it. Only casts and products may give 16 bits, since autocast
    changes the type of the others.
    """

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        if name not in ("dtype", *_CASTS, *_PRODUCTS, *_OTHERS):
            raise UnwatchableError(f"it uses {name}")
        result = function(*args, **kwargs or {})
        if name in _OTHERS and result.dtype in _HALVES:
            raise UnwatchableError(f"it computes {name} in 16 bits")
        return result
