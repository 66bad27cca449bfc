"""Checks a scaled product's arguments and brings them to the library's form, for both frameworks.

torch.compile traces this file, so it keeps to plain Python.
"""

from typing import Any, NamedTuple

from ._arguments import FP8, check_flag, check_fp8, type_name
from ._broadcast import Shape, text
from ._groups import FLOATS, Argument, bias_argument, check_axes, check_float, check_integer, padded_extent

Named = tuple[str, Any]


class Factor(NamedTuple):
    name: str
    data: Any
    scale: Any

    @property
    def scale_name(self) -> str:
        return f"scale_{self.name}"


class Product(NamedTuple):
    """As in the grouped operators, the factors' ranks say what the groups divide, if there are any."""

    a: Any
    b: Any
    scale_a: Any
    scale_b: Any
    numbers: Any
    bias: Any
    recipe: str
    fast_accum: bool = False
    are_ends: bool = False
    padded: bool = False


def result_shape(a: Any, b: Any, numbers: Any) -> Shape:
    matrix = (a.shape[-2], b.shape[-1])
    if numbers is not None:
        return (numbers.shape[0], *matrix) if a.ndim == b.ndim else matrix
    return (*(a if a.ndim == 3 else b).shape[:-2], *matrix)


def is_scale_type(dtype: object) -> bool:
    """Whether float32 holds every value of the type, so that a scale can be converted for the library."""
    return type_name(dtype) in (*FLOATS, *FP8, "float8_e8m0fnu")


def is_masked(a: Any, numbers: Any) -> bool:
    return numbers is not None and a.ndim == 3


def dense(operation: str, a: Factor, b: Factor, bias: Any, recipe: str, fast_accum: bool) -> Product:
    axes = ("LMK" if a.data.ndim == 3 else "MK", "LKN" if b.data.ndim == 3 else "KN")
    _check_factors(operation, a, b, axes, [], recipe, fast_accum)
    if bias is not None:
        check_float(operation, "bias", bias.dtype)
        *batch, m, n = result_shape(a.data, b.data, None)
        batched = [(*batch, 1, n), (*batch, m, 1)] if batch else []
        _check_shape(operation, ("bias", bias), [(n,), (1, n), (m, 1), *batched], "")
    return Product(a.data, b.data, *_scales(operation, a, b, recipe), None, bias, recipe, fast_accum)


def grouped(
    operation: str, x: Factor, w: Factor, x_axes: str, numbers: Argument, bias: Any, recipe: str, fast_accum: bool
) -> Product:
    """`x_axes` is "TK", or "GMK" for the masked form."""
    _check_factors(operation, x, w, (x_axes, "GKN"), [numbers], recipe, fast_accum)
    if bias is not None:
        check_float(operation, "bias", bias.dtype)
        check_axes(operation, [(w.name, w.data, "GKN"), bias_argument(bias)])
    scales = _scales(operation, x, w, recipe)
    return Product(x.data, w.data, *scales, numbers[1], bias, recipe, fast_accum, numbers[0] == "offsets")


def wgrad(
    operation: str, x: Factor, dy: Factor, numbers: Argument, recipe: str, fast_accum: bool, padded: bool | None
) -> Product:
    """The scales are as the grouped quantiser gives them: oriented like their data, with the groups along the rows."""
    _check_factors(operation, x, dy, ("TK", "TN"), [numbers], recipe, fast_accum)
    groups, tokens = numbers[1].shape[0], x.data.shape[0]
    if padded is None:
        padded = _is_padded(operation, x, dy, groups, recipe)
    check_flag(operation, "padded", padded)
    blocks = blocks_in(tokens if padded else padded_extent(tokens, groups))

    def scale_of(factor: Factor, is_square: bool) -> Any:
        columns = factor.data.shape[1]
        if recipe == "tensor":
            return _tensor_scale(operation, factor, [(groups,), (groups, 1)])
        if recipe == "row":
            _check_scale(operation, factor, recipe, [(1, columns), (groups, columns)])
            return factor.scale[:, None]
        _check_scale(operation, factor, recipe, [(blocks, blocks_in(columns) if is_square else columns)])
        return factor.scale

    scale_x, scale_dy = scale_of(x, False), scale_of(dy, recipe == "block")
    scales = (scale_x if recipe == "tensor" else scale_x.mT, scale_dy)
    return Product(x.data.mT, dy.data, *scales, numbers[1], None, recipe, fast_accum, numbers[0] == "offsets", padded)


