"""The quantisers and their operator."""

from typing import Any

import torch
from torch import Tensor

from .._arguments import check_flag
from .._broadcast import Shape
from .._native import torch_quantize
from .._options import Options
from .._quantize import Block, Form, check_source, form_of, numbers_of
from ._calls import QuantizedResult
from ._checks import AutogradError, check_all_dense, wants_gradient
from ._context import has_forward_mode, may_bypass
from ._grouped_operators import Groups
from ._host_numbers import checked_groups
from ._library import OPTIONS, defer_refusal, define, options_in
from ._options import current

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
    """Returns contiguous fp8 data, and a float32 scale for each block, which multiplies it.

    The scales are column-major if a block has one row, and otherwise row-major. A whole matrix has [1,1] of them. The
    results have no derivative: a backward pass that reaches them raises an error. So does `torch.vmap`.

    Args:
        x: A matrix or a batch of them; float16, bfloat16 or float32, with any strides.
        block: The rows and columns that share a scale: (1, 128), (128, 1), (128, 128), (1, -1), (-1, 1) or (-1, -1).
            None or the axis's length also mean -1, the whole axis, and a bare None means the whole matrix.
        dtype: float8_e4m3fn or float8_e5m2.
        transposed: Quantise `x.mT`, which `block` then describes.
        sizes, offsets: G groups of x's T rows, as in `grouped_matmul`. No block spans two groups. If a block has
            several of x's rows, each group is padded with zeros to a multiple of 128, in `(T + 127 * min(G, T)) // 128
            * 128` rows, and a whole axis means a whole group. Otherwise rows of no group are zero, with a scale of
            2^-126.

    Raises:
        TypeError, ValueError: The call was refused.
    """
    check_flag("quantize", "transposed", transposed)
    groups = _checked("quantize", x, dtype, sizes, offsets)
    forms = [form_of("quantize", block, x.shape, transposed)]
    return quantized(x, groups, forms, dtype, 1, current.options)[0]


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
    plain, transposed = quantized(x, groups, forms, dtype, 1, current.options)
    return plain, transposed


def quantized(
    x: Tensor,
    groups: Groups | None,
    forms: list[Form],
    dtype: torch.dtype,
    alignment: int,
    options: Options,
    roomy: bool = False,
) -> list[Quantized]:
    """Each of one or two forms. The data's rows start `alignment` bytes apart, or a multiple of that.

    A traced graph guards on whether each tensor is contiguous, and on whether each extent is 1. So that neither depends
    on the rows of x, a `roomy` transposed form includes its rows' padding, and a spare column of block scales.
    """
    numbers, are_ends = (None, False) if groups is None else groups
    if may_bypass(x, numbers) and not wants_gradient(x):
        results = _run(x, numbers, are_ends, forms, dtype, alignment, options, roomy)
    else:
        fields = [int(field) for form in forms for field in form]
        results = _quantize(x, numbers, are_ends, fields, dtype, alignment, *options, roomy=roomy)
    return [(results[2 * index], results[2 * index + 1]) for index in range(len(forms))]


def _checked(operation: str, x: Tensor, dtype: torch.dtype, sizes: object, offsets: object) -> Groups | None:
    numbers = numbers_of(operation, sizes, offsets)
    check_all_dense(operation, [("x", x)], [("sizes", sizes), ("offsets", offsets)])
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"{operation}: dtype is {dtype!r}, but it must be a torch.dtype")
    check_source(operation, x, numbers, dtype)
    if has_forward_mode() and torch.autograd.forward_ad.unpack_dual(x).tangent is not None:
        raise AutogradError(f"{operation}: x has a tangent, but quantising has no derivative; detach x")
    return None if numbers is None else checked_groups(operation, numbers, ("x", x, "TK"))


def _run(
    x: Tensor,
    numbers: Tensor | None,
    are_ends: bool,
    forms: list[Form],
    dtype: torch.dtype,
    alignment: int,
    options: Options,
    roomy: bool,
) -> list[Tensor]:
    results = views = _allocate(x, numbers, forms, dtype, alignment, roomy)
    if roomy:
        exact = _layouts(x, numbers, forms, 1, False)
        views = [y.as_strided(shape, y.stride()) for y, (shape, _) in zip(results, exact, strict=True)]
    outputs = [QuantizedResult(views[2 * index], views[2 * index + 1], form) for index, form in enumerate(forms)]
    torch_quantize(outputs, x, numbers, are_ends, options)
    return results


def _forms(fields: list[int]) -> list[Form]:
    return [Form(fields[first], fields[first + 1], bool(fields[first + 2])) for first in range(0, len(fields), 3)]


def _kernel(x: Tensor, numbers: Any, are_ends: bool, fields: list[int], *rest: Any, roomy: bool = False) -> Any:
    return _run(x, numbers, are_ends, _forms(fields), rest[0], rest[1], options_in(rest), roomy)


def _fake(x: Tensor, numbers: Any, are_ends: bool, fields: list[int], *rest: Any, roomy: bool = False) -> Any:
    return _allocate(x, numbers, _forms(fields), rest[0], rest[1], roomy)


def _allocate(
    x: Tensor, numbers: Any, forms: list[Form], dtype: torch.dtype, alignment: int, roomy: bool
) -> list[Tensor]:
    layouts = enumerate(_layouts(x, numbers, forms, alignment, roomy))
    return [x.new_empty_strided(*layout, dtype=torch.float32 if index % 2 else dtype) for index, layout in layouts]


def _layouts(x: Tensor, numbers: Any, forms: list[Form], alignment: int, roomy: bool) -> list[tuple[Shape, Shape]]:
    """The shape and strides of each form's data and scales."""
    layouts = []
    for form in forms:
        data, scales = form.shapes(x.shape, None if numbers is None else numbers.shape[0])
        pitch = (data[-1] + alignment - 1) // alignment * alignment
        if roomy and form.transposed:
            data, scales = (*data[:-1], pitch), (*scales[:-1], scales[-1] + (1 if form.columns == 128 else 0))
        strides = (1, scales[-2]) if form.has_column_major_scales else (scales[-1], 1)
        layouts.append((data, (data[-2] * pitch, pitch, 1)[-len(data) :]))
        layouts.append((scales, (scales[-2] * scales[-1], *strides)[-len(scales) :]))
    return layouts


_quantize = define(
    "_quantize",
    f"(Tensor x, Tensor? numbers, bool are_ends, int[] forms, ScalarType dtype, int alignment, {OPTIONS}, *, "
    "bool roomy=False) -> Tensor[]",
    _kernel,
    _fake,
)
defer_refusal(
    _quantize,
    "quantize: a gradient is wanted through it, but it has none; train through the recipe of Linear or grouped_matmul, "
    "or detach x",
)
