"""From plain tensors to a packed weight's bytes, and back."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..._native import packed_bytes, torch_convert_weight, torch_expand_weight
from .._checks import FLOAT_TYPES
from .._context import may_bypass
from .._library import OPTIONS, define, options_in
from .._options import current
from .layout import SCALE_TYPES, Layout


class Parts(NamedTuple):
    """raddle::WeightParts. Each has a leading axis of matrices."""

    codes: Tensor
    scales: Tensor
    zeros: Tensor | None
    global_scale: Tensor | None
    order: Tensor | None


def pack(layout: Layout, parts: Parts) -> Tensor:
    # Autograd may keep the bytes, which it refuses to do with a tensor that was made in inference mode.
    with torch.inference_mode(False):
        data = parts.codes.new_empty(packed_bytes(layout), dtype=torch.int8)
    _convert(data, layout, parts, True)
    return data


def unpack(data: Tensor, layout: Layout) -> Parts:
    def empty(is_there: int, shape: Sequence[int], dtype: torch.dtype) -> Tensor | None:
        return data.new_empty(shape, dtype=dtype) if is_there else None

    parts = Parts(
        data.new_empty((layout.matrices, layout.rows, layout.columns), dtype=torch.uint8),
        data.new_empty(layout.scales_shape, dtype=SCALE_TYPES[layout.scale_type]),
        empty(layout.has_zeros, layout.scales_shape, torch.uint8),
        empty(layout.has_global_scale, (layout.matrices, layout.rows), torch.float32),
        empty(layout.has_group_index, (layout.matrices, layout.columns), torch.int32),
    )
    _convert(data, layout, parts, False)
    return parts


def _convert(data: Tensor, layout: Layout, parts: Parts, packs: bool) -> None:
    unsigned = (torch.uint8, torch.float8_e8m0fnu)
    if not data.is_meta:
        signed = [x.view(torch.int8) if x is not None and x.dtype in unsigned else x for x in parts]
        torch_convert_weight(data, layout, Parts._make(signed), packs, current.options)


def expand(data: Tensor, layout: Sequence[int], dtype: torch.dtype) -> Tensor:
    """[E,N,K]."""
    run = _expand_kernel if may_bypass(data) else _expand
    result: Tensor = run(data, list(layout), dtype if dtype in FLOAT_TYPES else torch.float32, *current.options)
    return result.to(dtype)


def _allocate(data: Tensor, layout: list[int], dtype: torch.dtype, *_: object) -> Tensor:
    shape = Layout._make(layout)
    return data.new_empty((shape.matrices, shape.rows, shape.columns), dtype=dtype)


def _expand_kernel(data: Tensor, layout: list[int], dtype: torch.dtype, *options: object) -> Tensor:
    result = _allocate(data, layout, dtype)
    torch_expand_weight(data, layout, result, options_in(options))
    return result


_expand = define(
    "_expand", f"(Tensor data, int[] layout, ScalarType dtype, {OPTIONS}) -> Tensor", _expand_kernel, _allocate
)
