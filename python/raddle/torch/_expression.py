"""Products with a user's expression, dense and grouped, and their operators. They have no derivatives."""

import numbers
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._broadcast import Operands, normalise_extra
from .._expression import check_grouped_extra, label, named_extras, no_derivative
from .._groups import check_float
from .._native import torch_gemm
from .._options import Options
from . import _operators
from ._calls import Expression, Gemm
from ._checks import check_dense, wants_gradient
from ._context import has_forward_mode, may_bypass
from ._grouped_operators import Groups
from ._library import OPTIONS, define, forbid_derivatives, options_in
from ._tools import describe_gemm

# The names are those of the tensors, and then those of the values.
_SCHEMA = (
    "Tensor a, Tensor b, Tensor? c, Tensor? bias, Tensor? alpha_tensor, Tensor? beta_tensor, float alpha, float beta, "
    "str? activation, Tensor? numbers, bool are_ends, str text, str[] names, Tensor[] tensors, float[] values, "
    f"{OPTIONS}"
)
_NUMBERS, _TENSORS = 9, 13  # their places there
_REMEDY = "torch.no_grad()"


class Fused(NamedTuple):
    """A checked expression. Its methods stand in for the functions of _operators."""

    text: str
    tensors: dict[str, Tensor]
    values: dict[str, float]
    groups: Groups | None

    def product(
        self,
        operands: Operands[Tensor],
        alpha: float | Tensor,
        beta: float | Tensor,
        activation: str | None,
        out_dtype: torch.dtype,
        options: Options,
    ) -> Tensor:
        arguments = self._arguments(operands, alpha, beta, activation, options)
        run: Any = _kernel if _may_bypass(None, arguments) else _expression
        result: Tensor = run(out_dtype, *arguments)
        return result

    def product_into(
        self,
        out: Tensor,
        operands: Operands[Tensor],
        alpha: float | Tensor,
        beta: float | Tensor,
        activation: str | None,
        options: Options,
    ) -> None:
        arguments = self._arguments(operands, alpha, beta, activation, options)
        run: Any = _kernel_into if _may_bypass(out, arguments) else _expression_into
        run(out, *arguments)

    def _arguments(
        self, operands: Operands[Tensor], alpha: Any, beta: Any, activation: str | None, options: Options
    ) -> tuple[Any, ...]:
        groups = (None, False) if self.groups is None else self.groups
        extras = [*self.tensors, *self.values], list(self.tensors.values()), list(self.values.values())
        return (*operands, *_operators.scalars(alpha, beta), activation, *groups, self.text, *extras, *options)


def dense(expression: Any, extras: object, a: Tensor, b: Tensor, others: tuple[object, ...]) -> Fused:
    """`a` and `b` are as the user gave them, and `others` are the call's other inputs."""
    tensors, values = _checked("matmul", expression, extras, a, "a", (b, *others))
    matrices = {name: normalise_extra(label(name), x, a, b, torch.broadcast_to) for name, x in tensors.items()}
    return Fused(expression, matrices, values, None)


def grouped(expression: Any, extras: object, x: Tensor, w: Tensor, bias: Tensor | None, groups: Groups) -> Fused:
    tensors, values = _checked("grouped_matmul", expression, extras, x, "x", (w, bias))
    for name, tensor in tensors.items():
        check_grouped_extra(name, tensor.shape, x.shape, w.shape)
    return Fused(expression, tensors, values, groups)


def _checked(
    operation: str, expression: object, extras: object, first: Tensor, first_name: str, others: tuple[object, ...]
) -> tuple[dict[str, Tensor], dict[str, float]]:
    tensors, values = {}, {}
    for name, value in named_extras(operation, expression, extras):
        if isinstance(value, Tensor):
            check_dense(operation, label(name), value, first, first_name)
            check_float(operation, label(name), value.dtype)
            tensors[name] = value
        elif isinstance(value, (float, int, numbers.Real, torch.SymFloat, torch.SymInt)):
            values[name] = float(value)
        else:
            raise TypeError(
                f"{operation}: {label(name)} is a {type(value).__name__}, but it must be a real number or a tensor"
            )
    if wants_gradient(first, *others, *tensors.values()) or has_forward_mode():
        raise no_derivative(operation, _REMEDY)
    return tensors, values


def _may_bypass(out: Tensor | None, arguments: tuple[Any, ...]) -> bool:
    return may_bypass(out, *arguments[:6], arguments[_NUMBERS], *arguments[_TENSORS])


def _operation(arguments: tuple[Any, ...]) -> str:
    return "matmul" if arguments[_NUMBERS] is None else "grouped_matmul"


def _run(out: Tensor | None, dtype: torch.dtype, arguments: tuple[Any, ...]) -> Tensor:
    a, b, c, bias, alpha_tensor, beta_tensor, alpha, beta, activation, *rest = arguments
    numbers, are_ends, text, names, tensors, values, *_ = rest
    alpha, beta = alpha if alpha_tensor is None else alpha_tensor, beta if beta_tensor is None else beta_tensor
    expression = Expression(text, dict(zip(names, [*tensors, *values], strict=True)))
    options = options_in(arguments)
    return torch_gemm(
        Gemm(a, b, out, dtype, options, c, bias, alpha, beta, activation, numbers, are_ends, None, expression)
    )


def _kernel(dtype: torch.dtype, *arguments: Any) -> Tensor:
    return _run(None, dtype, arguments)


def _kernel_into(out: Tensor, *arguments: Any) -> None:
    _run(out, out.dtype, arguments)
    torch.autograd.graph.increment_version(out)


def _check_meta(dtype: torch.dtype, arguments: tuple[Any, ...]) -> None:
    if arguments[0].is_meta and arguments[_NUMBERS] is None:  # a grouped call's types are checked already
        _operators.check_meta(None, *arguments[:_NUMBERS], dtype)
        check_float("matmul", "the type of an expression's result", dtype)


def _fake(dtype: torch.dtype, *arguments: Any) -> Tensor:
    _check_meta(dtype, arguments)
    a: Tensor = arguments[0]
    b, is_dense = arguments[1], arguments[_NUMBERS] is None
    return a.new_empty(_operators.result_shape(a, b) if is_dense else (a.shape[0], b.shape[2]), dtype=dtype)


def _fake_into(out: Tensor, *arguments: Any) -> None:
    _check_meta(out.dtype, arguments)


_expression = define("_expression", f"(ScalarType out_dtype, {_SCHEMA}) -> Tensor", _kernel, _fake)
_expression_into = define("_expression_into", f"(Tensor(a!) out, {_SCHEMA}) -> ()", _kernel_into, _fake_into)
for _operator in (_expression, _expression_into):  # an exported graph calls them without the checks above
    forbid_derivatives(_operator, lambda _, *arguments: no_derivative(_operation(arguments), _REMEDY))
    describe_gemm(_operator, lambda _, *arguments: (*arguments[:2], arguments[_NUMBERS], arguments[3]))
