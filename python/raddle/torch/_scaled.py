"""The public fp8 products: checks, in front of the operators."""

from typing import Any

import torch
from torch import Tensor

from .. import _scaled
from .._arguments import Recipe
from .._groups import Argument, check_float, numbers_argument
from .._scaled import Factor, Product
from ._checks import check_accumulate, check_all_dense, check_out, result_type, scalar, wants_gradient
from ._context import has_forward_mode
from ._host_numbers import checked_groups
from ._options import current
from ._scaled_operators import product, product_into


def scaled_matmul(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    *,
    recipe: Recipe,
    fast_accum: bool = False,
    bias: Tensor | None = None,
    output_scale: float | Tensor | None = None,
    return_amax: bool = False,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Any:
    """Returns `(a * scale_a) @ (b * scale_b) + bias`, accumulated in float32 and rounded once.

    It has no derivative. A Parameter may be quantised and multiplied for inference, since the error comes only when a
    backward pass reaches the call. `torch.vmap` raises an error.

    Args:
        a, b: [M,K] and [K,N], either or both with a batch axis; float8_e4m3fn or float8_e5m2 in any pairing. Any
            strides are taken, but an operand that is not contiguous along K is copied first.
        scale_a, scale_b: float32, or a narrower float type that each call converts, with any strides. A batched operand
            has scales for each matrix, or one set for all.
        recipe: With k and n for K and N over 128, rounded up, the scales are one element each ("tensor"), [M,1] and
            [1,N] ("row"), [M,k] and [k,n] ("block"), or [M,k] and [k,N] ("block_1d").
        fast_accum: Leave whole sums to the tensor cores, which keep about 14 bits. Block recipes ignore it.
        bias: [N] or [1,N] for a value for each column, or [M,1] for each row. It may be batched.
        output_scale: Multiplies an fp8 result before it is rounded: a number, or a tensor of one element.
        return_amax: Return a pair: the result, and its largest magnitude before `output_scale`, as a float32 scalar.
        out: Receives the result, and must have its shape.
        out_dtype: A float type or an fp8 one. By default that of `out`, else bfloat16.

    Raises:
        TypeError, ValueError: The call was refused, and nothing was written.
    """
    name = "scaled_matmul"
    factors = _factors(name, Factor("a", a, scale_a), Factor("b", b, scale_b), [], bias, out)
    call = _scaled.dense(name, *factors, bias, recipe, fast_accum)
    return _multiply(name, call, output_scale, return_amax, out, out_dtype)


def scaled_grouped_matmul(
    x: Tensor,
    w: Tensor,
    scale_x: Tensor,
    scale_w: Tensor,
    sizes: Tensor | None = None,
    *,
    recipe: Recipe,
    offsets: Tensor | None = None,
    fast_accum: bool = False,
    bias: Tensor | None = None,
    output_scale: float | Tensor | None = None,
    return_amax: bool = False,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Any:
    """`grouped_matmul` of fp8 operands, with its shapes, groups and bias. The rest is as in `scaled_matmul`."""
    name = "scaled_grouped_matmul"
    numbers = numbers_argument(name, sizes, offsets)
    factors = _factors(name, Factor("x", x, scale_x), Factor("w", w, scale_w), [numbers[:2]], bias, out)
    call = _checked(name, _scaled.grouped(name, *factors, "TK", numbers, bias, recipe, fast_accum), numbers, x, "TK")
    return _multiply(name, call, output_scale, return_amax, out, out_dtype)


def scaled_masked_grouped_matmul(
    x: Tensor,
    w: Tensor,
    scale_x: Tensor,
    scale_w: Tensor,
    sizes: Tensor,
    *,
    recipe: Recipe,
    fast_accum: bool = False,
    bias: Tensor | None = None,
    output_scale: float | Tensor | None = None,
    return_amax: bool = False,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Any:
    """`masked_grouped_matmul` of fp8 factors, [G,M,K] and [G,K,N]. The rest is as in `scaled_matmul`."""
    name = "scaled_masked_grouped_matmul"
    factors = _factors(name, Factor("x", x, scale_x), Factor("w", w, scale_w), [("sizes", sizes)], bias, out)
    numbers = "sizes", sizes, "G"
    call = _checked(name, _scaled.grouped(name, *factors, "GMK", numbers, bias, recipe, fast_accum), numbers, x, "GMK")
    return _multiply(name, call, output_scale, return_amax, out, out_dtype)


def scaled_grouped_wgrad(
    x: Tensor,
    dy: Tensor,
    scale_x: Tensor,
    scale_dy: Tensor,
    sizes: Tensor | None = None,
    *,
    recipe: Recipe,
    offsets: Tensor | None = None,
    padded: bool | None = None,
    fast_accum: bool = False,
    out: Tensor | None = None,
    accumulate: bool = False,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """`grouped_wgrad` of fp8 factors, [T,K] and [T,N]. The result is bfloat16 unless `out` or `out_dtype` says not.

    Args:
        scale_x, scale_dy: As `quantize` gives them for these groups. Under "tensor" each has one element or G; under
            "row" they are [G,K] and [G,N], or have one row for all; under "block_1d" they are [t,K] and [t,N], with a
            row for each 128 tokens once the groups are padded; under "block" the second is [t,n].
        padded: The factors come from `quantize` with these groups, so each group is already padded. It must be given
            if the shapes do not tell: with "tensor" or "row" scales for each group, and a T that is a multiple of 128.
    """
    name = "scaled_grouped_wgrad"
    numbers = numbers_argument(name, sizes, offsets)
    check_accumulate(name, accumulate, out)
    factors = _factors(name, Factor("x", x, scale_x), Factor("dy", dy, scale_dy), [numbers[:2]], None, out)
    call = _checked(name, _scaled.wgrad(name, *factors, numbers, recipe, fast_accum, padded), numbers, x, "TK")
    check_float(name, "the result's type", result_type(name, torch.bfloat16, out, out_dtype))
    result: Tensor = _multiply(name, call, None, False, out, out_dtype, accumulate)
    return result


def _factors(
    operation: str, a: Factor, b: Factor, numbers: list[tuple[str, Any]], bias: object, out: object
) -> tuple[Factor, Factor]:
    tensors = [(a.name, a.data), (b.name, b.data), (a.scale_name, a.scale), (b.scale_name, b.scale), *numbers]
    check_all_dense(operation, tensors, [("bias", bias), ("out", out)])
    return _with_float32_scale(a), _with_float32_scale(b)


def _with_float32_scale(factor: Factor) -> Factor:
    dtype = factor.scale.dtype
    is_narrow = dtype != torch.float32 and _scaled.is_scale_type(dtype)
    return Factor(factor.name, factor.data, factor.scale.float()) if is_narrow else factor


def _checked(operation: str, call: Product, numbers: Argument, x: Tensor, axes: str) -> Product:
    values = checked_groups(operation, numbers, ("x", x, axes)).numbers
    return call if values is call.numbers else Product(*call[:4], values, call.bias, *call[6:])


def _multiply(
    operation: str,
    call: Product,
    output_scale: object,
    return_amax: bool,
    out: Tensor | None,
    out_dtype: torch.dtype | None,
    accumulate: bool = False,
) -> Any:
    dtype = result_type(operation, torch.bfloat16, out, out_dtype)
    _scaled.check_result(operation, dtype, output_scale, return_amax)
    scale = 1.0 if output_scale is None else scalar(operation, "output_scale", output_scale, call.a, "the first factor")
    # Factors that were quantised from a Parameter need a gradient. Then only a backward pass raises an error.
    if (wants_gradient(*call[2:6], scale) and not wants_gradient(call.a, call.b)) or has_forward_mode():
        raise ValueError(
            f"{operation}: a derivative is wanted, but it has none; use torch.no_grad(), or train through the recipe "
            "of Linear or grouped_matmul"
        )
    if out is None:
        results = product(call, dtype, current.options, scale, return_amax)
    else:
        check_out(operation, out, _scaled.result_shape(call.a, call.b, call.numbers), call[:2])
        results = product_into(out, accumulate, call, current.options, scale, return_amax)
    return tuple(results) if return_amax else results[0]
