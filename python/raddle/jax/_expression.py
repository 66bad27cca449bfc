"""Products with a user's expression, dense and grouped, as one JAX primitive. It has no derivative."""

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import mlir

from .. import _native
from .._broadcast import Shape
from .._expression import label, named_extras, no_derivative
from .._groups import check_float
from .._options import Options
from ._calls import LIBRARY_TYPES, call_handler, is_symbolic, map_each, register, result_aval, varying_alike
from ._context import current_options

Values = dict[str, float | jax.Array]

_INPUTS = ("a", "b", "numbers", "c", "bias", "alpha", "beta")


class _Settings(NamedTuple):
    """The primitive's one parameter. Its arrays are the `inputs`, and then the extras that are not numbers."""

    text: str
    extras: tuple[tuple[str, str | None], ...]  # numbers are in hex, or caches would take -0.0 for 0.0
    inputs: tuple[str, ...]  # those of _INPUTS that are passed as arrays
    alpha: float
    beta: float
    activation: str
    kind: str  # of the groups' numbers; empty for a dense product
    out_dtype: np.dtype[Any]
    options: Options

    @property
    def operation(self) -> str:
        return "grouped_matmul" if self.kind else "matmul"


_expression = Primitive("raddle_expression")


def checked_extras(operation: str, expression: object, extras: object) -> Values:
    return {name: _extra(operation, label(name), x) for name, x in named_extras(operation, expression, extras)}


def product(
    text: Any, extras: Values, out_dtype: np.dtype[Any], activation: str | None = None, kind: str = "", **given: Any
) -> jax.Array:
    """`given` has those of _INPUTS that the call has, as the library takes them."""
    inputs = tuple(name for name in _INPUTS if not isinstance(given.get(name), float | None))
    scalars = {name: x for name, x in given.items() if isinstance(x, float)}
    alpha, beta = scalars.get("alpha", 1.0), scalars.get("beta", 0.0)
    fixed = tuple((name, x.hex() if isinstance(x, float) else None) for name, x in extras.items())
    settings = _Settings(text, fixed, inputs, alpha, beta, activation or "none", kind, out_dtype, current_options())
    arrays = [given[name] for name in inputs] + [x for x in extras.values() if not isinstance(x, float)]
    result: jax.Array = _expression.bind(*varying_alike(arrays), settings=settings)
    return result


def _extra(operation: str, name: str, value: object) -> float | jax.Array:
    if isinstance(value, numbers.Real):
        return float(value)
    if not isinstance(value, (jax.Array, np.ndarray, np.generic)):
        raise TypeError(f"{operation}: {name} is a {type(value).__name__}, but it must be a real number or an array")
    array = jnp.asarray(value)
    if jax.typeof(array).weak_type and not jnp.iscomplexobj(array):  # as a Python number is, once jit has traced it
        return array.astype(jnp.float32)
    check_float(operation, name, array.dtype)
    return array


def _result_shape(values: Sequence[Any], settings: _Settings) -> Shape:
    a, b = values[0].shape, values[1].shape
    return (*(() if settings.kind else max(a[:-2], b[:-2], key=len)), a[-2], b[-1])


def _abstract_eval(*avals: Any, settings: _Settings) -> ShapedArray:
    return result_aval(avals[0], _result_shape(avals, settings), settings.out_dtype)


def _check(avals: Sequence[Any], settings: _Settings, on_gpu: bool) -> None:
    described = iter([(LIBRARY_TYPES[x.dtype.name], x.shape) for x in avals])
    _native.check_expression(
        (LIBRARY_TYPES[settings.out_dtype.name], _result_shape(avals, settings)),
        {name: next(described) for name in settings.inputs},
        settings.kind,
        1.0 if "beta" in settings.inputs else settings.beta,
        settings.activation,
        settings.text,
        [(name, next(described) if number is None else None) for name, number in settings.extras],
        settings.options,
        on_gpu,
    )


def _call_handler(*arrays: jax.Array, settings: _Settings) -> Any:
    attributes: dict[str, Any] = {f"has_{name}": name in settings.inputs for name in _INPUTS[3:]}
    for index, (name, number) in enumerate(settings.extras):
        attributes[f"name_{index}"] = name
        if number is not None:
            attributes[f"number_{index}"] = np.float32(float.fromhex(number))
    return call_handler(
        "raddle_expression",
        arrays,
        jax.ShapeDtypeStruct(_result_shape(arrays, settings), settings.out_dtype),
        settings.options,
        text=settings.text,
        kind=settings.kind,
        alpha=np.float32(settings.alpha),
        beta=np.float32(settings.beta),
        activation=settings.activation,
        **attributes,
    )


def _lower(ctx: Any, *values: Any, settings: _Settings, on_gpu: bool) -> Any:
    if not is_symbolic(ctx.avals_in):
        _check(ctx.avals_in, settings, on_gpu)
    return mlir.lower_fun(_call_handler, multiple_results=False)(ctx, *values, settings=settings)


def _refuse(*_: Any, settings: _Settings) -> NoReturn:
    raise no_derivative(settings.operation, "jax.lax.stop_gradient on its inputs")


def _batch(values: Sequence[jax.Array], axes: Sequence[int | None], *, settings: _Settings) -> tuple[jax.Array, int]:
    return map_each(lambda *row: _expression.bind(*row, settings=settings), values, axes), 0


register(_expression, _abstract_eval, _lower, _refuse, _refuse, _batch)
