"""The two 4-bit float formats, which several makers store alike: two codes in a byte, the even column lowest."""

import torch
from torch import Tensor

from ...torch._packed.layout import Format
from .matrix import Matrix, blocks_of, fields, powers_of_two
from .tensors import FLOATS, Tensors


def read_mxfp4(tensors: Tensors, codes: str, scales: str) -> Matrix:
    return _matrix("mxfp4", tensors, codes, read_scales(tensors, scales, _scales_shape(tensors, codes, 32)), 32, None)


def read_nvfp4(tensors: Tensors, codes: str, scales: str, global_scale: Tensor) -> Matrix:
    values = tensors.read(scales, [torch.float8_e4m3fn], _scales_shape(tensors, codes, 16))
    return _matrix("nvfp4", tensors, codes, values, 16, global_scale)


def read_scales(tensors: Tensors, name: str, shape: tuple[int, ...]) -> Tensor:
    """Floats, or bytes that stand for powers of two."""
    scales = tensors.read(name, [torch.uint8, torch.float8_e8m0fnu, *FLOATS], shape)
    return powers_of_two(scales) if scales.dtype is torch.uint8 else scales


def _scales_shape(tensors: Tensors, codes: str, group_size: int) -> tuple[int, ...]:
    *rows, width = tensors.shape(codes, 2, 3)
    return *rows, blocks_of(2 * width, group_size)


def _matrix(format: Format, tensors: Tensors, codes: str, scales: Tensor, size: int, factor: Tensor | None) -> Matrix:
    *rows, width = tensors.shape(codes, 2, 3)

    def read_codes() -> Tensor:
        return fields(tensors.read(codes, [torch.uint8, torch.int8]), 4)

    return Matrix(format, (*rows, 2 * width), read_codes, scales, size, global_scale=factor)
