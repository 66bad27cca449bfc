"""The public `matmul`: checks and broadcasting, in front of the primitive."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from .._arguments import TYPE_NAMES, Activation, check_activation, unknown_type
from .._broadcast import Operands, Shape, as_matrices, extra_as_matrices
from .._expression import label
from . import _expression
from ._arrays import as_array, as_scalar
from ._context import current_options
from ._gemm import Gemm
from ._gemm_primitive import multiply
from ._labels import Operand, batch_labels, broadcasting


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    *,
    c: ArrayLike | None = None,
    alpha: ArrayLike = 1.0,
    beta: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    activation: Activation | None = None,
    out_dtype: DTypeLike | None = None,
    expression: str | None = None,
    extras: Mapping[str, ArrayLike] | None = None,
) -> jax.Array:
    """Returns `activation(alpha * (a @ b) + beta * c + bias)`, summed in float32, float64 or int32 and rounded once.

    Args:
        a, b: Both float16, bfloat16, float32, float64 or int8. Shapes broadcast as in `jax.numpy.matmul`. Beside
            float64, `c`, `bias` and the result are float64 too.
        c: Broadcasts to the result. It is not read if `beta` is 0.
        alpha, beta: Numbers, or arrays of one element. `beta` is by default 1 if there is a `c`, and else 0.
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
    matrices, batch, shape = as_matrices(given, jnp.broadcast_to)
    operands = {"a": _batched(matrices.a, "mk"), "b": _batched(matrices.b, "kn")}
    addends = {"c": matrices.c, "bias": matrices.bias}
    if beta is None:
        beta = 0.0 if c is None else 1.0
    gemm = Gemm(dtype, current_options(), activation=activation)
    scalars = {name: as_scalar("matmul", name, x, gemm.sum_dtype) for name, x in (("alpha", alpha), ("beta", beta))}
    fixed_alpha, fixed_beta = [x if isinstance(x, float) else None for x in scalars.values()]
    gemm = gemm._replace(alpha=fixed_alpha, beta=fixed_beta)
    if expression is not None or extras is not None:
        checked, arrays = _expression.checked("matmul", expression, extras)
        gemm = gemm._replace(expression=checked)
        addends |= {key: extra_as_matrices(label(name), x, given.a, given.b) for key, name, x in arrays}
    operands |= {name: broadcasting(*_batched(x, "mn")) for name, x in addends.items() if x is not None}
    operands |= {name: Operand(x, "") for name, x in scalars.items() if not isinstance(x, float)}
    result = multiply(gemm, operands, _batch_labels(batch) + "mn")
    return result if result.shape == shape else result.reshape(shape)


def _batch_labels(shape: Shape) -> str:
    """A batch axis of length 1 is broadcast, and has none."""
    labels = batch_labels(len(shape))
    return "".join([label for label, extent in zip(labels, shape, strict=True) if extent != 1])


def _batched(x: jax.Array, labels: str) -> Operand:
    shared = [axis for axis, extent in enumerate(x.shape[:-2]) if extent == 1]
    return Operand(x.squeeze(shared) if shared else x, _batch_labels(x.shape[:-2]) + labels)


def _array(name: str, value: object) -> jax.Array:
    array = as_array("matmul", name, value)
    if array.dtype.name not in TYPE_NAMES:
        raise unknown_type("matmul", name, array.dtype)
    return array
