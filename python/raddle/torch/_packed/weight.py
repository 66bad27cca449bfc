"""`PackedWeight`: quantised weights in the order in which the kernels read them."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._broadcast import text
from .._checks import FLOAT_TYPES
from . import codec
from .layout import FORMATS, Format, Layout


class Unpacked(NamedTuple):
    """The arguments of `pack_weight` that make a weight again, apart from its format."""

    codes: Tensor
    scales: Tensor
    zeros: Tensor | None
    global_scale: Tensor | None
    group_index: Tensor | None


class PackedWeight:
    """A quantised matrix [N,K], or one for each of E experts. `pack_weight` and `quantize_weight` make one.

    It never changes, and gets no gradient. In memory, N is padded to a multiple of 64. So is K if a group has at most
    64 columns, and otherwise to a multiple of 128. A weight takes less than 2^39 bytes.

    It is pickled in the stored layout, and loads with `weights_only=True` once `raddle.torch` is imported.
    """

    def __init__(self, data: Tensor, layout: Layout, is_stacked: bool) -> None:
        self._data, self._layout, self._is_stacked = data, layout, is_stacked

    @property
    def shape(self) -> torch.Size:
        """That of the dense weight."""
        layout = self._layout
        matrix = layout.rows, layout.columns
        return torch.Size((layout.matrices, *matrix) if self._is_stacked else matrix)

    @property
    def format(self) -> Format:
        """The name of its format, such as "int4"."""
        return FORMATS[self._layout.format]

    @property
    def group_size(self) -> int:
        """How many columns share a scale."""
        return self._layout.group_size

    @property
    def nbytes(self) -> int:
        """Of the codes, the scales and all else that it holds."""
        return self._data.numel()

    @property
    def device(self) -> torch.device:
        """The device that holds it."""
        return self._data.device

    def to(self, device: torch.device | str | int) -> "PackedWeight":
        """Returns the same weight on another device."""
        if not isinstance(device, (torch.device, str, int)):
            raise TypeError(f"PackedWeight.to: device is {device!r}, but it must be a device; see dequantize for types")
        with torch.inference_mode(False):  # or autograd could not keep the bytes
            data = self._data.to(device)
        return self if data is self._data else PackedWeight(data, self._layout, self._is_stacked)

    def dequantize(self, dtype: torch.dtype = torch.bfloat16) -> Tensor:
        """The values that it stands for, each rounded to `dtype`."""
        if dtype not in (*FLOAT_TYPES, torch.float64):
            raise TypeError(f"dequantize: dtype is {dtype}, but it must be float16, bfloat16, float32 or float64")
        return codec.expand(self._data, self._layout, dtype).view(self.shape)

    def unpack(self) -> Unpacked:
        """`pack_weight(**w.unpack()._asdict(), format=w.format)` has the same bits as `w`.

        `global_scale` has an element for each row, and `scales` has the narrowest type that holds them exactly.
        """
        *parts, order = codec.unpack(self._data, self._layout)
        group_index = None if order is None else (order.argsort() // self.group_size).int()
        return Unpacked._make(x if x is None or self._is_stacked else x[0] for x in (*parts, group_index))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the stored layout, never the kernels' own."""
        from .stored import from_stored, to_stored

        tensors = to_stored(self)
        if tensors["weight.scales"].dtype is torch.float8_e4m3fn:  # which plain pickle writes, but cannot read
            tensors["weight.scales"] = tensors["weight.scales"].bfloat16()
        return from_stored, (tensors,)

    def __repr__(self) -> str:
        return f"PackedWeight({self.format}, {text(self.shape)}, group_size={self.group_size}, device='{self.device}')"


Weight = Tensor | PackedWeight


def operand_of(weight: Weight) -> tuple[Tensor, list[int]]:
    """A weight as the operators take it: a tensor and its layout, which is empty unless it is packed."""
    return (weight._data, list(weight._layout)) if isinstance(weight, PackedWeight) else (weight, [])