def check_result(operation: str, dtype: object, output_scale: object, return_amax: object) -> None:
    check_flag(operation, "return_amax", return_amax)
    if type_name(dtype) not in FLOATS + FP8:
        raise TypeError(f"{operation}: the result's type is {dtype}, but it must be one of {', '.join(FLOATS + FP8)}")
    if output_scale is not None and type_name(dtype) not in FP8:
        raise TypeError(f"{operation}: output_scale is given and the result is {dtype}, but only fp8 takes one")


def _is_padded(operation: str, x: Factor, dy: Factor, groups: int, recipe: str) -> bool:
    """Tells the grouped quantiser's results from unpadded factors, where their shapes can."""
    tokens = x.data.shape[0]
    if recipe in ("block", "block_1d"):
        rows = x.scale.shape[0] if x.scale.ndim == 2 else -1
        return bool(rows != blocks_in(padded_extent(tokens, groups)) and rows * 128 == tokens)
    has_scale_by_group = any(tuple(factor.scale.shape[:1]) == (groups,) for factor in (x, dy))
    if groups > 1 and has_scale_by_group and tokens % 128 == 0 and tokens != 0:
        raise ValueError(
            f"{operation}: x has {tokens} rows and a scale for each group, as quantize gives for groups that it has "
            "padded, but padded is not given; pass padded=True if the factors come from there, else padded=False"
        )
    return False


def _check_factors(
    operation: str, a: Factor, b: Factor, axes: tuple[str, str], numbers: list[Argument], recipe: object, fast: object
) -> None:
    if not isinstance(recipe, str) or recipe not in ("tensor", "row", "block", "block_1d"):
        raise ValueError(f"{operation}: recipe is {recipe!r}, but it must be 'tensor', 'row', 'block' or 'block_1d'")
    check_flag(operation, "fast_accum", fast)
    for factor in (a, b):
        check_fp8(operation, factor.name, factor.data.dtype)
        if type_name(factor.scale.dtype) != "float32":
            raise TypeError(
                f"{operation}: {factor.scale_name} is {factor.scale.dtype}, but it must be float32 or a narrower float"
            )
    for name, x, _ in numbers:
        check_integer(operation, name, x.dtype)
    check_axes(operation, [(a.name, a.data, axes[0]), (b.name, b.data, axes[1]), *numbers])


def _scales(operation: str, a: Factor, b: Factor, recipe: str) -> tuple[Any, Any]:
    """A batched factor has scales for each matrix, or one set for all."""
    m, k, n = a.data.shape[-2], a.data.shape[-1], b.data.shape[-1]
    along_k = 1 if recipe == "row" else blocks_in(k)

    def scale_of(factor: Factor, matrix: Shape) -> Any:
        batch = tuple(factor.data.shape[:-2])
        if recipe == "tensor":
            return _tensor_scale(operation, factor, [batch, (*batch, 1, 1)] if batch else [])
        _check_scale(operation, factor, recipe, [batch + matrix, matrix] if batch else [matrix])
        return factor.scale

    return scale_of(a, (m, along_k)), scale_of(b, (along_k, blocks_in(n) if recipe == "block" else n))


def _tensor_scale(operation: str, factor: Factor, batched: list[Shape]) -> Any:
    if all(extent == 1 for extent in factor.scale.shape):
        return factor.scale if factor.scale.ndim in (0, 2) else factor.scale.reshape((1, 1))
    _check_scale(operation, factor, "tensor", [(), *batched])
    return factor.scale.reshape((factor.scale.shape[0], 1, 1))


def _check_scale(operation: str, factor: Factor, recipe: str, shapes: list[Shape]) -> None:
    if not _is_among(factor.scale, shapes):
        reason = f"under the recipe {recipe!r}, where {factor.name} is {text(factor.data.shape)}, "
        _check_shape(operation, (factor.scale_name, factor.scale), shapes, reason)


def _check_shape(operation: str, argument: Named, shapes: list[Shape], reason: str) -> None:
    name, x = argument
    if not _is_among(x, shapes):
        choices = " or ".join([text(shape) for shape in shapes])
        raise ValueError(f"{operation}: {name} is {text(x.shape)}, but {reason}it must be {choices}")


def _is_among(x: Any, shapes: list[Shape]) -> bool:
    return any(len(shape) == x.ndim and tuple(x.shape) == shape for shape in shapes)


def blocks_in(extent: int) -> int:
    return (extent + 127) // 128
