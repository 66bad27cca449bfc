"""One projection of packed experts, for a layer that `moe_experts` cannot run whole. Each pass expands the weights."""

from typing import Any

import torch
from torch import Tensor

from ..torch import PackedWeight, grouped_matmul
from ..torch._library import Run


def project(rows: Tensor, weights: PackedWeight, ends: Tensor) -> Tensor:
    """Each group's rows times its transposed matrix."""
    apply: Run = _Projection.apply
    return apply(rows, weights._data, weights._layout, ends)


class _Projection(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, data: Tensor, layout: Any, ends: Tensor) -> Tensor:
        ctx.save_for_backward(data, ends)
        ctx.layout = layout
        return grouped_matmul(rows, PackedWeight(data, layout, True).dequantize(rows.dtype).mT, offsets=ends)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        data, ends = ctx.saved_tensors
        weights = PackedWeight(data, ctx.layout, True).dequantize(grad.dtype)
        return grouped_matmul(grad, weights, offsets=ends), None, None, None
