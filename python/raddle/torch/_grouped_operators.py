"""The grouped operators and their derivatives. As in the library, the factors' ranks say what the groups divide:

a        b        result
[T,K]    [G,K,N]  [T,N]    rows
[G,M,K]  [K,T]    [M,T]    columns
[M,T]    [T,N]    [G,M,N]  the sum
[G,M,K]  [G,K,N]  [G,M,N]  nothing: each group has the first rows of its own matrices, and the rest are masked

The gradients of each of the first three forms are products of the first three forms.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._broadcast import Operands
from .._native import grouped_shortcut, torch_check_groups, torch_gemm
from .._options import Options
from .._scaled import result_shape
from . import _operators
from ._calls import Gemm
from ._context import has_func_transform, is_unobserved, may_bypass
from ._library import OPTIONS, Form, Run, define, differentiate, form, in_one_type, options_in, recorder
from ._tools import describe_gemm

_SCHEMA = f"Tensor a, Tensor b, Tensor numbers, Tensor? bias, bool are_ends, ScalarType out_dtype, {OPTIONS}"


class Groups(NamedTuple):
    numbers: Tensor
    are_ends: bool  # or else counts


def product(
    a: Tensor, b: Tensor, groups: Groups, bias: Tensor | None, out_dtype: torch.dtype, options: Options
) -> Tensor:
    """Takes the shortest way that nothing can tell from the operator."""
    arguments = (a, b, groups.numbers, bias, groups.are_ends, out_dtype)
    if is_unobserved():
        result = grouped_shortcut(*arguments, options)
        if isinstance(result, tuple):
            return _record(a, b, groups.numbers, bias, (result[0], groups.are_ends, options))
        if result is not None:
            return result
    run: Run = _apply_transformed if not torch.compiler.is_compiling() and has_func_transform() else _grouped
    return run(*arguments, *options)


def product_into(
    out: Tensor, accumulate: bool, a: Tensor, b: Tensor, groups: Groups, bias: Tensor | None, options: Options
) -> None:
    run: Any = _kernel_into if may_bypass(out, a, b, groups.numbers, bias) else _grouped_into
    run(out, accumulate, a, b, groups.numbers, bias, groups.are_ends, out.dtype, *options)


def report(groups: Groups, rows: int, masked: bool) -> Tensor:
    result: Tensor = _check_groups(groups.numbers, groups.are_ends, rows, masked)
    return result


def _run(out: Tensor | None, accumulate: bool, arguments: tuple[Any, ...]) -> Tensor:
    a, b, numbers, bias, are_ends, out_dtype = arguments[:6]
    c, beta = (out, 1.0) if accumulate else (None, 0.0)
    return torch_gemm(Gemm(a, b, out, out_dtype, options_in(arguments), c, bias, 1.0, beta, None, numbers, are_ends))


def _kernel(*arguments: Any) -> Tensor:
    return _run(None, False, arguments)


def _kernel_into(out: Tensor, accumulate: bool, *arguments: Any) -> None:
    torch.autograd.graph.increment_version(_run(out, accumulate, arguments))


def _report_kernel(numbers: Tensor, are_ends: bool, rows: int, masked: bool) -> Tensor:
    return torch_check_groups(numbers, are_ends, rows, masked, Options())


def _fake(a: Tensor, b: Tensor, numbers: Tensor, bias: object, are_ends: bool, dtype: torch.dtype, *_: Any) -> Tensor:
    return a.new_empty(result_shape(a, b, numbers), dtype=dtype)


def _fake_report(numbers: Tensor, *_: Any) -> Tensor:
    return numbers.new_empty((), dtype=torch.int32)


def _product_of(*arguments: Any) -> Tensor:
    """`product`, given the operator's arguments."""
    a, b, numbers, bias, are_ends, out_dtype = arguments[:6]
    return product(a, b, Groups(numbers, are_ends), bias, out_dtype, options_in(arguments))


