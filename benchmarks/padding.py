"""Groups of rows that each have a room of their own, as the masked form and DeepGEMM's contiguous layout need."""

import itertools

import torch
from torch import Tensor


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class Padding:
    def __init__(self, sizes: list[int], rooms: list[int]) -> None:
        self.rooms = rooms
        starts = itertools.accumulate(rooms[:-1], initial=0)
        self.places = [start + row for start, size in zip(starts, sizes, strict=True) for row in range(size)]

    def padded(self, x: Tensor) -> Tensor:
        rows = x.view(torch.uint8) if x.itemsize == 1 else x  # fp8 has no index_put
        result = rows.new_zeros(sum(self.rooms), rows.shape[1])
        result[self.places] = rows
        return result.view(x.dtype)

    def stacked(self, x: Tensor) -> Tensor:
        """A matrix for each group, if all rooms are equal."""
        return self.padded(x).unflatten(0, (len(self.rooms), -1))

    def unpadded(self, d: Tensor) -> Tensor:
        return d.flatten(0, -2)[self.places]
