"""A quantised matrix as a file holds it, on its way to a `PackedWeight`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...torch._packed.layout import BLOCK, Format
from ...torch._packed.pack import pack_weight
from ...torch._packed.weight import PackedWeight


@dataclass(frozen=True)
class Matrix:
    """`pack_weight`'s arguments, but a block of any size may share a scale, and the last blocks may be short.

    The codes are read last, so those of only one matrix are in memory at a time.
    """

    format: Format
    shape: tuple[int, ...]  # [N,K] or [E,N,K]
    read_codes: Callable[[], Tensor]
    scales: Tensor
    group_size: int
    group_rows: int = 1
    zeros: Tensor | None = None
    global_scale: Tensor | None = None
    group_index: Tensor | None = None

    def is_in_blocks(self) -> bool:
        """Whether it has the blocks that the kernels know. One row would be taken for groups."""
        return (self.group_rows, self.group_size) == (BLOCK, BLOCK) and self.shape[-2] > 1

    def even_group_size(self) -> int:
        """The largest that cuts every group into equal parts."""
        if self.group_index is None or self.group_index.dim() > 1:  # a stack's groups are even already
            return math.gcd(self.group_size, self.shape[-1])
        return math.gcd(*self.group_index.bincount().tolist())

    def in_groups_of(self, size: int) -> "Matrix":
        """The same values, with a scale for each `size` columns of each row. `size` divides `even_group_size`."""
        *_, n, k = self.shape
        if (self.group_rows, self.group_size, self.even_group_size()) == (1, size, size):
            return self
        columns = torch.arange(k, device=self.scales.device)
        groups, index = columns // self.group_size, None
        if self.group_index is not None:
            groups, order = self.group_index.sort(stable=True)
            index = order.argsort() // size
        rows = torch.arange(n, device=columns.device) // self.group_rows
        scales = self.scales.float()[..., groups[::size]][..., rows, :]
        zeros = None if self.zeros is None else self.zeros[..., groups[::size]]
        return replace(self, scales=scales, zeros=zeros, group_size=size, group_rows=1, group_index=index)

    def pack(self) -> PackedWeight:
        even = self if self.is_in_blocks() else self.in_groups_of(self.even_group_size())
        return pack_weight(
            even.read_codes(),
            even.scales,
            format=even.format,
            zeros=even.zeros,
            global_scale=even.global_scale,
            group_index=even.group_index,
        )


def fields(words: Tensor, bits: int) -> Tensor:
    """Splits the last dimension into unsigned fields of 4 or 8 bits, the lowest first, one in each uint8."""
    octets = words.contiguous().flatten().view(torch.uint8).view(*words.shape[:-1], words.shape[-1] * words.itemsize)
    return octets if bits == 8 else torch.stack([octets & 15, octets >> 4], -1).flatten(-2)


def blocks_of(extent: int, size: int) -> int:
    return -(-extent // size)


def powers_of_two(exponents: Tensor) -> Tensor:
    """Each byte is worth 2^(byte - 127)."""
    return exponents.view(torch.float8_e8m0fnu)


def scattered(index: Tensor, name: str, group_size: int) -> Tensor | None:
    """Each column's group, or None if the groups are runs of columns."""
    groups = blocks_of(len(index), group_size)
    if int(index.min()) < 0 or int(index.max()) >= groups:
        raise ValueError(f"{name} holds {int(index.min())} to {int(index.max())}, but the layer has {groups} groups")
    is_in_order = bool((index == torch.arange(len(index), device=index.device) // group_size).all())
    return None if is_in_order else index.long()
