"""The public grouped products: checks and autocast, in front of the operators."""

import functools
from collections.abc import Mapping

import torch
from torch import Tensor

from .._arguments import TrainingRecipe
from .._broadcast import Operands
from .._groups import Argument, bias_argument, check_axes, check_float, check_integer, check_product, numbers_argument
from .._scaled import result_shape
from . import _expression, _grouped_operators, _training
from ._autocast import autocast
from ._checks import FLOAT_TYPES, INDEX_TYPES, check_accumulate, check_dense, check_out, result_type
from ._context import has_autocast
from ._grouped_operators import Groups
from ._host_numbers import checked_groups, moved
from ._kinds import as_node, check_shardable, is_proxy, is_sharded
from ._options import current


def grouped_matmul(
    x: Tensor,
    w: Tensor,
    sizes: Tensor | None = None,
    *,
    offsets: Tensor | None = None,
    bias: Tensor | None = None,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    recipe: TrainingRecipe | None = None,
    expression: str | None = None,
    extras: Mapping[str, float | Tensor] | None = None,
) -> Tensor:
    """Returns [T,N]: `x[rows] @ w[g] + bias[g]` for the rows of each group g, and zeros past the last group.

    Both operands and the bias get gradients, as in `matmul`. `torch.vmap` launches once for each element. With a
    `recipe`, `torch.func` raises an error.

    Args:
        x, w: [T,K] and [G,K,N], with any strides, so pass weights that are stored as [G,N,K] as `w.mT`. Both are
            float16, bfloat16 or float32. float32 is multiplied in full, even under `allow_tf32`.
        sizes, offsets: Exactly one is given: G counts of rows, or G running totals. They are int32 or int64 on x's
            device. On a GPU the host never reads them, and bad ones are clamped; see `check_groups`. On the CPU bad
            ones are refused.
        bias: [G,N], or [N] for all groups.
        out: Receives the result, and must have its shape. No gradient flows through it.
        out_dtype: By default that of `out`, else the operands'.
        recipe: "tensor", "row" or "block" quantises the operands and multiplies in fp8, as in `Linear`.
        expression, extras: As in `matmul`, but not with a `recipe`. An extra with three axes, such as [G,1,N], has the
            groups on the first. Unlike a bias, an extra of [G,N] does not have a row for each group.

    Raises:
        TypeError, ValueError: The call was refused, and nothing was written.
    """
    if is_proxy(x, w, sizes, offsets, bias):
        keywords = {"offsets": offsets, "bias": bias, "out": out, "out_dtype": out_dtype, "recipe": recipe}
        node: Tensor = as_node(grouped_matmul, x, w, sizes, **keywords, expression=expression, extras=extras)
        return node
    numbers = numbers_argument("grouped_matmul", sizes, offsets)
    if recipe is not None and (expression is not None or extras is not None):
        raise ValueError(f"grouped_matmul: recipe is {recipe!r}, but with an expression or extras it must be None")
    a, b = ("x", x, "TK"), ("w", w, "GKN")
    return multiply("grouped_matmul", a, b, numbers, bias, out, out_dtype, recipe, expression, extras)


