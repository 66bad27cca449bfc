"""`pack_weight`: checks a checkpoint's codes and scales, and packs them."""

import torch
from torch import Tensor

from ..._broadcast import text
from .._checks import check_all_dense
from . import codec
from .layout import BLOCK, FORMATS, SCALE_TYPES, Format, Layout, check_format, code_bits
from .weight import PackedWeight

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


def pack_weight(
    codes: Tensor,
    scales: Tensor,
    *,
    format: Format,
    zeros: Tensor | None = None,
    global_scale: Tensor | float | None = None,
    group_index: Tensor | None = None,
) -> PackedWeight:
    """Returns the weight `(value of the code - zero) * scale * global_scale`, on the codes' device.

    This takes what another tool has quantised. It checks the values on the host, so it waits for the GPU.

    Args:
        codes: [N,K] or [E,N,K], with one unsigned code in each uint8. fp8's may be float8_e4m3fn.
        scales: [...,N,K/G], finite and of any float type. The shape gives the group size G. fp8 may have a scale for
            each 128x128, of which the last may be short, and a shape that fits both is read in that way. They are kept
            in the narrowest type that holds them exactly, and at most in float32.
        format: "int4", "int8", "fp8", "mxfp4", "nvfp4" or "nf4".
        zeros: For int4 and int8: uint8 in the shape of `scales`. The default is 8 or 128.
        global_scale: One number, or one for each expert ([E]) or for each row ([...,N]).
        group_index: [K] or [E,K]: each column's group, as GPTQ's `g_idx` gives it. Each group has G columns.

    Raises:
        TypeError, ValueError: An argument has the wrong type or shape, or a value outside its range.
    """
    format = check_format("pack_weight", format)
    if isinstance(global_scale, (int, float)) and not isinstance(global_scale, bool) and isinstance(codes, Tensor):
        global_scale = torch.tensor(global_scale, dtype=torch.float32, device=codes.device)
    optional = [("zeros", zeros), ("global_scale", global_scale), ("group_index", group_index)]
    check_all_dense("pack_weight", [("codes", codes), ("scales", scales)], optional)
    shape = codes.shape
    codes = _checked_codes(codes, format)
    group_rows, group_size = _group_of(shape, scales.shape, format)
    zeros = _checked_zeros(zeros, scales.shape, format)
    scales = _narrowest(_checked_reals("scales", scales), format)
    row_scales = _row_scales(global_scale, shape) if isinstance(global_scale, Tensor) else None
    order = None if group_index is None else _order_of(group_index, shape, group_size)

    stacked = [x if x is None or len(shape) == 3 else x[None] for x in (codes, scales, zeros)]
    parts = codec.Parts._make([*stacked, row_scales, order])
    matrices = shape[0] if len(shape) == 3 else 1
    present = [int(x is not None) for x in (zeros, row_scales, order)]
    scale_type = SCALE_TYPES.index(scales.dtype)
    layout = Layout(FORMATS.index(format), matrices, shape[-2], shape[-1], group_size, group_rows, scale_type, *present)
    return PackedWeight(codec.pack(layout, parts), layout, len(shape) == 3)


def _checked_codes(codes: Tensor, format: str) -> Tensor:
    if format == "fp8" and codes.dtype is torch.float8_e4m3fn:
        codes = codes.detach().view(torch.uint8)
    if codes.dtype is not torch.uint8:
        also = " or float8_e4m3fn" if format == "fp8" else ""
        raise TypeError(f"pack_weight: codes is {codes.dtype}, but it must be uint8{also}")
    if codes.dim() not in (2, 3):
        raise ValueError(f"pack_weight: codes is {text(codes.shape)}, but it must be [N,K] or [E,N,K]")
    _check_range("codes", codes, format)
    return codes


def _check_range(name: str, codes: Tensor, format: str) -> None:
    if code_bits(format) == 4 and codes.numel() > 0 and not codes.is_meta and (largest := int(codes.max())) > 15:
        raise ValueError(f"pack_weight: {name} holds {largest}, but {format} has one code of 0 to 15 in each element")


