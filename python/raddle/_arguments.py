"""The names that arguments may take, for both frameworks."""

from typing import Literal

Activation = Literal["relu", "gelu", "silu"]
TrainingRecipe = Literal["tensor", "row", "block"]
Recipe = Literal["tensor", "row", "block", "block_1d"]

# The frameworks' names for the element types, and the library's.
TYPE_NAMES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "int8": "i8", "int32": "i32", "float64": "f64"}
FP8 = ("float8_e4m3fn", "float8_e5m2")


def check_activation(activation: object) -> None:
    if activation is not None and not (isinstance(activation, str) and activation in ("relu", "gelu", "silu")):
        raise ValueError(f"matmul: activation is {activation!r}, but it must be 'relu', 'gelu', 'silu' or None")


def check_flag(operation: str, name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise TypeError(f"{operation}: {name} is {value!r}, but it must be True or False")


def type_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def check_fp8(operation: str, name: str, dtype: object) -> None:
    if type_name(dtype) not in FP8:
        raise TypeError(f"{operation}: {name} is {dtype}, but it must be float8_e4m3fn or float8_e5m2")


def unknown_type(operation: str, name: str, dtype: object) -> TypeError:
    return TypeError(f"{operation}: {name} is {dtype}, but raddle's types are {', '.join(TYPE_NAMES)}")
