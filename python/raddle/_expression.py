"""The checks on a user's expression and its extras, for both frameworks. The library checks the text and the names.

torch.compile traces this file, so it keeps to plain Python.
"""

from collections.abc import Mapping
from typing import Any

from ._broadcast import Shape, stretches, text


def named_extras(operation: str, expression: object, extras: object) -> list[tuple[str, Any]]:
    """For a call that has either argument."""
    if expression is None:
        raise ValueError(f"{operation}: extras is given, but there is no expression to use them")
    if not isinstance(expression, str):
        raise TypeError(f"{operation}: expression is {expression!r}, but it must be a str")
    if extras is None:
        return []
    if not isinstance(extras, Mapping):
        raise TypeError(f"{operation}: extras is a {type(extras).__name__}, but it must map names to values")
    for name in extras:
        if not isinstance(name, str):
            raise TypeError(f"{operation}: extras has the key {name!r}, but each must be a str")
    return list(extras.items())


def label(name: str) -> str:
    return f"extras['{name}']"


def check_grouped_extra(name: str, shape: Shape, x: Shape, w: Shape) -> None:
    whole = (w[0], x[0], w[2])
    if not stretches(shape, whole):
        raise ValueError(
            f"grouped_matmul: {label(name)} is {text(shape)}, but it must broadcast to {text(whole[1:])}, or to "
            f"{text(whole)} with a first axis for the groups"
        )


def no_derivative(operation: str, remedy: str) -> ValueError:
    return ValueError(
        f"{operation}: a derivative is wanted, but a product with an expression has none; use {remedy}, or apply the "
        "expression yourself"
    )