def are_blocks(format: str, n: int, k: int, down: int, across: int) -> bool:
    """Whether so many scales are one for each 128x128. Those of a single row could also be for even groups."""
    return format == "fp8" and (down, across) == (-(-n // BLOCK), -(-k // BLOCK))


def _group_of(shape: torch.Size, scales: torch.Size, format: str) -> tuple[int, int]:
    """The rows and the columns that share a scale."""
    *_, n, k = shape
    if len(scales) == len(shape) and scales[:-2] == shape[:-2]:
        if are_blocks(format, n, k, scales[-2], scales[-1]):
            return BLOCK, BLOCK
        if scales[-2] == n and (k % scales[-1] == 0 if scales[-1] > 0 else k == 0):
            return 1, max(k // max(scales[-1], 1), 1)
    blocks = ", or have one for each 128x128" if format == "fp8" else ""
    raise ValueError(
        f"pack_weight: codes is {text(shape)} and scales is {text(scales)}, but scales must be [...,N,K/G] for a group "
        f"size G that divides K{blocks}"
    )


def _checked_zeros(zeros: Tensor | None, shape: torch.Size, format: str) -> Tensor | None:
    """None if they are all the default."""
    if zeros is None:
        return None
    if not format.startswith("int"):
        raise ValueError(f"pack_weight: zeros is given, but only int4 and int8 have zero points, not {format}")
    if zeros.dtype is not torch.uint8:
        raise TypeError(f"pack_weight: zeros is {zeros.dtype}, but it must be uint8")
    if zeros.shape != shape:
        raise ValueError(f"pack_weight: zeros is {text(zeros.shape)}, but it must be {text(shape)}, as scales is")
    _check_range("zeros", zeros, format)
    return None if not zeros.is_meta and bool((zeros == 1 << code_bits(format) - 1).all()) else zeros


def _checked_reals(name: str, values: Tensor) -> Tensor:
    """In float32."""
    if not values.is_floating_point():
        raise TypeError(f"pack_weight: {name} is {values.dtype}, but it must hold the values themselves, as floats")
    values = values.detach().float()
    if not values.is_meta and not bool(values.isfinite().all()):
        raise ValueError(f"pack_weight: {name} holds NaN or infinity, but it must be finite in float32")
    return values


def _narrowest(scales: Tensor, format: str) -> Tensor:
    """So equal values make equal weights, whichever type they came in."""
    own = {"mxfp4": [torch.float8_e8m0fnu], "fp8": [torch.float8_e8m0fnu], "nvfp4": [torch.float8_e4m3fn]}
    for dtype in [*own.get(format, []), torch.bfloat16, torch.float16]:
        narrow = scales.to(dtype)
        if scales.is_meta or torch.equal(narrow.float(), scales):
            return narrow
    return scales


def _row_scales(global_scale: Tensor, shape: torch.Size) -> Tensor:
    """[E,N]."""
    values = _checked_reals("global_scale", global_scale)
    matrices, n = shape[0] if len(shape) == 3 else 1, shape[-2]
    if values.numel() == 1:
        return values.reshape(1, 1).expand(matrices, n)
    if values.shape in (shape[:-1], (*shape[:-1], 1)):
        return values.reshape(matrices, n)
    if len(shape) == 3 and values.shape in ((matrices,), (matrices, 1), (matrices, 1, 1)):
        return values.reshape(matrices, 1).expand(matrices, n)
    raise ValueError(
        f"pack_weight: codes is {text(shape)} and global_scale is {text(values.shape)}, but global_scale must have one "
        "element, or one for each expert or for each row"
    )


def _order_of(group_index: Tensor, shape: torch.Size, group_size: int) -> Tensor | None:
    """[E,K]: the columns, sorted by group. None if they are so already."""
    matrices, k = shape[0] if len(shape) == 3 else 1, shape[-1]
    if group_index.dtype not in _INTEGERS:
        raise TypeError(f"pack_weight: group_index is {group_index.dtype}, but it must hold integers")
    if group_index.shape not in ((k,), (*shape[:-2], k)):
        raise ValueError(
            f"pack_weight: codes is {text(shape)} and group_index is {text(group_index.shape)}, but group_index must "
            "be [K], or [E,K] for experts"
        )
    groups, order = group_index.long().sort(stable=True)
    columns = torch.arange(k, device=order.device)
    if not order.is_meta and not bool((groups == columns // group_size).all()):
        raise ValueError(
            f"pack_weight: group_index must name each of the {-(-k // group_size)} groups for {group_size} columns, "
            f"but it holds {int(groups.min())} to {int(groups.max())}, and not each so often"
        )
    return None if not order.is_meta and bool((order == columns).all()) else order.int().expand(matrices, k)
