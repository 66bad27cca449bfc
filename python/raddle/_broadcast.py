"""Brings operands that broadcast as NumPy's matmul does to the library's form: matrices, with at most one batch axis.

torch.compile traces this file, so it keeps to plain Python.
"""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

Shape = tuple[int, ...]


class Array(Protocol):
    @property
    def shape(self) -> Sequence[Any]: ...
    def reshape(self, shape: Shape, /) -> Self: ...


T = TypeVar("T", bound=Array)
BroadcastTo = Callable[[T, Shape], T]


class Operands(NamedTuple, Generic[T]):
    a: T
    b: T
    c: T | None
    bias: T | None


def text(shape: Sequence[int]) -> str:
    return "x".join([f"{extent}" for extent in shape]) or "a scalar"


def normalise(operands: Operands[T], broadcast_to: BroadcastTo[T]) -> tuple[Operands[T], Shape]:
    """Returns the operands for the library, and the shape to give its result."""
    matrices, batch, result = as_matrices(operands, broadcast_to)
    return with_one_batch_axis(matrices, batch, broadcast_to), result


def as_matrices(operands: Operands[T], broadcast_to: BroadcastTo[T]) -> tuple[Operands[T], Shape, Shape]:
    """Returns matrices that keep their own batch axes, the shape of the batch, and that of the result."""
    a, b, c, bias = operands
    a_shape, b_shape = tuple(a.shape), tuple(b.shape)
    axes = batch, rows, columns = _axes_of_result(a_shape, b_shape)
    result = batch + rows + columns
    m, n = (rows or (1,))[0], (columns or (1,))[0]

    if c is not None:
        c = _as_matrices("c", c, *axes)
        c = _stretched(c, (*c.shape[:-2], m, n), broadcast_to)
    if bias is not None:
        given, bias = bias.shape, _as_matrices("bias", bias, *axes)
        if bias.shape[-2] == 1:
            bias = _stretched(bias, (*bias.shape[:-1], n), broadcast_to)
        elif bias.shape[-1] != 1:
            raise ValueError(
                f"matmul: bias is {text(given)} and the result is {text(result)}, but bias must hold one value a "
                "column or one a row; pass a whole matrix as c"
            )
    a = a if rows else a.reshape((1, *a_shape))
    b = b if columns else b.reshape((*b_shape, 1))
    return Operands(a, b, c, bias), batch, result


def check_shapes(operands: Operands[T]) -> None:
    """Refuses operands that do not broadcast, without touching them."""
    batch, rows, columns = _axes_of_result(tuple(operands.a.shape), tuple(operands.b.shape))
    for name, addend in (("c", operands.c), ("bias", operands.bias)):
        if addend is not None:
            _check_stretches(name, addend, batch + rows + columns)


def normalise_extra(name: str, extra: T, a: T, b: T, broadcast_to: BroadcastTo[T]) -> T:
    """For an expression on the product of `a` and `b`. The library itself stretches rows and columns."""
    axes = _axes_of_result(tuple(a.shape), tuple(b.shape))
    return flattened(_as_matrices(name, extra, *axes), axes[0], broadcast_to)


def extra_as_matrices(name: str, extra: T, a: T, b: T) -> T:
    """Likewise, but it keeps its own batch axes."""
    return _as_matrices(name, extra, *_axes_of_result(tuple(a.shape), tuple(b.shape)))


def with_one_batch_axis(operands: Operands[T], batch: Shape, broadcast_to: BroadcastTo[T]) -> Operands[T]:
    """An operand that the whole batch shares loses its batch axes. One that only a part of it shares is copied."""
    flat: list[Any] = [None if x is None else flattened(x, batch, broadcast_to) for x in operands]
    return Operands(*flat)


def map_over_new_axis(
    operands: Operands[T], mapped: Sequence[bool], size: int, broadcast_to: BroadcastTo[T]
) -> tuple[Operands[T], Shape]:
    """For vmap: merges the first axis of the `mapped` operands into the library's batch axis.

    Returns the operands, and the batch axes to give the result.
    """
    shapes = [
        () if x is None else tuple(x.shape[1:] if is_mapped else x.shape)
        for x, is_mapped in zip(operands, mapped, strict=True)
    ]
    inner = max([shape[:-2] for shape in shapes], key=lambda axes: (len(axes), axes != (1,)))
    aligned: list[Any] = [
        x.reshape((size, *_padded(shape, len(inner) + 2))) if x is not None and is_mapped else x
        for x, is_mapped, shape in zip(operands, mapped, shapes, strict=True)
    ]
    return with_one_batch_axis(Operands(*aligned), (size, *inner), broadcast_to), (size, *inner)


def stretches(shape: Shape, target: Shape) -> bool:
    return len(shape) <= len(target) and _stretches(_padded(tuple(shape), len(target)), target)


def _axes_of_result(a: Shape, b: Shape) -> tuple[Shape, Shape, Shape]:
    """The batch, the rows and the columns. The last two are empty for a vector."""
    return _batch_of_product(a, b), a[-2:-1], b[-1:] if len(b) > 1 else ()


def _check_stretches(name: str, addend: Array, result: Shape) -> None:
    if not stretches(tuple(addend.shape), result):
        raise ValueError(f"matmul: {name} is {text(addend.shape)}, but it must broadcast to {text(result)}")


def _as_matrices(name: str, addend: T, batch: Shape, rows: Shape, columns: Shape) -> T:
    result = batch + rows + columns
    _check_stretches(name, addend, result)
    shape = _padded(tuple(addend.shape), len(result))
    matrix = (shape[len(batch)] if rows else 1, shape[-1] if columns else 1)
    return _reshaped(addend, shape[: len(batch)] + matrix)


def flattened(x: T, batch: Shape, broadcast_to: BroadcastTo[T]) -> T:
    matrix = tuple(x.shape[-2:])
    if all(extent == 1 for extent in x.shape[:-2]):
        return _reshaped(x, matrix)
    count = 1
    for extent in batch:
        count *= extent
    return _reshaped(_stretched(x, batch + matrix, broadcast_to), (count, *matrix))


def _batch_of_product(a: Shape, b: Shape) -> Shape:
    def refuse(rule: str) -> ValueError:
        return ValueError(f"matmul: a is {text(a)} and b is {text(b)}, but {rule}")

    if not a or not b:
        raise refuse("each needs at least one axis")
    if a[-1] != b[-2:][0]:
        raise refuse(f"a's columns ({a[-1]}) must equal b's rows ({b[-2:][0]})")
    rank = max(len(a), len(b))
    a_batch, b_batch = _padded(a, rank)[:-2], _padded(b, rank)[:-2]
    batch = tuple([y if x == 1 else x for x, y in zip(a_batch, b_batch, strict=True)])
    if not _stretches(b_batch, batch):
        raise refuse("on each batch axis their extents must be equal, or one of them 1")
    return batch


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def _stretches(shape: Shape, target: Shape) -> bool:
    for axis, extent in enumerate(shape):  # noqa: SIM110  a generator would take twice as long
        if (extent - 1) * (extent - target[axis]) != 0:  # one question, which a size that depends on data can answer
            return False
    return True


def _has_shape(x: Array, shape: Shape) -> bool:
    return len(x.shape) == len(shape) and tuple(x.shape) == shape


def _reshaped(x: T, shape: Shape) -> T:
    return x if _has_shape(x, shape) else x.reshape(shape)


def _stretched(x: T, shape: Shape, broadcast_to: BroadcastTo[T]) -> T:
    return x if _has_shape(x, shape) else broadcast_to(x, shape)
