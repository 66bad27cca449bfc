"""The checks on a copy's arguments, for both frameworks.

torch.compile traces this file, so it keeps to plain Python.
"""

from collections.abc import Sequence
from typing import Any

from ._broadcast import text

_MAX_RANK = 8


def check_copyable(operation: str, name: str, x: Any, bits: int) -> None:
    if bits not in (8, 16, 32, 64):
        raise TypeError(f"{operation}: {name} is {x.dtype}, but its elements must be plain ones of 1, 2, 4 or 8 bytes")
    if x.ndim > _MAX_RANK:
        raise ValueError(f"{operation}: {name} has {x.ndim} axes, but the limit is {_MAX_RANK}")


def transposed_axes(x: Any) -> list[int]:
    if x.ndim < 2:
        raise ValueError(f"transpose: x is {text(x.shape)}, but it must have at least 2 axes")
    return [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]


def permuted_axes(x: Any, dims: Sequence[int]) -> list[int]:
    """With negative ones counted from the end."""
    if not isinstance(dims, (tuple, list)):
        raise TypeError(f"permute: dims is {dims!r}, but it must be a tuple or a list of axes")
    axes = [axis for given in dims for axis in range(x.ndim) if given == axis or given == axis - x.ndim]
    if len(dims) != x.ndim or sorted(axes) != list(range(x.ndim)):
        raise ValueError(f"permute: dims is {dims!r}, but it must name each of x's {x.ndim} axes once")
    return axes


def inverse(axes: Sequence[int]) -> list[int]:
    return [axes.index(axis) for axis in range(len(axes))]
