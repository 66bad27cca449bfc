"""The public fp8 products: checks, in front of their primitive."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from .. import _scaled
from .._arguments import Recipe
from .._groups import check_float, numbers_argument
from .._scaled import Factor, Product
from ._arrays import Numbers, as_array, as_numbers, as_scalar, check_on_the_host
from ._context import current_options
from ._scaled_primitive import Scaled, multiply


def scaled_matmul(
    a: ArrayLike,
    b: ArrayLike,
    scale_a: ArrayLike,
    scale_b: ArrayLike,
    *,
    recipe: Recipe,
    fast_accum: bool = False,
    bias: ArrayLike | None = None,
    output_scale: ArrayLike | None = None,
    return_amax: bool = False,
    out_dtype: DTypeLike | None = None,
) -> Any:
    """Returns `(a * scale_a) @ (b * scale_b) + bias`, summed in float32 and rounded once. It has no derivative.

    Args:
        a, b: [M,K] and [K,N], either or both with a batch axis; float8_e4m3fn or float8_e5m2. Pass a weight that is
            stored as [N,K] as `w.T`, which under jit moves nothing.
        scale_a, scale_b: float32 or a narrower float. Those of a batched factor may be batched.
        recipe: With k and n for K and N over 128, rounded up, the scales are one element each ("tensor"), [M,1] and
            [1,N] ("row"), [M,k] and [k,n] ("block"), or [M,k] and [k,N] ("block_1d").
        fast_accum: Leave whole sums to the tensor cores, which keep about 14 bits. Block recipes ignore it.
        bias: [N] or [1,N] for one value a column, or [M,1] for one a row.
        output_scale: Multiplies an fp8 result before it is rounded: a number, or an array of one element.
        return_amax: Return a pair: the result, and its largest magnitude before `output_scale`, as a float32 scalar.
        out_dtype: A float type or an fp8 one. By default bfloat16.

    Raises:
        TypeError, ValueError: The call was refused.
    """
    name = "scaled_matmul"
    factors = _factor(name, "a", a, scale_a), _factor(name, "b", b, scale_b)
    call = _scaled.dense(name, *factors, _bias(name, bias), recipe, fast_accum)
    return _multiply(name, call, output_scale, return_amax, out_dtype)


def scaled_grouped_matmul(
    x: ArrayLike,
    w: ArrayLike,
    scale_x: ArrayLike,
    scale_w: ArrayLike,
    sizes: Numbers | None = None,
    *,
    recipe: Recipe,
    offsets: Numbers | None = None,
    fast_accum: bool = False,
    bias: ArrayLike | None = None,
    output_scale: ArrayLike | None = None,
    return_amax: bool = False,
    out_dtype: DTypeLike | None = None,
) -> Any:
    """`grouped_matmul` of fp8 operands, with its shapes, groups and bias. The rest is as in `scaled_matmul`."""
    name = "scaled_grouped_matmul"
    factors = _factor(name, "x", x, scale_x), _factor(name, "w", w, scale_w)
    groups = numbers_argument(name, sizes, offsets)
    call = _scaled.grouped(name, *factors, "TK", as_numbers(name, groups), _bias(name, bias), recipe, fast_accum)
    check_on_the_host(name, groups, call.a.shape[0])
    return _multiply(name, call, output_scale, return_amax, out_dtype)


def scaled_masked_grouped_matmul(
    x: ArrayLike,
    w: ArrayLike,
    scale_x: ArrayLike,
    scale_w: ArrayLike,
    sizes: Numbers,
    *,
    recipe: Recipe,
    fast_accum: bool = False,
    bias: ArrayLike | None = None,
    output_scale: ArrayLike | None = None,
    return_amax: bool = False,
    out_dtype: DTypeLike | None = None,
) -> Any:
    """Returns [G,M,N]: `x[g, :sizes[g]] @ w[g] + bias[g]` in the first rows of each matrix, and zeros in the others.

    `x` is [G,M,K] and `w` is [G,K,N]. The scales and the rest are as in `scaled_matmul`.
    """
    name = "scaled_masked_grouped_matmul"
    factors = _factor(name, "x", x, scale_x), _factor(name, "w", w, scale_w)
    groups = "sizes", sizes, "G"
    call = _scaled.grouped(name, *factors, "GMK", as_numbers(name, groups), _bias(name, bias), recipe, fast_accum)
    check_on_the_host(name, groups, call.a.shape[1], masked=True)
    return _multiply(name, call, output_scale, return_amax, out_dtype)


def scaled_grouped_wgrad(
    x: ArrayLike,
    dy: ArrayLike,
    scale_x: ArrayLike,
    scale_dy: ArrayLike,
    sizes: Numbers | None = None,
    *,
    recipe: Recipe,
    offsets: Numbers | None = None,
    padded: bool | None = None,
    fast_accum: bool = False,
    out_dtype: DTypeLike | None = None,
) -> jax.Array:
    """`grouped_wgrad` of fp8 factors, [T,K] and [T,N]. The result is bfloat16 unless `out_dtype` says not.

    Args:
        scale_x, scale_dy: As `quantize` gives them for these groups. Under "tensor" each has one element or G; under
            "row" they are [G,K] and [G,N], or have one row for all; under "block_1d" they are [t,K] and [t,N], with a
            row for each 128 tokens once the groups are padded; under "block" the second is [t,n].
        padded: The factors come from `quantize` with these groups, so each group is already padded. By default the
            shapes decide, and the call is refused where they cannot.
    """
    name = "scaled_grouped_wgrad"
    factors = _factor(name, "x", x, scale_x), _factor(name, "dy", dy, scale_dy)
    groups = numbers_argument(name, sizes, offsets)
    call = _scaled.wgrad(name, *factors, as_numbers(name, groups), recipe, fast_accum, padded)
    check_on_the_host(name, groups, call.b.shape[0])
    if out_dtype is not None:
        check_float(name, "the result's type", jnp.dtype(out_dtype))
    result: jax.Array = _multiply(name, call, None, False, out_dtype)
    return result


def _factor(operation: str, name: str, data: object, scale: object) -> Factor:
    values, scales = as_array(operation, name, data), as_array(operation, f"scale_{name}", scale)
    is_narrow = scales.dtype != jnp.float32 and _scaled.is_scale_type(scales.dtype)
    return Factor(name, values, scales.astype(jnp.float32) if is_narrow else scales)


def _bias(operation: str, bias: object) -> jax.Array | None:
    return None if bias is None else as_array(operation, "bias", bias)


def _multiply(operation: str, call: Product, output_scale: Any, return_amax: bool, out_dtype: DTypeLike | None) -> Any:
    dtype = jnp.dtype(jnp.bfloat16 if out_dtype is None else out_dtype)
    _scaled.check_result(operation, dtype, output_scale, return_amax)
    if output_scale is not None:
        output_scale = jnp.float32(as_scalar(operation, "output_scale", output_scale))
    kind = None if call.numbers is None else "offsets" if call.are_ends else "sizes"
    scaled = Scaled(operation, call.recipe, call.fast_accum, kind, call.padded, dtype, return_amax, current_options())
    call = call._replace(scale_a=jnp.atleast_2d(call.scale_a), scale_b=jnp.atleast_2d(call.scale_b))
    results = multiply(scaled, call, output_scale)
    return tuple(results) if return_amax else results[0]
