"""raddle for PyTorch."""

from ._context import options
from ._linear import Linear
from ._matmul import matmul

__all__ = ["Linear", "matmul", "options"]
