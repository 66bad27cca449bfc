"""The quantisers and their operator."""

from typing import Any

import torch
from torch import Tensor

from .._arguments import check_flag
from .._broadcast import Shape
from .._native import torch_quantize
from .._options import Options
from .._quantize import Block, Form, check_source, form_of, numbers_of
from ._checks import check_all_dense
from ._context import current, may_bypass
from ._grouped_operators import Groups
from ._library import OPTIONS, declined, define

Quantized = tuple[Tensor, Tensor]


def quantize(
    x: Tensor,
    block: Block,
    *,
    dtype: torch.dtype = torch.float8_e4m3fn,
    transposed: bool = False,
    sizes: Tensor | None = None,
    offsets: Tensor | None = None,
) -> Quantized:
    """Returns contiguous fp8 data, and a float32 scale for each block, which multiplies it. They carry no gradient.

    Args:
        x: A matrix or a batch of them; float16, bfloat16 or float32, with any strides.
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
    groups = _checked("quantize", x, dtype, sizes, offsets)
    forms = [form_of("quantize", block, x.shape, transposed)]
    return quantized(x.detach(), groups, forms, dtype, 1, current.options)[0]


def quantize_both(
    x: Tensor,
    block: Block,
    *,
    dtype: torch.dtype = torch.float8_e4m3fn,
    sizes: Tensor | None = None,
    offsets: Tensor | None = None,
) -> tuple[Quantized, Quantized]:
    """Returns what `quantize` does without and with `transposed`, and reads `x` no more often than for one."""
    groups = _checked("quantize_both", x, dtype, sizes, offsets)
    form = form_of("quantize_both", block, x.shape, False)
    forms = [form, Form(form.rows, form.columns, True)]
    plain, transposed = quantized(x.detach(), groups, forms, dtype, 1, current.options)
    return plain, transposed


def quantized(
    x: Tensor, groups: Groups | None, forms: list[Form], dtype: torch.dtype, alignment: int, options: Options
) -> list[Quantized]:
    """Each of one or two forms. The data's rows start `alignment` bytes apart, or a multiple of that."""
    numbers, are_ends = (None, False) if groups is None else groups
    run: Any = _kernel if may_bypass(x, numbers) else _quantize
    results = run(x, numbers, are_ends, [int(field) for form in forms for field in form], dtype, alignment, *options)
    return [(results[2 * index], results[2 * index + 1]) for index in range(len(forms))]


def _checked(operation: str, x: Tensor, dtype: torch.dtype, sizes: object, offsets: object) -> Groups | None:
    numbers = numbers_of(operation, sizes, offsets)
    check_all_dense(operation, [("x", x)], [("sizes", sizes), ("offsets", offsets)])
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"{operation}: dtype is {dtype!r}, but it must be a torch.dtype")
    check_source(operation, x, numbers, dtype)
    return None if numbers is None else Groups(numbers[1], offsets is not None)


def _kernel(x: Tensor, numbers: Tensor | None, are_ends: bool, forms: list[int], *rest: Any) -> list[Tensor]:
    results = _allocate(x, numbers, are_ends, forms, *rest)
    if not torch_quantize(results, x, numbers, are_ends, forms, rest[2:]):
        raise declined("quantize", x=x, sizes=numbers)
    return results


def _allocate(
    x: Tensor, numbers: Tensor | None, are_ends: bool, forms: list[int], dtype: torch.dtype, alignment: int, *_: Any
) -> list[Tensor]:
    def new(shape: Shape, strides: Shape, matrix_stride: int, dtype: torch.dtype) -> Tensor:
        return x.new_empty_strided(shape, (matrix_stride, *strides)[-len(shape) :], dtype=dtype)

    results = []
    for first in range(0, len(forms), 3):
        form = Form(forms[first], forms[first + 1], bool(forms[first + 2]))
        data, scales = form.shapes(x.shape, None if numbers is None else numbers.shape[0])
        pitch = (data[-1] + alignment - 1) // alignment * alignment
        strides = (1, scales[-2]) if form.has_column_major_scales else (scales[-1], 1)
        results.append(new(data, (pitch, 1), data[-2] * pitch, dtype))
        results.append(new(scales, strides, scales[-2] * scales[-1], torch.float32))
    return results


_quantize = define(
    "_quantize",
    f"(Tensor x, Tensor? numbers, bool are_ends, int[] forms, ScalarType dtype, int alignment, {OPTIONS}) -> Tensor[]",
    _kernel,
    _allocate,
)
