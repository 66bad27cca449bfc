"""The operators of the fp8 products, dense and grouped. They have no derivatives."""

from typing import Any

import torch
from torch import Tensor

from .._groups import padded_extent
from .._native import torch_gemm
from .._options import Options
from .._scaled import Product, blocks_in, result_shape
from ._calls import Gemm, Scaling
from ._checks import wants_gradient
from ._context import may_bypass
from ._library import OPTIONS, defer_refusal, define, options_in
from ._tools import describe_gemm, gemm_flops

# Where the output's scale is a tensor, its number is not used.
_SCHEMA = (
    "Tensor a, Tensor b, Tensor scale_a, Tensor scale_b, Tensor? numbers, Tensor? bias, Tensor? output_scale_tensor, "
    f"float output_scale, str recipe, bool fast_accum, bool are_ends, bool padded, {OPTIONS}"
)
_TENSORS = 7  # how many of the first are
_RECIPE = 8  # its place there


def product(
    call: Product,
    dtype: torch.dtype,
    options: Options,
    output_scale: float | Tensor | None = None,
    wants_amax: bool = False,
    tokens: int | None = None,
) -> list[Tensor]:
    """The result, and then amax if it is wanted. A weight gradient of roomy factors must be given its `tokens`."""
    arguments = _arguments(call, output_scale, options)
    tensors = arguments[:_TENSORS]
    run: Any = _kernel if may_bypass(*tensors) and not wants_gradient(*tensors) else _scaled
    results: list[Tensor] = run(dtype, wants_amax, *arguments, tokens=tokens)
    return results


def product_into(
    out: Tensor,
    accumulate: bool,
    call: Product,
    options: Options,
    output_scale: float | Tensor | None = None,
    wants_amax: bool = False,
) -> list[Tensor]:
    amax = _new_amax(out) if wants_amax else None
    arguments = _arguments(call, output_scale, options)
    run: Any = _kernel_into if may_bypass(out, *arguments[:_TENSORS]) else _scaled_into
    run(out, amax, accumulate, *arguments)
    return [out] if amax is None else [out, amax]


def _arguments(call: Product, output_scale: float | Tensor | None, options: Options) -> tuple[Any, ...]:
    # A float that is a parameter's default would be symbolic in a dynamic graph, which is then traced twice.
    scale = (output_scale, 1.0) if output_scale is None or isinstance(output_scale, Tensor) else (None, output_scale)
    return (*call[:6], *scale, *call[6:], *options)


def _new_amax(like: Tensor) -> Tensor:
    return like.new_empty((), dtype=torch.float32)


def _run(
    out: Tensor | None, dtype: torch.dtype, amax: Tensor | None, accumulate: bool, arguments: tuple[Any, ...]
) -> Tensor:
    a, b, scale_a, scale_b, numbers, bias, scale_tensor, scale, recipe, fast_accum, are_ends, padded = arguments[:-4]
    scaling = Scaling(
        scale_a, scale_b, recipe, fast_accum, padded, scale if scale_tensor is None else scale_tensor, amax
    )
    c, beta = (out, 1.0) if accumulate else (None, 0.0)
    return torch_gemm(
        Gemm(a, b, out, dtype, options_in(arguments), c, bias, 1.0, beta, None, numbers, are_ends, scaling)
    )


def _allocate(dtype: torch.dtype, wants_amax: bool, *arguments: Any, tokens: int | None = None) -> list[Tensor]:
    a, b, _, _, numbers = arguments[:5]
    result = a.new_empty(result_shape(a, b, numbers), dtype=dtype)
    return [result, _new_amax(result)] if wants_amax else [result]


def _kernel(dtype: torch.dtype, wants_amax: bool, *arguments: Any, tokens: int | None = None) -> list[Tensor]:
    if tokens is not None:
        arguments = _without_room(tokens, *arguments)
    amax = _new_amax(arguments[0]) if wants_amax else None
    result = _run(None, dtype, amax, False, arguments)
    return [result] if amax is None else [result, amax]


def _without_room(tokens: int, *arguments: Any) -> tuple[Any, ...]:
    a, b, scale_a, scale_b, numbers = arguments[:5]
    depth = tokens if numbers is None else padded_extent(tokens, numbers.shape[0])
    if a.shape[-1] > depth:
        a, b = a[..., :depth], b[..., :depth, :]
    if arguments[_RECIPE] == "block_1d" and scale_a.shape[-1] > (blocks := blocks_in(depth)):
        scale_a, scale_b = scale_a[..., :blocks], scale_b[..., :blocks, :]
    return a, b, scale_a, scale_b, *arguments[4:]


def _flops(dtype: torch.dtype, wants_amax: bool, *arguments: Any, tokens: int | None = None) -> int:
    a, b, _, _, numbers = arguments[:5]
    return gemm_flops(a, b, numbers) if tokens is None else 2 * a.shape[0] * tokens * b.shape[1]


def _kernel_into(out: Tensor, amax: Tensor | None, accumulate: bool, *arguments: Any) -> None:
    _run(out, out.dtype, amax, accumulate, arguments)
    torch.autograd.graph.increment_version(out)


_scaled = define(
    "_scaled",
    f"(ScalarType out_dtype, bool wants_amax, {_SCHEMA}, *, SymInt? tokens=None) -> Tensor[]",
    _kernel,
    _allocate,
)
_scaled_into = define(
    "_scaled_into",
    f"(Tensor(a!) out, Tensor(b!)? amax, bool accumulate, {_SCHEMA}) -> ()",
    _kernel_into,
    lambda *_: None,
)
defer_refusal(
    _scaled,
    "a gradient is wanted through an fp8 GEMM, but it has none; train through the recipe of Linear or grouped_matmul "
    "(not exported: train the module itself), or detach the operands",
)
describe_gemm(_scaled, lambda dtype, wants_amax, a, b, scale_a, scale_b, numbers, *_: (a, b, numbers, None), _flops)
describe_gemm(_scaled_into, lambda out, amax, accumulate, a, b, scale_a, scale_b, numbers, *_: (a, b, numbers, None))
