"""The product as a JAX primitive. Operands here are matrices, with at most one batch axis.

A custom_vjp would be shorter, but under vmap it gives a shared weight one gradient an example and sums them afterwards.
A primitive is batched first and differentiated then, so that sum is part of one product.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, mlir

from .. import _native
from .._arguments import TYPE_NAMES
from .._broadcast import Operands, Shape, map_over_new_axis
from .._options import Options
from ._calls import call_handler, is_symbolic, register, result_aval, varying_alike

_INPUTS = ("a", "b", "c", "bias", "alpha", "beta")


class Settings(NamedTuple):
    """The primitive's one parameter. `product` fills in the last three fields."""

    out_dtype: np.dtype[Any]
    options: Options
    activation: str | None = None
    transpose_a: bool = False
    transpose_b: bool = False
    alpha: float = 1.0
    beta: float = 0.0
    inputs: tuple[str, ...] = ()  # those of _INPUTS that are passed as arrays


_matmul = Primitive("raddle_matmul")


def product(
    operands: Operands[jax.Array], alpha: float | jax.Array, beta: float | jax.Array, settings: Settings
) -> jax.Array:
    values = zip(_INPUTS, (*operands, alpha, beta), strict=True)
    arrays = {name: x for name, x in values if x is not None and not isinstance(x, float)}
    settings = settings._replace(
        alpha=alpha if isinstance(alpha, float) else 1.0,
        beta=beta if isinstance(beta, float) else 0.0,
        inputs=tuple(arrays),
    )
    result: jax.Array = _matmul.bind(*varying_alike(list(arrays.values())), settings=settings)
    return result


def _spread(values: Sequence[Any], settings: Settings) -> list[Any]:
    """One value for each of _INPUTS: None for an operand that is absent, or a scalar that is a number."""
    named = dict(zip(settings.inputs, values, strict=True))
    return [named.get(name) for name in _INPUTS]


def _unpack(values: Sequence[Any], settings: Settings) -> tuple[Operands[Any], Any, Any]:
    """The arguments that `product` was given."""
    a, b, c, bias, alpha, beta = _spread(values, settings)
    return Operands(a, b, c, bias), settings.alpha if alpha is None else alpha, settings.beta if beta is None else beta


def _shapes(values: Sequence[Any], settings: Settings) -> tuple[Shape, Shape, Shape]:
    """Of A and B as they are multiplied, and of the result."""
    a, b = [
        (*x.shape[:-2], x.shape[-1], x.shape[-2]) if transposed else x.shape
        for x, transposed in zip(values, (settings.transpose_a, settings.transpose_b), strict=False)
    ]
    return a, b, (*max([x.shape[:-2] for x in values], key=len), a[-2], b[-1])


def _check(avals: Sequence[Any], settings: Settings, options: Options, on_gpu: bool) -> None:
    if is_symbolic(avals):
        return
    a, b, c, bias, _, beta = _spread(avals, settings)
    a_shape, b_shape, d_shape = _shapes(avals, settings)
    _native.check_matmul(
        (TYPE_NAMES[a.dtype.name], a_shape),
        (TYPE_NAMES[b.dtype.name], b_shape),
        (TYPE_NAMES[settings.out_dtype.name], d_shape),
        None if c is None else (TYPE_NAMES[c.dtype.name], c.shape),
        None if bias is None else (TYPE_NAMES[bias.dtype.name], bias.shape),
        settings.beta if beta is None else 1.0,
        settings.activation or "none",
        options,
        on_gpu,
    )


def _abstract_eval(*avals: Any, settings: Settings) -> ShapedArray:
    _check(avals, settings, Options(), on_gpu=False)
    return result_aval(avals[0], _shapes(avals, settings)[2], settings.out_dtype)


def _call_handler(*arrays: jax.Array, settings: Settings) -> Any:
    return call_handler(
        "raddle_matmul",
        arrays,
        jax.ShapeDtypeStruct(_shapes(arrays, settings)[2], settings.out_dtype),
        settings.options,
        transpose_a=settings.transpose_a,
        transpose_b=settings.transpose_b,
        alpha=np.float32(settings.alpha),
        beta=np.float32(settings.beta),
        activation=settings.activation or "none",
        **{f"has_{name}": name in settings.inputs for name in _INPUTS[2:]},
    )


