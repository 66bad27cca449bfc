"""The public `linear`, whose weight may be packed."""

import torch
from torch import Tensor

from ..._broadcast import text
from ..._groups import check_float
from ..._native import packed_linear_shortcut
from .. import _linear
from .._autocast import autocast
from .._checks import FLOAT_TYPES, check_all_dense
from .._context import has_autocast, is_unobserved
from .._kinds import is_foreign, is_sharded
from .._options import current
from .operators import product
from .weight import PackedWeight


def linear(x: Tensor, weight: Tensor | PackedWeight, bias: Tensor | None = None) -> Tensor:
    """Returns `x @ weight.T + bias`, as `torch.nn.functional.linear` does.

    Args:
        x: [..., K]; float16, bfloat16 or float32, or float64 beside a weight that is not packed.
        weight: [N,K]. A tensor has x's type. A packed one suits any, gets no gradient, and stays packed between passes.
        bias: [N], of any of those types.

    Raises:
        TypeError, ValueError: The call was refused, and nothing was written.
    """
    if not isinstance(weight, PackedWeight):
        return _linear.linear(x, weight, bias, None)
    data, layout = weight._data, weight._layout
    if is_unobserved() and not (weight._is_stacked or has_autocast()):
        result = packed_linear_shortcut(x, data, bias, layout, current.options)
        if result is not None:
            return result
    check_all_dense("linear", [("x", x), ("weight", data)], [("bias", bias)])
    if has_autocast():
        x = autocast(x)
    _check(x, weight, bias)
    if is_foreign(x, bias) or is_sharded(x, bias):
        return torch.nn.functional.linear(x, weight.dequantize(x.dtype), None if bias is None else bias.to(x.dtype))
    rank = x.dim()
    rows = x if rank == 2 else x.unsqueeze(0) if rank == 1 else x.flatten(0, -2)
    result = product(rows, data, bias, layout, False, current.options)
    return result if rank == 2 else result.view(*x.shape[:-1], layout.rows)


def _check(x: Tensor, weight: PackedWeight, bias: Tensor | None) -> None:
    for name, tensor in (("x", x), ("bias", bias)):
        if tensor is not None and tensor.dtype not in FLOAT_TYPES:
            check_float("linear", name, tensor.dtype)
    if weight._is_stacked or x.dim() == 0 or x.shape[-1] != weight._layout.columns:
        raise ValueError(
            f"linear: x is {text(x.shape)} and weight is {text(weight.shape)}, but they must be [...,K] and [N,K]"
        )
    if bias is not None and bias.shape != (weight._layout.rows,):
        raise ValueError(f"linear: bias is {text(bias.shape)} and weight is {text(weight.shape)}, but bias must be [N]")
