"""raddle for JAX."""

from ._context import options
from ._grouped import grouped_matmul, grouped_wgrad, ragged_dot
from ._matmul import matmul

__all__ = ["grouped_matmul", "grouped_wgrad", "matmul", "options", "ragged_dot"]
