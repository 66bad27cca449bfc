"""What a packed weight is, apart from its bytes."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch

Format = Literal["int4", "int8", "fp8", "mxfp4", "nvfp4", "nf4"]

# In the order of raddle::WeightFormat and raddle::ScaleType.
FORMATS: tuple[Format, ...] = ("int4", "int8", "fp8", "mxfp4", "nvfp4", "nf4")
SCALE_TYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float8_e4m3fn, torch.float8_e8m0fnu)

# The values of nf4's codes, from the QLoRA paper.
NF4 = (
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635, -0.18477343022823334,
    -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
)  # fmt: skip

BLOCK = 128  # the side of a block of fp8 that shares a scale


class Layout(NamedTuple):
    """raddle::PackedLayout, in the integers that an operator takes."""

    format: int
    matrices: int
    rows: int
    columns: int
    group_size: int
    group_rows: int
    scale_type: int
    has_zeros: int
    has_global_scale: int
    has_group_index: int

    @property
    def scales_shape(self) -> tuple[int, int, int]:
        return self.matrices, -(-self.rows // self.group_rows), -(-self.columns // self.group_size)


def sides_of(layout: Sequence[int]) -> tuple[int, int]:
    """N and K."""
    return layout[2], layout[3]


def check_format(operation: str, format: object) -> Format:
    for known in FORMATS:
        if isinstance(format, str) and format == known:
            return known
    raise ValueError(f"{operation}: format is {format!r}, but it must be one of {FORMATS}")


def code_bits(format: str) -> int:
    return 8 if format in ("int8", "fp8") else 4
