"""The quantisers: checks, in front of XLA's handler."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from .._arguments import check_flag
from .._quantize import Block, Form, check_source, form_of, numbers_of
from ._calls import as_array, call_handler, varying_alike, without_derivative
from ._context import current_options

Quantized = tuple[jax.Array, jax.Array]


def quantize(
    x: ArrayLike,
    block: Block,
    *,
    dtype: DTypeLike = jnp.float8_e4m3fn,
    transposed: bool = False,
    sizes: ArrayLike | None = None,
    offsets: ArrayLike | None = None,
) -> Quantized:
    """Returns fp8 data, and a float32 scale for each block, which multiplies it. It cannot be differentiated.

    Args:
        x: A matrix or a batch of them; float16, bfloat16 or float32.
        block: The rows and columns that share a scale: (1, 128), (128, 1), (128, 128), (1, -1), (-1, 1) or (-1, -1).
            None or the axis's length also mean -1, the whole axis, and a bare None means the whole matrix.
        dtype: float8_e4m3fn or float8_e5m2.
        transposed: Quantise `x.mT`, which `block` then describes.
        sizes, offsets: Groups of x's rows, as in `grouped_matmul`. No block spans two. If a block has several of x's
            rows, each group is padded with zeros to a multiple of 128; otherwise rows of no group are left unset.

    Raises:
        TypeError, ValueError: The call was refused.
    """
    check_flag("quantize", "transposed", transposed)
    return _quantized("quantize", x, block, [transposed], dtype, sizes, offsets)[0]


def quantize_both(
    x: ArrayLike,
    block: Block,
    *,
    dtype: DTypeLike = jnp.float8_e4m3fn,
    sizes: ArrayLike | None = None,
    offsets: ArrayLike | None = None,
) -> tuple[Quantized, Quantized]:
    """Returns what `quantize` does without and with `transposed`, and reads `x` no more often than for one."""
    plain, transposed = _quantized("quantize_both", x, block, [False, True], dtype, sizes, offsets)
    return plain, transposed


def _quantized(
    operation: str,
    source: object,
    block: Block,
    transposes: list[bool],
    kind: DTypeLike,
    sizes: object,
    offsets: object,
) -> list[Quantized]:
    x, dtype = as_array(operation, "x", source), jnp.dtype(kind)
    numbers = numbers_of(operation, sizes, offsets)
    if numbers is not None:
        numbers = numbers[0], as_array(operation, numbers[0], numbers[1]), numbers[2]
    check_source(operation, x, numbers, dtype)
    rows, columns, _ = form_of(operation, block, x.shape, transposes[0])
    forms = [Form(rows, columns, transposed) for transposed in transposes]

    # XLA's buffers are row-major, so column-major scales are written as their transpose. Under jit, a scaled product
    # takes that transpose again, and the two cancel.
    results = []
    for form in forms:
        data, scales = form.shapes(x.shape, None if numbers is None else numbers[1].shape[0])
        stored = (*scales[:-2], scales[-1], scales[-2]) if form.has_column_major_scales else scales
        results += [jax.ShapeDtypeStruct(data, dtype), jax.ShapeDtypeStruct(stored, jnp.float32)]
    run = functools.partial(
        call_handler,
        "raddle_quantize",
        results=results,
        options=current_options(),
        kind="" if numbers is None else numbers[0],
        forms=np.array(forms, np.int32).ravel(),
    )
    arrays = without_derivative(operation, run, varying_alike([x] if numbers is None else [x, numbers[1]]))
    return [
        (data, scale.mT if form.has_column_major_scales else scale)
        for form, data, scale in zip(forms, arrays[::2], arrays[1::2], strict=True)
    ]
