"""raddle for PyTorch."""

from ._context import options
from ._drop_ins import gmm, grouped_mm
from ._grouped import check_groups, grouped_matmul, grouped_wgrad, masked_grouped_matmul
from ._linear import Linear
from ._matmul import matmul

__all__ = [
    "Linear",
    "check_groups",
    "gmm",
    "grouped_matmul",
    "grouped_mm",
    "grouped_wgrad",
    "masked_grouped_matmul",
    "matmul",
    "options",
]
