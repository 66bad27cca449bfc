"""`quantize_weight`: rounds a weight to the nearest value of a format."""

from typing import Any

import torch
from torch import Tensor

from ..._broadcast import text
from .._checks import check_all_dense
from .layout import BLOCK, NF4, Format, check_format
from .pack import are_blocks, pack_weight
from .weight import PackedWeight

_E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_USUAL_GROUP = {"int4": 128, "mxfp4": 32, "nvfp4": 16, "nf4": 64}  # the others have a scale for each row
# The share of a type's largest number up to which a weight cannot round to infinity.
_HEADROOM = {"mxfp4": 0.75, "int4": 0.875}
_CHUNK = 1 << 24  # elements that are held in float32 at once


def quantize_weight(weight: Tensor, format: Format, *, group_size: int | None = None) -> PackedWeight:
    """Rounds [N,K] or [E,N,K] to the nearest values of a format, with no calibration.

    `group_size` must divide K. The default is 128 for int4, 64 for nf4, 32 for mxfp4 and 16 for nvfp4, halved as far as
    16 until it divides K. Failing that, and for int8 and fp8, it is K. int4 has zero points.

    A finite weight stays finite in its own type. So mxfp4 clips values above 3/4 of that type's largest number, and
    int4 clips those above 7/8.
    """
    format = check_format("quantize_weight", format)
    check_all_dense("quantize_weight", [("weight", weight)], [])
    if not weight.is_floating_point():
        raise TypeError(f"quantize_weight: weight is {weight.dtype}, but it must have a float type")
    if weight.dim() not in (2, 3):
        raise ValueError(f"quantize_weight: weight is {text(weight.shape)}, but it must be [N,K] or [E,N,K]")
    size = _group_size(weight.shape[-1], format, group_size)
    stack = weight.detach() if weight.dim() == 3 else weight.detach()[None]
    count, n, k = stack.shape
    if n > 0 and size not in (k, BLOCK) and k > 0 and are_blocks(format, n, k, n, k // size):
        raise ValueError(f"quantize_weight: group_size is {size}, but one row with that many scales has groups of 128")
    codes = stack.new_empty((count, n, k // size, size), dtype=torch.uint8)
    scales = stack.new_empty((count, n, k // size, 1), dtype=torch.float32)
    zeros = torch.empty_like(scales, dtype=torch.uint8) if format == "int4" else None
    global_scale = scales.new_ones(count) if format == "nvfp4" else None

    widest = torch.finfo(weight.dtype if weight.dtype.itemsize == 2 else torch.float32).max
    limit = widest * _HEADROOM.get(format, 1 - 2.0**-20)
    step = max(_CHUNK // max(k, 1), 1)
    for index, matrix in enumerate(stack if stack.numel() > 0 and not stack.is_meta else []):
        largest = torch.stack([rows.float().abs().max() for rows in matrix.split(step)]).max()
        if not bool(largest.isfinite()):
            raise ValueError("quantize_weight: weight holds NaN or infinity, but it must be finite in float32")
        if global_scale is not None:
            global_scale[index] = (largest.clamp(max=limit) / (6 * 448)).clamp(min=2.0**-126)
        for first in range(0, n, step):
            rows = index, slice(first, first + step)
            groups = stack[rows].float().clamp(-limit, limit).unflatten(1, (k // size, size))
            if zeros is not None:
                codes[rows], scales[rows], zeros[rows] = _int4(groups, weight.dtype)
            elif global_scale is not None:
                codes[rows], scales[rows] = _nvfp4(groups / global_scale[index])
            else:
                codes[rows], scales[rows] = _SYMMETRIC[format](groups)

    shape = *weight.shape[:-1], k // size
    zeros = None if zeros is None else zeros.view(shape)
    return pack_weight(
        codes.view(weight.shape), scales.view(shape), format=format, zeros=zeros, global_scale=global_scale
    )


def _group_size(k: int, format: str, given: object) -> int:
    if given is None:
        usual = _USUAL_GROUP.get(format, 0)
        return next((size for size in (128, 64, 32, 16) if size <= usual and k % size == 0), max(k, 1))
    if not isinstance(given, int) or isinstance(given, bool):
        raise TypeError(f"quantize_weight: group_size is {given!r}, but it must be an integer or None")
    if given < 1 or k % given != 0:
        raise ValueError(f"quantize_weight: group_size is {given}, but it must be positive and divide K, {k}")
    return given


def _amax(groups: Tensor) -> Tensor:
    return groups.abs().amax(-1, keepdim=True)


def _divided(groups: Tensor, scales: Tensor) -> Tensor:
    return groups / scales.where(scales > 0, 1.0)


def _int4(groups: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """A scale has the weight's 16-bit type, in which the kernels are fastest. It is rounded up, so nothing clips."""
    low, high = groups.amin(-1, keepdim=True).clamp(max=0), groups.amax(-1, keepdim=True).clamp(min=0)
    exact = high / 15 - low / 15
    near = exact.to(torch.float16 if dtype is torch.float16 else torch.bfloat16)
    scales = (near.view(torch.int16) + (near < exact)).view(near.dtype).float()
    zeros = _divided(-low, scales).round()
    return (_divided(groups, scales).round() + zeros).clamp(0, 15), scales, zeros


def _int8(groups: Tensor) -> tuple[Tensor, Tensor]:
    scales = _amax(groups) / 127
    return _divided(groups, scales).round().clamp(-127, 127) + 128, scales


def _fp8(groups: Tensor) -> tuple[Tensor, Tensor]:
    scales = _amax(groups) / 448
    return _divided(groups, scales).clamp(-448, 448).to(torch.float8_e4m3fn).view(torch.uint8), scales


def _nearest(values: Tensor, table: tuple[float, ...]) -> Tensor:
    """Indices into a rising table. A tie goes to the even one."""
    levels = values.new_tensor(table)
    borders = (levels[1:] + levels[:-1]) / 2
    down, up = (torch.bucketize(values.contiguous(), borders, out_int32=True, right=right) for right in (False, True))
    return down.where(down % 2 == 0, up)


def _e2m1(values: Tensor) -> Tensor:
    return _nearest(values.abs(), _E2M1) + 8 * (values < 0)


def _mxfp4(groups: Tensor) -> tuple[Tensor, Tensor]:
    """The smallest power of two under which nothing clips."""
    fraction, exponent = torch.frexp(_amax(groups).clamp(min=6 * 2.0**-126))
    scales = ((exponent - 3 + (fraction > 0.75) + 127).int() << 23).view(torch.float32)
    return _e2m1(groups / scales), scales


def _nvfp4(groups: Tensor) -> tuple[Tensor, Tensor]:
    scales = (_amax(groups) / 6).clamp(2.0**-9, 448).to(torch.float8_e4m3fn).float()
    return _e2m1(groups / scales), scales


def _nf4(groups: Tensor) -> tuple[Tensor, Tensor]:
    scales = _amax(groups)
    return _nearest(_divided(groups, scales), NF4), scales


_SYMMETRIC: dict[str, Any] = {"int8": _int8, "fp8": _fp8, "mxfp4": _mxfp4, "nf4": _nf4}