def _keep(ctx: Any, a: Tensor, b: Tensor, numbers: Tensor, bias: Any, done: tuple[Tensor, bool, Options]) -> Tensor:
    """Keeps only what the wanted gradients need."""
    result, ctx.are_ends, ctx.options = done
    wants_a, wants_b, _, wants_bias = ctx.needs_input_grad[:4]
    ctx.save_for_backward(a if wants_b else None, b if wants_a else None, numbers)
    ctx.factor_type = a.dtype
    ctx.is_masked = a.dim() == b.dim() == 3
    ctx.forms = (form(a) if wants_a else None, form(b) if wants_b else None, form(bias) if wants_bias else None)
    return result


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, numbers, bias, are_ends = inputs[:5]
    _keep(ctx, a, b, numbers, bias, (output, are_ends, options_in(inputs)))


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    a, b, numbers = ctx.saved_tensors
    a_form, b_form, bias_form = [None if fields is None else Form(*fields) for fields in ctx.forms]
    kind, groups = _MaskedRules if ctx.is_masked else Rules, Groups(numbers, ctx.are_ends)
    if a_form or b_form:
        cast, a, b, options = in_one_type(grad, a, b, ctx.factor_type, ctx.options)
    return (
        None if a_form is None else kind(groups, options).a_gradient(cast, b, a_form),
        None if b_form is None else kind(groups, options).b_gradient(a, cast, b_form),
        None,
        None if bias_form is None else kind(groups, ctx.options).bias_gradient(grad, bias_form),
        *[None] * (len(ctx.needs_input_grad) - 4),
    )


class Rules:
    """The gradients where the groups divide an axis."""

    def __init__(self, groups: Groups, options: Options) -> None:
        self.groups = groups
        self.options = options

    def a_gradient(self, grad: Tensor, b: Tensor, a: Form) -> Tensor:
        return self._product_like(grad, b.mT, a)

    def b_gradient(self, a: Tensor, grad: Tensor, b: Form) -> Tensor:
        return self._product_like(a.mT, grad, b)

    def bias_gradient(self, grad: Tensor, bias: Form) -> Tensor:
        sums = self.sums(grad)
        return (sums.sum(0) if len(bias.shape) == 1 else sums).to(bias.dtype)

    def sums(self, grad: Tensor) -> Tensor:
        """Of each group's rows, in float32."""
        return self._product(grad.new_ones((1, grad.shape[0])), grad, torch.float32).squeeze(1)

    def _product(self, x: Tensor, y: Tensor, dtype: torch.dtype) -> Tensor:
        return product(x, y, self.groups, None, dtype, self.options)

    def _product_like(self, x: Tensor, y: Tensor, factor: Form) -> Tensor:
        """x y, in the factor's storage order, which autograd would otherwise restore with a copy."""
        if factor.is_column_major:
            return self._product(y.mT, x.mT, factor.dtype).mT
        return self._product(x, y, factor.dtype)


class _MaskedRules(Rules):
    """The library has no masked sum over rows, so those sums are dense ones over copies with the masked rows zeroed."""

    def a_gradient(self, grad: Tensor, b: Tensor, a: Form) -> Tensor:
        return product(grad, b.mT, self.groups, None, a.dtype, self.options)

    def b_gradient(self, a: Tensor, grad: Tensor, b: Form) -> Tensor:
        return self._product_like(self._zeroed(a).mT, self._zeroed(grad), b)

    def sums(self, grad: Tensor) -> Tensor:
        return self._zeroed(grad).sum(1, dtype=torch.float32)

    def _product(self, x: Tensor, y: Tensor, dtype: torch.dtype) -> Tensor:
        return _operators.product(Operands(x, y, None, None), 1.0, 0.0, None, dtype, self.options)

    def _zeroed(self, x: Tensor) -> Tensor:
        is_counted = torch.arange(x.shape[1], device=x.device) < self.groups.numbers.unsqueeze(1)
        return torch.where(is_counted.unsqueeze(2), x, 0)


def _vmap(run: Run, info: Any, axes: tuple[int | None, ...], *arguments: Any) -> tuple[Tensor, int]:
    """A launch for each element, since the groups already have the library's batch axis."""
    pairs = list(zip(arguments, axes, strict=True))
    if info.batch_size == 0:  # one element of zeros gives the shape
        return run(*[x if axis is None else x.sum(axis, dtype=x.dtype) for x, axis in pairs]).unsqueeze(0)[:0], 0
    rows = [[x if axis is None else x.select(axis, i) for x, axis in pairs] for i in range(info.batch_size)]
    return torch.stack([run(*row) for row in rows]), 0


_grouped = define("_grouped", f"({_SCHEMA}) -> Tensor", _kernel, _fake)
_grouped_into = define(
    "_grouped_into", f"(Tensor(a!) out, bool accumulate, {_SCHEMA}) -> ()", _kernel_into, lambda *_: None
)
_check_groups = define(
    "_check_groups", "(Tensor numbers, bool are_ends, SymInt rows, bool masked) -> Tensor", _report_kernel, _fake_report
)
_apply_transformed = differentiate("Grouped", _grouped, _product_of, _setup_context, _backward, _vmap)
_record = recorder("Grouped", _keep, _backward)
describe_gemm(_grouped, lambda a, b, numbers, bias, *_: (a, b, numbers, bias))
describe_gemm(_grouped_into, lambda out, accumulate, a, b, numbers, bias, *_: (a, b, numbers, bias))
