"""Copies between layouts, with their operators and derivatives."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._copies import check_copyable, inverse, permuted_axes, transposed_axes
from .._native import torch_copy
from ._checks import check_dense, check_out, wants_gradient
from ._context import has_func_transform, may_bypass
from ._library import OPTIONS, Run, define, differentiate, options_in
from ._options import current

# The library's types, by size: a copy keeps every bit, so they stand for any other.
STAND_INS = {1: torch.int8, 2: torch.float16, 4: torch.int32, 8: torch.int64}


def transpose(x: Tensor) -> Tensor:
    """Returns a new contiguous tensor that holds `x.mT`, bit for bit. Elements have 1, 2, 4 or 8 bytes."""
    _check("transpose", "x", x, x, "x")
    return _permuted(x, transposed_axes(x), *current.options)


def permute(x: Tensor, dims: Sequence[int]) -> Tensor:
    """Returns a new contiguous tensor that holds `x.permute(dims)`, bit for bit. `x` has at most 8 axes."""
    _check("permute", "x", x, x, "x")
    return _permuted(x, permuted_axes(x, dims), *current.options)


def copy(source: Tensor, target: Tensor) -> Tensor:
    """Copies every bit of `source` into `target`, and returns `target`. No gradient flows through it.

    The two have one shape, type and device, and any strides. They share no memory.
    """
    _check("copy", "source", source, source, "source")
    _check("copy", "target", target, source, "source")
    if source.dtype != target.dtype:
        raise TypeError(f"copy: source is {source.dtype} and target is {target.dtype}, but they must have one type")
    check_out("copy", target, tuple(source.shape), (source,), "target")
    run: Any = _kernel_into if _may_bypass(target, source) else _copy_into
    run(target, source, *current.options)
    return target


def _check(operation: str, name: str, x: Tensor, first: Tensor, first_name: str) -> None:
    check_dense(operation, name, x, first, first_name)
    check_copyable(operation, name, x, 0 if x.is_quantized else 8 * x.element_size())


def _may_bypass(*tensors: Tensor) -> bool:
    """The dispatcher resolves lazy conjugates."""
    return may_bypass(*tensors) and not (tensors[0].is_conj() or tensors[-1].is_conj())


def _permuted(*arguments: Any) -> Tensor:
    if _may_bypass(arguments[0]) and not wants_gradient(arguments[0]):
        return _kernel(*arguments)
    run: Run = _apply_transformed if not torch.compiler.is_compiling() and has_func_transform() else _permute
    return run(*arguments)


def _run(target: Tensor, source: Tensor, options: tuple[Any, ...]) -> Tensor:
    bits = STAND_INS[source.element_size()]
    torch_copy(source.view(bits), target.view(bits), options_in(options))
    return target


def _kernel(x: Tensor, dims: list[int], *options: Any) -> Tensor:
    return _run(_fake(x, dims), x.permute(dims), options)


def _kernel_into(target: Tensor, source: Tensor, *options: Any) -> None:
    torch.autograd.graph.increment_version(_run(target, source, options))


def _fake(x: Tensor, dims: list[int], *_: Any) -> Tensor:
    return x.new_empty([x.shape[axis] for axis in dims])


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, ctx.dims, *ctx.options = inputs


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _permuted(grad, inverse(ctx.dims), *ctx.options), *[None] * (1 + len(ctx.options))


def _vmap(run: Run, info: Any, axes: Sequence[Any], x: Tensor, dims: list[int], *options: Any) -> tuple[Tensor, int]:
    check_copyable("permute", "x under vmap", x, 8)
    return run(x.movedim(axes[0], 0), [0, *[axis + 1 for axis in dims]], *options), 0


_permute = define("_permute", f"(Tensor x, int[] dims, {OPTIONS}) -> Tensor", _kernel, _fake)
_copy_into = define("_copy_into", f"(Tensor(a!) target, Tensor source, {OPTIONS}) -> ()", _kernel_into, lambda *_: None)
_apply_transformed = differentiate("Permute", _permute, _permuted, _setup_context, _backward, _vmap)
