"""The names that arguments may take, for both frameworks."""

from typing import Literal

Activation = Literal["relu", "gelu", "silu"]

# The frameworks' names for the element types, and the library's.
TYPE_NAMES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "int8": "i8", "int32": "i32"}


def check_activation(activation: object) -> None:
    if activation is not None and not (isinstance(activation, str) and activation in ("relu", "gelu", "silu")):
        raise ValueError(f"matmul: activation is {activation!r}, but it must be 'relu', 'gelu', 'silu' or None")


def unknown_type(operation: str, name: str, dtype: object) -> TypeError:
    return TypeError(f"{operation}: {name} is {dtype}, but raddle's types are {', '.join(TYPE_NAMES)}")
