"""The checks on a quantiser's arguments and the shapes of its results, for both frameworks.

torch.compile traces this file, so it keeps to plain Python.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ._arguments import check_fp8
from ._broadcast import Shape, text
from ._groups import Argument, check_axes, check_float, check_integer, numbers_argument, padded_extent

Block = Sequence[int | None] | None

ALL = -1
_BLOCKS = ((1, 128), (128, 1), (128, 128), (1, ALL), (ALL, 1), (ALL, ALL))


class Form(NamedTuple):
    """One result of a quantiser. The block describes that result, and so the source's transpose if it is transposed."""

    rows: int
    columns: int
    transposed: bool

    @property
    def has_column_major_scales(self) -> bool:
        """A product loads scales fastest where those of neighbouring rows (or columns, for B) are neighbours."""
        return self.rows == 1

    def shapes(self, source: Sequence[int], groups: int | None) -> tuple[Shape, Shape]:
        """Of the data and the scales."""
        *batch, m, k = source
        down, across = (self.columns, self.rows) if self.transposed else (self.rows, self.columns)
        if groups is not None and down != 1:
            m = padded_extent(m, groups)
        data = m, k
        scales = groups if groups is not None and down == ALL else _count(m, down), _count(k, across)
        if self.transposed:
            data, scales = data[::-1], scales[::-1]
        return (*batch, *data), (*batch, *scales)


def numbers_of(operation: str, sizes: object, offsets: object) -> Argument | None:
    return None if sizes is None and offsets is None else numbers_argument(operation, sizes, offsets)


def check_source(operation: str, x: Any, numbers: Argument | None, dtype: object) -> None:
    check_float(operation, "x", x.dtype)
    check_fp8(operation, "dtype", dtype)
    if numbers is not None:
        check_integer(operation, numbers[0], numbers[1].dtype)
        check_axes(operation, [("x", x, "TK"), numbers])
    elif x.ndim not in (2, 3):
        raise ValueError(f"{operation}: x is {text(x.shape)}, but it must be a matrix or a batch of them")


def form_of(operation: str, block: Block, source: Sequence[int], transposed: bool) -> Form:
    """A side of 1 or 128 is taken at its word if it can be, even where it is also the axis's length."""
    if block is None:
        return Form(ALL, ALL, transposed)
    extents = (source[-1], source[-2]) if transposed else (source[-2], source[-1])
    if not isinstance(block, (tuple, list)) or len(block) != 2:
        raise TypeError(f"{operation}: block is {block!r}, but it must be a pair of rows and columns, or None")
    rows, columns = [ALL if side is None else side for side in block]
    for down, across in _BLOCKS:
        if rows == down and columns == across:
            return Form(down, across, transposed)
    for down, across in _BLOCKS:
        if _means(rows, down, extents[0]) and _means(columns, across, extents[1]):
            return Form(down, across, transposed)
    raise ValueError(
        f"{operation}: block is {block!r} and the matrix is {text(extents)}, but it must be one of "
        f"{', '.join([str(known) for known in _BLOCKS])}, where -1 is the whole axis"
    )


def _means(given: int, side: int, extent: int) -> bool:
    return given == side or (side == ALL and given == extent)


def _count(extent: int, side: int) -> int:
    return 1 if side == ALL else (extent + side - 1) // side
