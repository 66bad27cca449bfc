"""The grouped products as one JAX primitive. The rank of `b` says which; each is the other's gradient.

a      b        result
[T,K]  [G,K,N]  [T,N]    with `transpose_b`, b is stored as [G,N,K]
[T,K]  [T,N]    [G,K,N]
"""

import functools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, mlir

from .. import _native
from .._broadcast import Shape
from .._options import Options
from ._calls import LIBRARY_TYPES, call_handler, is_symbolic, map_each, register, result_aval, varying_alike

Kind = Literal["sizes", "offsets", "borders"]  # borders are the first group's start, and then the offsets


class Settings(NamedTuple):
    """The primitive's one parameter."""

    kind: Kind
    out_dtype: np.dtype[Any]
    options: Options
    transpose_b: bool = False


_grouped = Primitive("raddle_grouped")


def product(a: jax.Array, b: jax.Array, numbers: jax.Array, *bias: jax.Array, settings: Settings) -> jax.Array:
    result: jax.Array = _grouped.bind(*varying_alike([a, b, numbers, *bias]), settings=settings)
    return result


def _result_shape(values: Sequence[Any], settings: Settings) -> Shape:
    a, b, numbers = values[:3]
    if b.ndim == 3:
        return a.shape[0], b.shape[1 if settings.transpose_b else 2]
    return numbers.shape[0] - (1 if settings.kind == "borders" else 0), a.shape[1], b.shape[1]


def _check(avals: Sequence[Any], settings: Settings, options: Options, on_gpu: bool) -> None:
    if not is_symbolic(avals):
        result = (LIBRARY_TYPES[settings.out_dtype.name], _result_shape(avals, settings))
        inputs = [(LIBRARY_TYPES[x.dtype.name], x.shape) for x in avals]
        _native.check_grouped(result, inputs, settings.kind, avals[1].ndim == 2, settings.transpose_b, options, on_gpu)


def _abstract_eval(*avals: Any, settings: Settings) -> ShapedArray:
    _check(avals, settings, Options(), on_gpu=False)
    return result_aval(avals[0], _result_shape(avals, settings), settings.out_dtype)


def _call_handler(*arrays: jax.Array, settings: Settings) -> Any:
    return call_handler(
        "raddle_grouped",
        arrays,
        jax.ShapeDtypeStruct(_result_shape(arrays, settings), settings.out_dtype),
        settings.options,
        kind=settings.kind,
        transpose_a=arrays[1].ndim == 2,
        transpose_b=settings.transpose_b,
    )


def _lower(ctx: Any, *values: Any, settings: Settings, on_gpu: bool) -> Any:
    if settings.options.kernel:  # only this refusal depends on the device
        _check(ctx.avals_in, settings, settings.options, on_gpu)
    return mlir.lower_fun(_call_handler, multiple_results=False)(ctx, *values, settings=settings)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, settings: Settings) -> tuple[jax.Array, Any]:
    a, b, numbers = primals[:3]
    result = product(*primals, settings=settings)
    terms = []
    if not isinstance(tangents[0], ad.Zero):
        terms.append(product(tangents[0], b, numbers, settings=settings))
    if not isinstance(tangents[1], ad.Zero):
        terms.append(product(a, tangents[1], numbers, settings=settings))
    if len(tangents) > 3 and not isinstance(tangents[3], ad.Zero):
        # A bias is a weight of one row, times ones. One that the groups share has its gradient summed in float32.
        bias = tangents[3] if tangents[3].ndim == 2 else tangents[3].astype(jnp.float32)
        rows = jnp.broadcast_to(bias, (b.shape[0], bias.shape[-1]))[:, None]
        ones = jnp.ones((a.shape[0], 1), rows.dtype)
        terms.append(product(ones, rows, numbers, settings=settings._replace(transpose_b=False)))
    if not terms:
        return result, ad.Zero(jax.typeof(result).to_tangent_aval())
    return result, functools.reduce(jnp.add, terms)


def _transpose(cotangent: Any, a: Any, b: Any, numbers: Any, *bias: Any, settings: Settings) -> list[jax.Array | None]:
    wants_a = ad.is_undefined_primal(a)
    if bias or wants_a == ad.is_undefined_primal(b):
        raise ValueError("grouped_matmul: only a product without a bias is linear, and only in one factor")
    if isinstance(cotangent, ad.Zero):
        return [None] * 3
    dtype = (a if wants_a else b).aval.dtype
    grad = cotangent.astype(dtype)  # both factors of a product must have one type

    def times(x: jax.Array, y: jax.Array, transpose_y: bool = False) -> jax.Array:
        return product(x, y, numbers, settings=settings._replace(out_dtype=dtype, transpose_b=transpose_y))

    if grad.ndim == 3:
        return [times(b, grad, transpose_y=True), None, None] if wants_a else [None, times(a, grad), None]
    if wants_a:
        return [times(grad, b, transpose_y=not settings.transpose_b), None, None]
    return [None, times(grad, a) if settings.transpose_b else times(a, grad), None]


def _batch(values: Sequence[jax.Array], axes: Sequence[int | None], *, settings: Settings) -> tuple[jax.Array, int]:
    """A launch for each element, since the groups already have the library's batch axis."""
    return map_each(functools.partial(product, settings=settings), values, axes), 0


register(_grouped, _abstract_eval, _lower, _jvp, _transpose, _batch)
