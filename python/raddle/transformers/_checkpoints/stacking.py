"""Joins experts that are stored singly into one matrix [E,N,K]."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from ...torch._packed.layout import BLOCK, code_bits
from .matrix import Matrix

Experts = list[list[Matrix]]  # for each expert its parts, such as gate and up, whose rows follow each other


def obstacle(experts: Experts) -> str:
    """Why one packed weight cannot hold them, or nothing."""
    formats = {part.format for parts in experts for part in parts}
    if len(formats) > 1 and formats != {"int4", "int8"}:
        return f"its parts mix {' and '.join(sorted(formats))}"
    experts = _alike(experts) if any(x.group_index is not None for parts in experts for x in parts) else []
    if any(not torch.equal(_index(parts[0]), _index(part)) for parts in experts for part in parts[1:]):
        return "an expert's gate and up put their columns in different groups"
    return ""


def stack(experts: Experts) -> Matrix:
    experts = _alike(experts)
    every = [part for parts in experts for part in parts]
    first = every[0]
    shape = len(experts), sum(part.shape[0] for part in experts[0]), first.shape[1]

    def joined(field: Callable[[Matrix], Tensor], dtype: torch.dtype, *extents: int) -> Tensor:
        return _filled(first.scales.new_empty((len(experts), *extents), dtype=dtype), map(field, every))

    groups = sum(len(part.scales) for part in experts[0]), first.scales.shape[1]
    types = {part.scales.dtype for part in every}
    has = {name: any(getattr(x, name) is not None for x in every) for name in ("zeros", "global_scale", "group_index")}
    is_mixed = any(part.format != first.format for part in every)
    return Matrix(
        "int8" if is_mixed else first.format,
        shape,
        lambda: joined(lambda part: part.read_codes(), torch.uint8, *shape[1:]),
        joined(lambda part: part.scales, types.pop() if len(types) == 1 else torch.float32, *groups),
        first.group_size,
        first.group_rows,
        joined(_zeros, torch.uint8, *groups) if has["zeros"] or is_mixed else None,
        joined(_row_scales, torch.float32, shape[1]) if has["global_scale"] else None,
        torch.stack([_index(parts[0]) for parts in experts]) if has["group_index"] else None,
    )


def _alike(experts: Experts) -> Experts:
    """With groups of one size. Blocks stay, unless one would straddle two parts."""
    every = [part for parts in experts for part in parts]
    if all(x.is_in_blocks() for x in every) and all(x.shape[0] % BLOCK == 0 for parts in experts for x in parts[:-1]):
        return experts
    size = math.gcd(*[part.even_group_size() for part in every])
    return [[part.in_groups_of(size) for part in parts] for parts in experts]


def _filled(whole: Tensor, pieces: Iterable[Tensor]) -> Tensor:
    """Like `torch.cat`, but it holds one piece at a time."""
    rows, first = whole.flatten(0, 1), 0
    for piece in pieces:
        rows[first : first + len(piece)] = piece
        first += len(piece)
    return whole


def _zeros(part: Matrix) -> Tensor:
    middle = 1 << code_bits(part.format) - 1
    return torch.full_like(part.scales, middle, dtype=torch.uint8) if part.zeros is None else part.zeros


def _row_scales(part: Matrix) -> Tensor:
    scale = torch.ones((), device=part.scales.device) if part.global_scale is None else part.global_scale
    return scale.expand(part.shape[0])


def _index(part: Matrix) -> Tensor:
    if part.group_index is not None:
        return part.group_index
    return torch.arange(part.shape[1], device=part.scales.device) // part.group_size
