"""raddle for JAX."""

from ._context import options
from ._matmul import matmul

__all__ = ["matmul", "options"]
