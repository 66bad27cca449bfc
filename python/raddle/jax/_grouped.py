"""The public grouped products: checks, in front of the primitive."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from .._broadcast import text
from .._expression import check_grouped_extra
from .._groups import Argument, bias_argument, check_float, check_product, numbers_argument
from . import _expression
from ._calls import as_array
from ._context import current_options
from ._grouped_primitive import Kind, Settings, product


def grouped_matmul(
    x: ArrayLike,
    w: ArrayLike,
    sizes: ArrayLike | None = None,
    *,
    offsets: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    out_dtype: DTypeLike | None = None,
    expression: str | None = None,
    extras: Mapping[str, ArrayLike] | None = None,
) -> jax.Array:
    """Returns [T,N]: `x[rows] @ w[g] + bias[g]` for the rows of each group g, and zeros past the last group.

    Args:
        x, w: [T,K] and [G,K,N]; both float16, bfloat16 or float32.
        sizes, offsets: Exactly one is given: G counts of rows, or G running totals. They are int32 or int64, and the
            host never reads them. Bad ones are clamped.
        bias: [G,N], or [N] for all groups.
        out_dtype: By default the operands' type.
        expression, extras: As in `matmul`. An extra with three axes, such as [G,1,N], has the groups on the first.

    Raises:
        TypeError, ValueError: The call was refused.
    """
    arguments = [("x", x, "TK"), ("w", w, "GKN"), numbers_argument("grouped_matmul", sizes, offsets)]
    if bias is not None:
        arguments.append(bias_argument(bias))
    return _multiply("grouped_matmul", arguments, out_dtype, expression, extras)


def grouped_wgrad(
    x: ArrayLike,
    dy: ArrayLike,
    sizes: ArrayLike | None = None,
    *,
    offsets: ArrayLike | None = None,
    out_dtype: DTypeLike | None = None,
) -> jax.Array:
    """Returns [G,K,N]: `x[rows].T @ dy[rows]` for the rows of each group, which is zero for an empty one.

    `x` is [T,K] and `dy` is [T,N]. The rest is as in `grouped_matmul`.
    """
    numbers = numbers_argument("grouped_wgrad", sizes, offsets)
    return _multiply("grouped_wgrad", [("x", x, "TK"), ("dy", dy, "TN"), numbers], out_dtype)


def ragged_dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    group_sizes: ArrayLike,
    precision: object = None,
    preferred_element_type: DTypeLike | None = None,
    group_offset: ArrayLike | None = None,
    out_sharding: None = None,
) -> jax.Array:
    """`jax.lax.ragged_dot`, for float16, bfloat16 and float32.

    Args:
        lhs, rhs: [T,K] and [G,K,N].
        group_sizes: G counts of rows. With `group_offset` it may have more: those of all the groups in `lhs`.
        precision: Has no effect. Sums are float32, and `options` decides about tf32.
        preferred_element_type: The result's type.
        group_offset: One integer: the group that `rhs[0]` serves. The rows of groups that `rhs` lacks are zero.
        out_sharding: Must be None; use `shard_map`.
    """
    if out_sharding is not None:
        raise ValueError("ragged_dot: out_sharding is given, but it must be None; use shard_map")
    x, w = as_array("ragged_dot", "lhs", lhs), as_array("ragged_dot", "rhs", rhs)
    check_float("ragged_dot", "lhs", x.dtype)
    check_float("ragged_dot", "rhs", w.dtype)
    dtype = jnp.promote_types(x.dtype, w.dtype)
    x, w = x.astype(dtype), w.astype(dtype)
    factors = ("lhs", x, "TK"), ("rhs", w, "GKN")
    sizes = _integers("group_sizes", group_sizes)
    if group_offset is None:
        return _multiply("ragged_dot", [*factors, ("group_sizes", sizes, "G")], preferred_element_type)

    first = _integers("group_offset", jnp.asarray(group_offset))
    if first.size != 1:
        raise ValueError(f"ragged_dot: group_offset is {text(first.shape)}, but it must have one element")
    check_product("ragged_dot", *factors, ("group_sizes", sizes, "E"), None)
    if sizes.shape[0] < w.shape[0]:
        raise ValueError(
            f"ragged_dot: rhs is {text(w.shape)} and group_sizes is {text(sizes.shape)}, but each matrix needs a size"
        )
    totals = jnp.cumulative_sum(jnp.clip(sizes, 0, x.shape[0]), include_initial=True)
    borders = totals[jnp.clip(first.reshape(()) + jnp.arange(w.shape[0] + 1), 0, sizes.shape[0])]
    return product(x, w, borders, settings=_settings("ragged_dot", "borders", x, preferred_element_type))


def _integers(name: str, value: object) -> jax.Array:
    array = as_array("ragged_dot", name, value)
    if not jnp.issubdtype(array.dtype, jnp.integer):
        raise TypeError(f"ragged_dot: {name} is {array.dtype}, but it must be of an integer type")
    return array if array.dtype == jnp.int64 else array.astype(jnp.int32)


def _multiply(
    operation: str,
    arguments: list[Argument],
    out_dtype: DTypeLike | None,
    expression: object = None,
    extras: object = None,
) -> jax.Array:
    """The arguments are the two factors, the groups' numbers and perhaps a bias."""
    arguments = [(name, as_array(operation, name, value), axes) for name, value, axes in arguments]
    a, b, numbers, *bias = arguments
    check_product(operation, a, b, numbers, bias[0] if bias else None)
    settings = _settings(operation, "offsets" if numbers[0] == "offsets" else "sizes", a[1], out_dtype)
    arrays = [array for _, array, _ in arguments]
    if expression is None and extras is None:
        return product(*arrays, settings=settings)
    values = _expression.checked_extras(operation, expression, extras)
    for name, value in values.items():
        check_grouped_extra(name, getattr(value, "shape", ()), a[1].shape, b[1].shape)
    inputs = dict(zip(("a", "b", "numbers", "bias"), arrays, strict=False))
    return _expression.product(expression, values, settings.out_dtype, None, settings.kind, **inputs)


def _settings(operation: str, kind: Kind, factor: jax.Array, out_dtype: DTypeLike | None) -> Settings:
    dtype = jnp.dtype(factor.dtype if out_dtype is None else out_dtype)
    check_float(operation, "the result's type", dtype)
    return Settings(kind, dtype, current_options())
