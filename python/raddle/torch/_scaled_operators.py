"""The operators of the fp8 products, dense and grouped. They have no derivatives."""

from typing import Any

import torch
from torch import Tensor

from .._native import torch_scaled
from .._options import Options
from .._scaled import Product, is_masked, result_shape
from ._context import may_bypass
from ._library import OPTIONS, declined, define

# The native module reads these in this order. Where the output's scale is a tensor, its number is not used.
_SCHEMA = (
    "Tensor a, Tensor b, Tensor scale_a, Tensor scale_b, Tensor? numbers, Tensor? bias, Tensor? output_scale_tensor, "
    f"float output_scale, str recipe, bool fast_accum, bool are_ends, bool padded, {OPTIONS}"
)
_TENSORS = ("a", "b", "scale_a", "scale_b", "sizes", "bias", "output_scale")


def product(
    call: Product, dtype: torch.dtype, options: Options, output_scale: float | Tensor = 1.0, wants_amax: bool = False
) -> list[Tensor]:
    """The result, and then amax if it is wanted."""
    arguments = _arguments(call, output_scale, options)
    run: Any = _kernel if may_bypass(*arguments[: len(_TENSORS)]) else _scaled
    results: list[Tensor] = run(dtype, wants_amax, *arguments)
    return results


def product_into(
    out: Tensor,
    accumulate: bool,
    call: Product,
    options: Options,
    output_scale: float | Tensor = 1.0,
    wants_amax: bool = False,
) -> list[Tensor]:
    amax = _new_amax(out) if wants_amax else None
    arguments = _arguments(call, output_scale, options)
    run: Any = _kernel_into if may_bypass(out, *arguments[: len(_TENSORS)]) else _scaled_into
    run(out, amax, accumulate, *arguments)
    return [out] if amax is None else [out, amax]


def _arguments(call: Product, output_scale: float | Tensor, options: Options) -> tuple[Any, ...]:
    scale = (output_scale, 1.0) if isinstance(output_scale, Tensor) else (None, output_scale)
    return (*call[:6], *scale, *call[6:], *options)


def _new_amax(like: Tensor) -> Tensor:
    return like.new_empty((), dtype=torch.float32)


def _run(out: Tensor, amax: Tensor | None, accumulate: bool, arguments: tuple[Any, ...]) -> None:
    if not torch_scaled(out, amax, accumulate, arguments):
        raise declined("scaled_matmul", out=out, **dict(zip(_TENSORS, arguments, strict=False)))


def _allocate(dtype: torch.dtype, wants_amax: bool, *arguments: Any) -> list[Tensor]:
    a, b, _, _, numbers = arguments[:5]
    result = a.new_empty(result_shape(a, b, numbers), dtype=dtype)
    return [result, _new_amax(result)] if wants_amax else [result]


def _kernel(dtype: torch.dtype, wants_amax: bool, *arguments: Any) -> list[Tensor]:
    results = _allocate(dtype, wants_amax, *arguments)
    if is_masked(arguments[0], arguments[4]):  # the library leaves the rows past a count untouched
        results[0].zero_()
    _run(results[0], results[1] if wants_amax else None, False, arguments)
    return results


def _kernel_into(out: Tensor, amax: Tensor | None, accumulate: bool, *arguments: Any) -> None:
    _run(out, amax, accumulate, arguments)
    torch.autograd.graph.increment_version(out)


def _refuse_backward(*_: Any) -> None:
    """Only an exported graph gets here, where PyTorch would otherwise just warn and drop the gradient."""
    raise RuntimeError("a gradient is wanted through an exported fp8 product, but it has none; train the module itself")


_scaled = define("_scaled", f"(ScalarType out_dtype, bool wants_amax, {_SCHEMA}) -> Tensor[]", _kernel, _allocate)
_scaled_into = define(
    "_scaled_into",
    f"(Tensor(a!) out, Tensor(b!)? amax, bool accumulate, {_SCHEMA}) -> ()",
    _kernel_into,
    lambda *_: None,
)
torch.library.register_autograd(_scaled, _refuse_backward)
