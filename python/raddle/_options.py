"""The settings that `options` changes, for both frameworks."""

from typing import NamedTuple

_LARGEST_SM_LIMIT = 2**31 - 1


class Options(NamedTuple):
    """The PyTorch operators' last arguments, in order."""

    batch_invariant: bool = False
    sm_limit: int = 0
    kernel: str = ""
    allow_tf32: bool = False


def updated(
    options: Options, batch_invariant: bool | None, sm_limit: int | None, kernel: str | None, allow_tf32: bool | None
) -> Options:
    """`options`, with the fields that are not None replaced."""
    result = Options(
        options.batch_invariant if batch_invariant is None else batch_invariant,
        options.sm_limit if sm_limit is None else sm_limit,
        options.kernel if kernel is None else kernel,
        options.allow_tf32 if allow_tf32 is None else allow_tf32,
    )
    _check_type("batch_invariant", result.batch_invariant, bool)
    _check_type("sm_limit", result.sm_limit, int)
    _check_type("kernel", result.kernel, str)
    _check_type("allow_tf32", result.allow_tf32, bool)
    if not 0 <= result.sm_limit <= _LARGEST_SM_LIMIT:
        raise ValueError(f"options: sm_limit is {sm_limit}, but it must be from 1 to {_LARGEST_SM_LIMIT}, or 0 for all")
    return result


def _check_type(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
        raise TypeError(f"options: {name} is {value!r}, but it must be of type {kind.__name__}, or None")
