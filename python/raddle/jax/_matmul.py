"""The public `matmul`: checks and broadcasting, in front of the primitive."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from .._arguments import TYPE_NAMES, Activation, check_activation, unknown_type
from .._broadcast import Operands, normalise, normalise_extra
from .._expression import label
from . import _expression
from ._calls import as_array, as_scalar
from ._context import current_options
from ._primitive import Settings, product


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    *,
    c: ArrayLike | None = None,
    alpha: ArrayLike = 1.0,
    beta: ArrayLike = 0.0,
    bias: ArrayLike | None = None,
    activation: Activation | None = None,
    out_dtype: DTypeLike | None = None,
    expression: str | None = None,
    extras: Mapping[str, ArrayLike] | None = None,
) -> jax.Array:
    """Returns `activation(alpha * (a @ b) + beta * c + bias)`, summed in float32 or int32 and rounded once.

    Args:
        a, b: Both float16, bfloat16, float32 or int8. Shapes broadcast as in `jax.numpy.matmul`.
        c: Broadcasts to the result. It is not read if `beta` is 0.
        alpha, beta: Numbers, or arrays of one element.
        bias: Broadcasts to the result, with one value a column or one a row.
        activation: "relu", "gelu" (exact) or "silu".
        out_dtype: By default int32 for int8 operands, else the operands' type.
        expression: CUDA text that gives an element of the result, from `acc`, the value above, and the extras, as in
            "gelu(acc + shift) + residual". Such a call needs a GPU, and has no derivative.
        extras: Up to 6 names, each for a number or for a float array that broadcasts to the result.

    Raises:
        TypeError, ValueError: The call was refused.
    """
    check_activation(activation)
    given = Operands(
        _array("a", a),
        _array("b", b),
        None if c is None else _array("c", c),
        None if bias is None else _array("bias", bias),
    )
    if out_dtype is None:
        out_dtype = jnp.int32 if given.a.dtype == jnp.int8 else given.a.dtype
    dtype = jnp.dtype(out_dtype)
    if dtype.name not in TYPE_NAMES:
        raise unknown_type("matmul", "out_dtype", dtype)
    operands, shape = normalise(given, jnp.broadcast_to)
    alpha, beta = as_scalar("matmul", "alpha", alpha), as_scalar("matmul", "beta", beta)
    if expression is None and extras is None:
        return product(operands, alpha, beta, Settings(dtype, current_options(), activation)).reshape(shape)
    values = {
        name: x if isinstance(x, float) else normalise_extra(label(name), x, given.a, given.b, jnp.broadcast_to)
        for name, x in _expression.checked_extras("matmul", expression, extras).items()
    }
    inputs: dict[str, Any] = {**operands._asdict(), "alpha": alpha, "beta": beta}
    return _expression.product(expression, values, dtype, activation, **inputs).reshape(shape)


def _array(name: str, value: object) -> jax.Array:
    array = as_array("matmul", name, value)
    if array.dtype.name not in TYPE_NAMES:
        raise unknown_type("matmul", name, array.dtype)
    return array
