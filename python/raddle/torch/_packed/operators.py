"""The operator that multiplies by a packed weight or by its transpose. Each of the two is the other's derivative."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._native import torch_packed_linear
from ..._options import Options
from .._checks import wants_gradient
from .._context import has_func_transform, may_bypass
from .._library import OPTIONS, Run, define, differentiate, is_batch, options_in, recorder
from .._tools import describe_gemm
from .layout import sides_of


def product(
    x: Tensor, data: Tensor, bias: Tensor | None, layout: Sequence[int], is_backward: bool, options: Options
) -> Tensor:
    """`x` is a matrix."""
    if not may_bypass(x, data, bias) or is_batch(x):
        run = _transformed if not torch.compiler.is_compiling() and has_func_transform() else _linear
    elif wants_gradient(x, bias):
        run = _record
    else:
        return torch_packed_linear(x, data, bias, layout, is_backward, options)
    return run(x, data, bias, list(layout), is_backward, *options)


def _kernel(
    x: Tensor, data: Tensor, bias: Tensor | None, layout: list[int], is_backward: bool, *options: Any
) -> Tensor:
    return torch_packed_linear(x, data, bias, layout, is_backward, options_in(options))


def _fake(x: Tensor, data: Tensor, bias: Tensor | None, layout: list[int], is_backward: bool, *_: Any) -> Tensor:
    return x.new_empty(x.shape[0], sides_of(layout)[is_backward])


def _shortest(*arguments: Any) -> Any:
    return (_kernel if may_bypass(*arguments[:3]) and not is_batch(arguments[0]) else _linear)(*arguments)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, data, bias, ctx.layout, ctx.is_backward, *_ = inputs
    # A pattern for the kernels that decode would match none of the other pass's.
    ctx.options = options_in(inputs)._replace(kernel="")
    ctx.bias_type = None if bias is None else bias.dtype
    ctx.save_for_backward(data)


def _run_and_keep(ctx: Any, *inputs: Any) -> Tensor:
    output = _kernel(*inputs)
    _setup_context(ctx, inputs, output)
    return output


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    wants_x, _, wants_bias, *rest = ctx.needs_input_grad
    of_x = product(grad, ctx.saved_tensors[0], None, ctx.layout, not ctx.is_backward, ctx.options) if wants_x else None
    of_bias = grad.sum(0, dtype=torch.float32).to(ctx.bias_type) if wants_bias else None
    return of_x, None, of_bias, *[None] * len(rest)


def _vmap(
    run: Run, info: Any, axes: tuple[Any, ...], x: Tensor, data: Tensor, bias: Any, *rest: Any
) -> tuple[Tensor, int]:
    if axes[1] is not None:
        raise ValueError("linear: vmap maps over a packed weight, but it can map only over x and the bias")
    rows = x.expand(info.batch_size, *x.shape) if axes[0] is None else x.movedim(axes[0], 0)
    result = run(rows.flatten(0, 1), data, bias if axes[2] is None else None, *rest).unflatten(0, rows.shape[:2])
    return (result if axes[2] is None else (result + bias.movedim(axes[2], 0)[:, None]).to(x.dtype)), 0


def _flops(x: Tensor, data: Tensor, bias: Tensor | None, layout: list[int], *_: Any) -> int:
    n, k = sides_of(layout)
    return 2 * x.shape[0] * n * k


_linear: Run = define(
    "_packed_linear",
    f"(Tensor x, Tensor data, Tensor? bias, int[] layout, bool is_backward, {OPTIONS}) -> Tensor",
    _kernel,
    _fake,
)
_transformed = differentiate("PackedLinear", _linear, _shortest, _setup_context, _backward, _vmap)
_record = recorder("PackedLinear", _run_and_keep, _backward)
describe_gemm(_linear, lambda x, data, bias, *_: (x, data, None, bias), _flops)