def _lower(ctx: Any, *values: Any, settings: Settings, on_gpu: bool) -> Any:
    if settings.options.kernel:  # only this refusal depends on the device
        _check(ctx.avals_in, settings, settings.options, on_gpu)
    return mlir.lower_fun(_call_handler, multiple_results=False)(ctx, *values, settings=settings)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, settings: Settings) -> tuple[jax.Array, Any]:
    operands, alpha, beta = _unpack(primals, settings)
    result = product(operands, alpha, beta, settings)
    if not jnp.issubdtype(result.dtype, jnp.floating):
        return result, ad.Zero(jax.typeof(result).to_tangent_aval())

    def times(x: jax.Array, y: jax.Array, scale: Any, dtype: Any) -> jax.Array:
        plain = settings._replace(activation=None, out_dtype=jnp.dtype(dtype))
        return product(Operands(x, y, None, None), scale, 0.0, plain)

    # Each input's share of the tangent of the activation's argument.
    shares: dict[str, Callable[[jax.Array], jax.Array]] = {
        "a": lambda a: times(a, operands.b, alpha, result.dtype),
        "b": lambda b: times(operands.a, b, alpha, result.dtype),
        "c": lambda c: beta * c.astype(jnp.float32),
        "bias": lambda bias: bias,
        "alpha": lambda scale: scale * times(operands.a, operands.b, 1.0, jnp.float32),
        "beta": lambda scale: scale * jnp.asarray(operands.c, jnp.float32),
    }
    unread = ("c",) if isinstance(beta, float) and beta == 0 else ()
    terms = [
        jnp.broadcast_to(shares[name](tangent).astype(jnp.float32), result.shape)
        for name, tangent in zip(settings.inputs, tangents, strict=True)
        if not isinstance(tangent, ad.Zero) and name not in unread
    ]
    if not terms:
        return result, ad.Zero(jax.typeof(result).to_tangent_aval())
    tangent = functools.reduce(jnp.add, terms)
    if settings.activation == "relu":
        tangent = jnp.where(result <= 0, 0, tangent)
    elif settings.activation is not None:  # the kernel never stored the activation's argument
        argument = product(operands, alpha, beta, settings._replace(activation=None)).astype(jnp.float32)
        function = jax.nn.silu if settings.activation == "silu" else functools.partial(jax.nn.gelu, approximate=False)
        tangent *= jax.jvp(function, (argument,), (jnp.ones_like(argument),))[1]
    return result, tangent.astype(result.dtype)


class _Factor(NamedTuple):
    """A matrix that is transposed by a flag, not by a copy."""

    stored: jax.Array
    transposed: bool

    def flipped(self) -> "_Factor":
        return _Factor(self.stored, not self.transposed)

    def stacked(self) -> "_Factor":
        """The batch's matrices, one below the other."""
        matrices = self.stored.mT if self.transposed else self.stored
        count, rows, columns = matrices.shape
        return _Factor(matrices.reshape(count * rows, columns), False)


def _transpose(cotangent: Any, *values: Any, settings: Settings) -> list[jax.Array | None]:
    (a, b, c, bias), alpha, _ = _unpack(values, settings)
    wants_a = ad.is_undefined_primal(a)
    if c is not None or bias is not None or settings.activation or wants_a == ad.is_undefined_primal(b):
        raise ValueError("matmul: only a product without c, bias or activation is linear, and only in a or in b")
    gradients: list[jax.Array | None] = [None] * len(values)
    if isinstance(cotangent, ad.Zero):
        return gradients

    wanted, is_transposed = (a.aval, settings.transpose_a) if wants_a else (b.aval, settings.transpose_b)
    grad = _Factor(cotangent.astype(wanted.dtype), False)  # both factors of a product must have one type
    if wants_a:
        x, y = grad, _Factor(b, settings.transpose_b).flipped()
    else:
        x, y = _Factor(a, settings.transpose_a).flipped(), grad
    if is_transposed:
        x, y = y.flipped(), x.flipped()
    if wanted.ndim < cotangent.ndim:  # the batch shares the factor, so the sum over the batch joins the product's own
        x, y = x.flipped().stacked().flipped(), y.stacked()
    inner = Settings(wanted.dtype, settings.options, None, x.transposed, y.transposed)
    gradients[0 if wants_a else 1] = product(Operands(x.stored, y.stored, None, None), alpha, 0.0, inner)
    return gradients


def _batch(values: Sequence[jax.Array], axes: Sequence[int | None], *, settings: Settings) -> tuple[jax.Array, int]:
    moved = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(values, axes, strict=True)]
    batched = {index: moved[index] for index, axis in enumerate(axes) if axis is not None}
    mapped = [axis is not None for axis in _spread(axes, settings)]
    if any(mapped[4:]):  # a launch has one alpha and one beta

        def one(row: dict[int, jax.Array]) -> jax.Array:
            return product(*_unpack([row.get(index, x) for index, x in enumerate(moved)], settings), settings)

        return jax.lax.map(one, batched), 0
    size = len(next(iter(batched.values())))
    given, alpha, beta = _unpack(moved, settings)
    operands, batch = map_over_new_axis(given, mapped[:4], size, jnp.broadcast_to)
    result = product(operands, alpha, beta, settings)
    return result.reshape(*batch, *result.shape[-2:]), 0


register(_matmul, _abstract_eval, _lower, _jvp, _transpose, _batch)
