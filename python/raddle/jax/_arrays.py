"""Takes the public functions' arguments as JAX arrays."""

import numbers
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.typing import ArrayLike, DTypeLike

from .._broadcast import text
from .._groups import Argument, check_numbers

Numbers = ArrayLike | Sequence[int]  # the sizes or offsets of groups

ARRAYS = (jax.Array, np.ndarray, np.generic)
_MOST_ROWS = 2**31 - 1


def as_array(operation: str, name: str, value: object) -> jax.Array:
    if not isinstance(value, ARRAYS):
        raise TypeError(f"{operation}: {name} is a {type(value).__name__}, but it must be an array")
    return value if isinstance(value, jax.Array) else jnp.asarray(value)


def as_scalar(operation: str, name: str, value: object, dtype: DTypeLike = jnp.float32) -> float | jax.Array:
    if isinstance(value, numbers.Real):
        return float(value)
    if not isinstance(value, ARRAYS) or jnp.iscomplexobj(value):
        raise TypeError(f"{operation}: {name} is {value!r}, but it must be a real number or an array that holds one")
    if value.size != 1:
        raise ValueError(f"{operation}: {name} is {text(value.shape)}, but it must have one element")
    return jnp.asarray(value, dtype).reshape(())


def as_numbers(operation: str, argument: Argument) -> Argument:
    """Takes the sizes or offsets of groups."""
    name, value, axes = argument
    return name, as_array(operation, name, _from_list(value)), axes


def check_on_the_host(operation: str, given: Argument, rows: Any, *, masked: bool = False) -> None:
    """Checks groups of `rows` rows, if reading them takes no GPU. `given` is the caller's value, of a valid shape.

    Its conversion may have traced it, moved it to a GPU or wrapped an int64 around.
    """
    name, value = given[0], _from_list(given[1])
    if isinstance(value, Tracer):
        return
    if isinstance(value, np.ndarray) or (value.is_fully_addressable and next(iter(value.devices())).platform == "cpu"):
        limit = _MOST_ROWS if jax.export.is_symbolic_dim(rows) else rows
        check_numbers(operation, name, value.tolist(), name == "offsets", limit, masked)


def _from_list(value: Any) -> Any:
    if not isinstance(value, (list, tuple)):
        return value
    if any(isinstance(number, jax.Array) for number in value):
        return jnp.array(value)
    return np.array(value, None if value else np.int32)
