"""The public `matmul`: checks, autocast and broadcasting, in front of the operators."""

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .._arguments import Activation, check_activation, unknown_type
from .._broadcast import Operands, check_shapes, normalise
from .._native import matmul_shortcut
from . import _expression, _operators
from ._autocast import autocast
from ._checks import TYPES, check_dense, check_out, is_read_only, result_type, scalar
from ._context import PLAIN, has_autocast, is_unobserved
from ._kinds import as_node, check_shardable, is_proxy, is_sharded
from ._options import current
from ._overlap import check_apart


def matmul(
    a: Tensor,
    b: Tensor,
    *,
    c: Tensor | None = None,
    alpha: float | Tensor = 1.0,
    beta: float | Tensor | None = None,
    bias: Tensor | None = None,
    activation: Activation | None = None,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    expression: str | None = None,
    extras: Mapping[str, float | Tensor] | None = None,
) -> Tensor:
    """Returns `activation(alpha * (a @ b) + beta * c + bias)`, accumulated in at least float32 and rounded once.

    `a`, `b`, `c`, `bias` and a tensor `alpha` or `beta` get gradients, which can be differentiated again. Only those
    that are needed are computed. "gelu" and "silu" cost the backward pass one more GEMM, since the kernel does not
    store their argument; applying the activation yourself trades that time for memory. The result's gradient is rounded
    to the operands' type before it is multiplied. With float16 operands, a float32 or bfloat16 gradient keeps its
    range, so those GEMMs run in tf32 (in float32 for groups) and are slower.

    Several batch axes are merged into one. That copies an operand whose strides allow no view, or that only a part of
    the batch shares. It also fills an `out` that is not contiguous by a copy.

    Args:
        a, b: Both float16, bfloat16, float32, float64 or int8, with any strides. Shapes broadcast as in `torch.matmul`.
            `c`, `bias` and the result are float64 exactly if these are.
        c: Broadcasts to the result. It has any float type, or int32 for an int32 result. It is not read if `beta` is 0,
            and it may be `out`.
        alpha, beta: Numbers, or tensors of one element on the operands' device, which are read when the kernel runs.
            `beta` is 1 by default with `c`. Without `c` it must be 0 or left out.
        bias: [N] for a value for each column, or [M,1] for each row. It may be batched, and has the types of `c`.
        activation: "relu", "gelu" (exact) or "silu". An int32 result takes only "relu".
        out: Receives the result. It has the result's shape and any strides, and overlaps neither itself nor another
            argument. As in PyTorch, it is refused if an argument needs a gradient, or if it is an inference tensor
            outside inference mode.
        out_dtype: Any float type, or int32 for int8 operands. By default that of `out`, else int32 for int8 operands,
            else the operands'.
        expression: CUDA text that gives an element of the result, from `acc`, the value above, and the extras, as in
            "gelu(acc + shift) + residual". Such a call needs a GPU and a float result, and has neither a derivative nor
            a rule for `torch.vmap`.
        extras: Up to 6 names, each for a number or for a float tensor that broadcasts to the result. A CUDA graph keeps
            the numbers of its capture, and `torch.compile` compiles again for a new one, so pass a changing value as a
            tensor.

    Raises:
        TypeError, ValueError: The call was refused, and nothing was written.
    """
    if beta is None:
        beta = 0.0 if c is None else 1.0
    if expression is None and extras is None and is_unobserved():
        if out is None and has_autocast() and type(a) in PLAIN and type(b) in PLAIN:
            a, b = autocast(a), autocast(b)
        if out is None or (type(out) in PLAIN and not is_read_only(out)):
            options = current.options
            result: Any = matmul_shortcut(a, b, c, bias, alpha, beta, activation, out, out_dtype, options)
            if type(result) is tuple:  # quicker than isinstance
                return _operators.record(a, b, c, bias, alpha, beta, (result[0], activation, options))
            if result is not None:
                if out is not None:
                    torch.autograd.graph.increment_version(out)
                return result  # type: ignore[no-any-return]

    if is_proxy(a, b, c, bias, alpha, beta):
        keywords = {"c": c, "alpha": alpha, "beta": beta, "bias": bias, "activation": activation, "out": out}
        node: Tensor = as_node(matmul, a, b, **keywords, out_dtype=out_dtype, expression=expression, extras=extras)
        return node
    if out is None and has_autocast() and isinstance(a, Tensor) and isinstance(b, Tensor):
        a, b = autocast(a), autocast(b)
    return matmul_as_given(a, b, c, alpha, beta, bias, activation, out, out_dtype, expression, extras)


def matmul_as_given(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    alpha: float | Tensor = 1.0,
    beta: float | Tensor = 0.0,
    bias: Tensor | None = None,
    activation: Activation | None = None,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    expression: str | None = None,
    extras: Mapping[str, float | Tensor] | None = None,
) -> Tensor:
    """`matmul`, without autocast."""
    _check_tensor("a", a, a)
    for name, tensor in (("b", b), ("c", c), ("bias", bias), ("out", out)):
        if tensor is not None or name == "b":
            _check_tensor(name, tensor, a)
    check_activation(activation)
    alpha, beta = scalar("matmul", "alpha", alpha, a, "a"), scalar("matmul", "beta", beta, a, "a")
    out_dtype = result_type("matmul", torch.int32 if a.dtype == torch.int8 else a.dtype, out, out_dtype)
    if out_dtype not in TYPES:
        raise unknown_type("matmul", "out_dtype", out_dtype)
    if is_sharded(a, b, c, bias, alpha, beta, out):
        from . import _sharded

        check_shardable("matmul", out, expression, extras)
        check_shapes(Operands(a, b, c, bias))
        run = functools.partial(matmul_as_given, activation=activation, out_dtype=out_dtype)
        others = {"c": c, "bias": bias, "alpha": alpha, "beta": beta}
        return _sharded.dense("matmul", run, {"a": a, "b": b}, others, activation is None)

    operands, shape = normalise(Operands(a, b, c, bias), torch.broadcast_to)
    rank = max(a.dim(), b.dim())
    operators: Any = _operators
    if expression is not None or extras is not None:
        operators = _expression.dense(expression, extras, a, b, (c, bias, alpha, beta))
    if out is None:
        product: Tensor = operators.product(operands, alpha, beta, activation, out_dtype, current.options)
        return product if product.dim() == len(shape) == rank else product.view(shape)

    check_out("matmul", out, shape, (a, b, c, bias, alpha, beta))
    if rank > 3:  # the library then sees copies, or merged axes
        check_apart("matmul", out, {"a": a, "b": b, "c": c, "bias": bias, "alpha": alpha, "beta": beta}, extras)
    if rank <= 3 or out.is_contiguous():  # then its batch axes make one
        inner_shape = _operators.result_shape(operands.a, operands.b)
        operators.product_into(out.view(inner_shape), operands, alpha, beta, activation, current.options)
    else:
        out.copy_(operators.product(operands, alpha, beta, activation, out_dtype, current.options).view(shape))
    return out


def _check_tensor(name: str, tensor: Any, a: Tensor) -> None:
    check_dense("matmul", name, tensor, a, "a")
    if tensor.dtype not in TYPES:
        raise unknown_type("matmul", name, tensor.dtype)
