"""Copies between layouts, and their primitive."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, mlir
from jax.typing import ArrayLike

from .._copies import check_copyable, inverse, permuted_axes, transposed_axes
from .._options import Options
from ._calls import as_array, call_handler, register, result_aval
from ._context import current_options

Axes = tuple[int, ...]

_permute = Primitive("raddle_permute")


def transpose(x: ArrayLike) -> jax.Array:
    """Returns `x.mT` in a new row-major buffer, bit for bit. Elements have 1, 2, 4 or 8 bytes."""
    array = _array("transpose", x)
    return _permuted(array, transposed_axes(array), current_options())


def permute(x: ArrayLike, dims: Sequence[int]) -> jax.Array:
    """Returns `x.transpose(dims)` in a new row-major buffer, bit for bit. `x` has at most 8 axes."""
    array = _array("permute", x)
    return _permuted(array, permuted_axes(array, dims), current_options())


def _array(operation: str, value: object) -> jax.Array:
    x = as_array(operation, "x", value)
    is_plain = not jnp.issubdtype(x.dtype, jax.dtypes.extended)
    check_copyable(operation, "x", x, jax.dtypes.itemsize_bits(x.dtype) if is_plain else 0)
    return x


def _permuted(x: jax.Array, axes: Sequence[int], options: Options) -> jax.Array:
    result: jax.Array = _permute.bind(x, axes=tuple(axes), options=options) if x.ndim else x
    return result


def _abstract_eval(x: Any, *, axes: Axes, options: Options) -> ShapedArray:
    return result_aval(x, tuple(x.shape[axis] for axis in axes), x.dtype)


def _lower(ctx: Any, value: Any, *, axes: Axes, options: Options, on_gpu: bool) -> Any:
    result = jax.ShapeDtypeStruct(ctx.avals_out[0].shape, ctx.avals_out[0].dtype)

    def call(x: jax.Array) -> Any:
        return call_handler("raddle_permute", [x], result, options, axes=np.array(axes, np.int32))

    return mlir.lower_fun(call, multiple_results=False)(ctx, value)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, axes: Axes, options: Options) -> tuple[jax.Array, Any]:
    result = _permuted(primals[0], axes, options)
    if isinstance(tangents[0], ad.Zero) or tangents[0].dtype == jax.dtypes.float0:
        return result, ad.Zero(jax.typeof(result).to_tangent_aval())
    return result, _permuted(tangents[0], axes, options)


def _transpose(cotangent: Any, x: Any, *, axes: Axes, options: Options) -> list[jax.Array | None]:
    return [None if isinstance(cotangent, ad.Zero) else _permuted(cotangent, inverse(axes), options)]


def _batch(values: Sequence[Any], mapped: Sequence[int], *, axes: Axes, options: Options) -> tuple[jax.Array, int]:
    check_copyable("permute", "x under vmap", values[0], 8)
    return _permuted(values[0], [mapped[0], *[axis + (axis >= mapped[0]) for axis in axes]], options), 0


register(_permute, _abstract_eval, _lower, _jvp, _transpose, _batch)