def grouped_wgrad(
    x: Tensor,
    dy: Tensor,
    sizes: Tensor | None = None,
    *,
    offsets: Tensor | None = None,
    out: Tensor | None = None,
    accumulate: bool = False,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """Returns [G,K,N]: `x[rows].T @ dy[rows]` for the rows of each group, which is zero for an empty one.

    Args:
        x, dy: [T,K] and [T,N].
        accumulate: Add to `out`, rounding once. An empty group's matrix is untouched.

    The rest is as in `grouped_matmul`.
    """
    numbers = numbers_argument("grouped_wgrad", sizes, offsets)
    check_accumulate("grouped_wgrad", accumulate, out)
    a, b = ("x", x, "TK"), ("dy", dy, "TN")
    return multiply("grouped_wgrad", a, b, numbers, out=out, accumulate=accumulate, out_dtype=out_dtype)


def masked_grouped_matmul(
    x: Tensor,
    w: Tensor,
    sizes: Tensor,
    *,
    bias: Tensor | None = None,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """Returns [G,M,N]: `x[g, :sizes[g]] @ w[g] + bias[g]` in the first rows of each matrix.

    `x` is [G,M,K]. The other rows are zero in a new result, which costs a fill, and untouched in `out`. The weight
    gradient is a dense GEMM of masked copies. The rest is as in `grouped_matmul`.
    """
    a, b, numbers = ("x", x, "GMK"), ("w", w, "GKN"), ("sizes", sizes, "G")
    return multiply("masked_grouped_matmul", a, b, numbers, bias=bias, out=out, out_dtype=out_dtype)


def check_groups(x: Tensor, sizes: Tensor | None = None, *, offsets: Tensor | None = None) -> Tensor:
    """Returns an int32 scalar on x's device: 0, or 1 plus the index of the first number that a GEMM would clamp.

    Clamping means that a group never starts before the previous one ends, and never ends past the last row. `x` is
    [T,K], or [G,M,K] with `sizes` for the masked form. Only its shape is used, and the host does not wait.
    """
    name, numbers, _ = numbers_argument("check_groups", sizes, offsets)
    check_dense("check_groups", "x", x, x, "x")
    check_dense("check_groups", name, numbers, x, "x")
    check_integer("check_groups", name, numbers.dtype)
    masked = x.dim() == 3 and offsets is None
    check_axes("check_groups", [("x", x, "GMK" if masked else "TK"), (name, numbers, "G")])
    return _grouped_operators.report(Groups(numbers, offsets is not None), x.shape[-2], masked)


def multiply(
    operation: str,
    a: Argument,
    b: Argument,
    numbers: Argument,
    bias: Tensor | None = None,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    recipe: str | None = None,
    expression: object = None,
    extras: object = None,
    *,
    accumulate: bool = False,
    casts: bool = True,
    takes_host_numbers: bool = False,
) -> Tensor:
    """Any of the operators' forms. A factor whose axes are the other way round is transposed."""
    addend = None if bias is None else bias_argument(bias)
    is_moved = takes_host_numbers and isinstance(numbers[1], Tensor) and numbers[1].is_cpu
    check_dense(operation, a[0], a[1], a[1], a[0])
    check_dense(operation, b[0], b[1], a[1], a[0])
    if not is_moved:
        check_dense(operation, numbers[0], numbers[1], a[1], a[0])
    if bias is not None:
        check_dense(operation, "bias", bias, a[1], a[0])
    if out is not None:
        check_dense(operation, "out", out, a[1], a[0])
    if recipe is not None:
        default_type = _training.check_grouped(a, b, numbers, addend, recipe)
    else:
        if casts and out is None and has_autocast():
            a, b = (a[0], autocast(a[1]), a[2]), (b[0], autocast(b[1]), b[2])
        default_type = a[1].dtype
        # The shared checks go by the types' names, which takes longer.
        if (
            bias is None
            and default_type in FLOAT_TYPES
            and b[1].dtype == default_type
            and numbers[1].dtype in INDEX_TYPES
        ):
            check_axes(operation, [a, b, numbers])
        else:
            check_product(operation, a, b, numbers, addend)
    left, right = a[1], b[1]
    if out_dtype is None and out is None:
        out_dtype = default_type
    else:
        if isinstance(out_dtype, torch.dtype):
            check_float(operation, "out_dtype", out_dtype)
        out_dtype = result_type(operation, default_type, out, out_dtype)
    groups = checked_groups(operation, numbers, a, b)
    if is_moved and not left.is_cpu:
        groups = Groups(moved(groups.numbers, left.device), groups.are_ends)

    if is_sharded(left, right, bias, out):
        from . import _sharded

        check_shardable(operation, out, expression, extras)
        run = functools.partial(_product, out_dtype=out_dtype, recipe=recipe)
        return _sharded.grouped(operation, run, a, b, groups, addend)

    left = left if a[2][-1] in b[2] else left.mT
    right = right if b[2][-2] in a[2] else right.mT
    if out is not None:
        check_float(operation, "out", out.dtype)
        check_out(operation, out, result_shape(left, right, numbers[1]), (left, right, bias))
    if expression is not None or extras is not None:
        fused = _expression.grouped(expression, extras, left, right, bias, groups)
        operands = Operands(left, right, None, bias)
        if out is None:
            return fused.product(operands, 1.0, 0.0, None, out_dtype, current.options)
        fused.product_into(out, operands, 1.0, 0.0, None, current.options)
    elif out is None:
        return _product(left, right, groups, bias, out_dtype, recipe)
    elif recipe is None:
        _grouped_operators.product_into(out, accumulate, left, right, groups, bias, current.options)
    else:
        _training.product_into(out, left, right, groups, bias, recipe)
    return out


def _product(
    a: Tensor, b: Tensor, groups: Groups, bias: Tensor | None, out_dtype: torch.dtype, recipe: str | None
) -> Tensor:
    if recipe is None:
        return _grouped_operators.product(a, b, groups, bias, out_dtype, current.options)
    return _training.product(a, b, groups, bias, recipe, out_dtype)
