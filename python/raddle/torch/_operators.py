"""The torch.library operators and their derivatives. Operands here are matrices, with at most one batch axis.

The options are arguments of the operators, so that they hold in a compiled graph and on autograd's threads.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._broadcast import Operands, Shape, map_over_new_axis
from .._native import matmul_shortcut, torch_gemm
from .._options import Options
from ._calls import Gemm
from ._checks import sum_type
from ._context import PLAIN, has_func_transform, is_unobserved
from ._library import OPTIONS, Form, define, differentiate, form, in_one_type, options_in, recorder
from ._tools import describe_gemm


class _Call(NamedTuple):
    """What the backward pass knows of a call. A tensor that it does not need is None."""

    a: Tensor
    b: Tensor
    c: Tensor | None
    bias: Tensor | None
    alpha: float | Tensor
    beta: float | Tensor
    activation: str | None
    options: Options


_Done = tuple[Tensor, str | None, Options]  # a call's result, activation and options

# Where alpha or beta is a tensor, its number is not used.
_SCHEMA = (
    "Tensor a, Tensor b, Tensor? c, Tensor? bias, Tensor? alpha_tensor, Tensor? beta_tensor, float alpha, float beta, "
    f"str? activation, ScalarType out_dtype, {OPTIONS}"
)


def result_shape(a: Tensor, b: Tensor) -> Shape:
    batch = a.shape[:-2] if a.dim() > b.dim() or (a.dim() == b.dim() == 3 and a.shape[0] != 1) else b.shape[:-2]
    return (*batch, a.shape[-2], b.shape[-1])


def product(
    operands: Operands[Tensor],
    alpha: float | Tensor,
    beta: float | Tensor,
    activation: str | None,
    out_dtype: torch.dtype,
    options: Options,
) -> Tensor:
    """Takes the shortest way that nothing can tell from the operator."""
    if is_unobserved() and (result := direct(*operands, alpha, beta, activation, out_dtype, options)) is not None:
        return result
    run: Any = _apply_transformed if not torch.compiler.is_compiling() and has_func_transform() else _matmul
    dispatched: Tensor = run(*operands, *scalars(alpha, beta), activation, out_dtype, *options)
    return dispatched


def direct(
    a: Tensor,
    b: Tensor,
    c: Tensor | None,
    bias: Tensor | None,
    alpha: float | Tensor,
    beta: float | Tensor,
    activation: str | None,
    out_dtype: torch.dtype | None,
    options: Options,
) -> Tensor | None:
    """For a call that nothing observes. Returns None unless the arguments map straight onto the library's."""
    result: Any = matmul_shortcut(a, b, c, bias, alpha, beta, activation, None, out_dtype, options)
    if type(result) is tuple:  # quicker than isinstance
        return record(a, b, c, bias, alpha, beta, (result[0], activation, options))
    return result  # type: ignore[no-any-return]


def product_into(
    out: Tensor,
    operands: Operands[Tensor],
    alpha: float | Tensor,
    beta: float | Tensor,
    activation: str | None,
    options: Options,
) -> None:
    _matmul_into(out, *operands, *scalars(alpha, beta), activation, out.dtype, *options)


def scalars(alpha: float | Tensor, beta: float | Tensor) -> tuple[Tensor | None, Tensor | None, float, float]:
    alpha_tensor, alpha_number = (alpha, 1.0) if isinstance(alpha, Tensor) else (None, alpha)
    beta_tensor, beta_number = (beta, 0.0) if isinstance(beta, Tensor) else (None, beta)
    return alpha_tensor, beta_tensor, alpha_number, beta_number


def _unpack(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The operators' arguments as far as `out_dtype`, with alpha and beta each a tensor or a number."""
    a, b, c, bias, alpha_tensor, beta_tensor, alpha, beta, activation, out_dtype = arguments[:10]
    alpha, beta = alpha if alpha_tensor is None else alpha_tensor, beta if beta_tensor is None else beta_tensor
    return a, b, c, bias, alpha, beta, activation, out_dtype


def _gemm_of(out: Tensor | None, arguments: tuple[Any, ...], options: Options) -> Gemm:
    a, b, c, bias, alpha, beta, activation, out_dtype = _unpack(arguments)
    return Gemm(a, b, out, out_dtype, options, c, bias, alpha, beta, activation)


def _kernel(*arguments: Any) -> Tensor:
    return torch_gemm(_gemm_of(None, arguments, options_in(arguments)))


def _kernel_into(out: Tensor, *arguments: Any) -> None:
    torch.autograd.graph.increment_version(torch_gemm(_gemm_of(out, arguments, options_in(arguments))))


def check_meta(out: Tensor | None, *arguments: Any) -> None:
    """Meta tensors never reach the library, so it is shown their types in a product of single elements on the CPU.

    Fake tensors are left alone: torch.compile would wrap the error in one of its own, and its graph raises it anyway.
    """
    if arguments[0].is_meta and type(arguments[0]) in PLAIN:
        small = [_one_element(x) if isinstance(x, Tensor) else x for x in arguments]
        torch_gemm(_gemm_of(None if out is None else _one_element(out), tuple(small), Options()))


def _one_element(like: Tensor) -> Tensor:
    return torch.zeros([1] * like.dim(), dtype=like.dtype, device="cpu")


def _fake(*arguments: Any) -> Tensor:
    check_meta(None, *arguments)
    a: Tensor = arguments[0]
    return a.new_empty(result_shape(a, arguments[1]), dtype=arguments[9])


def _fake_into(out: Tensor, *arguments: Any) -> None:
    check_meta(out, *arguments)


def _keep(ctx: Any, a: Tensor, b: Tensor, c: Any, bias: Any, alpha: Any, beta: Any, done: _Done) -> Tensor:
    """Keeps only what the wanted gradients need: the rest may be freed, or changed in place.

    Every eager call that records pays for each line here.
    """
    result, activation, options = done
    wants = ctx.needs_input_grad
    wants_a, wants_b = wants[0], wants[1]
    if c is None and activation is None and type(alpha) is type(beta) is float:
        ctx.save_for_backward(a if wants_b else None, b if wants_a else None)
    else:
        recomputes = activation in ("gelu", "silu")
        alpha_tensor, beta_tensor, alpha, beta = scalars(alpha, beta)
        ctx.save_for_backward(
            a if recomputes or wants_b or wants[4] else None,
            b if recomputes or wants_a or wants[4] else None,
            c if recomputes or wants[5] else None,
            bias if recomputes else None,
            alpha_tensor,
            beta_tensor,
            result if activation == "relu" else None,
        )
    forms = wants_a and form(a), wants_b and form(b), wants[2] and form(c), wants[3] and form(bias)
    ctx.kept = alpha, beta, activation, options, a.dtype, forms
    return result


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, c, bias, alpha, beta, activation, _ = _unpack(inputs)
    _keep(ctx, a, b, c, bias, alpha, beta, (output, activation, options_in(inputs)))


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    *tensors, alpha_tensor, beta_tensor, output = (*ctx.saved_tensors, *[None] * 5)[:7]
    alpha, beta, activation, options, factor_type, (a, b, c, bias) = ctx.kept
    alpha, beta = alpha if alpha_tensor is None else alpha_tensor, beta if beta_tensor is None else beta_tensor
    call = _Call._make((*tensors, alpha, beta, activation, options))
    wants_a, wants_b, wants_c, wants_bias, wants_alpha, wants_beta, *others = ctx.needs_input_grad

    grad = _before_activation(grad, call, output)
    wide = sum_type(factor_type)
    if wants_a or wants_b:
        cast, left, right, options = in_one_type(grad, call.a, call.b, factor_type, options)
    return (
        _factor_gradient(cast, right.mT, Form(*a), alpha, options) if wants_a else None,
        _factor_gradient(left.mT, cast, Form(*b), alpha, options) if wants_b else None,
        _addend_gradient(grad, Form(*c), call.beta) if wants_c else None,
        _addend_gradient(grad, Form(*bias), 1.0) if wants_bias else None,
        (grad * _plain_product(call.a, call.b, 1.0, wide, call.options)).sum() if wants_alpha else None,
        (grad.to(wide) * call.c).sum() if wants_beta and call.c is not None else None,
        *[None] * len(others),
    )


def _before_activation(grad: Tensor, call: _Call, output: Any) -> Any:
    if call.activation is None:
        return grad
    if call.activation == "relu":
        return torch.ops.aten.threshold_backward(grad, output, 0)
    # The kernel never stored the activation's argument.
    operands = Operands(call.a, call.b, call.c, call.bias)
    argument = product(operands, call.alpha, call.beta, None, grad.dtype, call.options)
    if argument.dtype == torch.float16:  # it may have overflowed where the result did not, and infinity would give NaN
        argument = argument.clamp(-1e4, 1e4)
    if call.activation == "gelu":
        return torch.ops.aten.gelu_backward(grad, argument)
    if not torch.is_grad_enabled():
        return torch.ops.aten.silu_backward(grad, argument)
    sigmoid = argument.to(sum_type(argument.dtype)).sigmoid()  # silu_backward has no derivative of its own
    return (grad * sigmoid * (1 + argument * (1 - sigmoid))).to(grad.dtype)


def _plain_product(x: Tensor, y: Tensor, alpha: float | Tensor, dtype: torch.dtype, options: Options) -> Tensor:
    return product(Operands(x, y, None, None), alpha, 0.0, None, dtype, options)


def _factor_gradient(x: Tensor, y: Tensor, factor: Form, alpha: float | Tensor, options: Options) -> Tensor:
    """alpha x y, in the factor's storage order, which autograd would otherwise restore with a copy."""
    if x.dim() == y.dim() == 3 and (len(factor.shape) == 2 or factor.shape[0] == 1):
        # The batch shares the factor, so the sum over the batch joins the product's own.
        x, y = x.transpose(0, 1).flatten(1), y.flatten(0, 1)
    if factor.is_column_major:
        gradient = _plain_product(y.mT, x.mT, alpha, factor.dtype, options).mT
    else:
        gradient = _plain_product(x, y, alpha, factor.dtype, options)
    return gradient if gradient.dim() == len(factor.shape) else gradient.unsqueeze(0)


def _addend_gradient(grad: Tensor, addend: Form, scale: float | Tensor) -> Tensor:
    if not isinstance(scale, Tensor) and scale == 0:
        return grad.new_zeros(addend.shape, dtype=addend.dtype)
    is_scaled = isinstance(scale, Tensor) or scale != 1
    shape = (1,) * (grad.dim() - len(addend.shape)) + tuple(addend.shape)
    wide = sum_type(grad.dtype)
    # A size that depends on data cannot say whether it is 1, but it can say that it is the gradient's.
    if axes := [i for i, n in enumerate(shape) if (n == 1 if isinstance(n, int) else n != grad.shape[i])]:
        grad = grad.sum(axes, keepdim=True, dtype=wide if is_scaled or grad.dtype != addend.dtype else None)
    return (grad.to(wide) * scale if is_scaled else grad).to(addend.dtype).reshape(addend.shape)


def _vmap(run: Callable[..., Tensor], info: Any, axes: tuple[int | None, ...], *arguments: Any) -> tuple[Tensor, int]:
    moved = [x if axis is None else x.movedim(axis, 0) for x, axis in zip(arguments, axes, strict=True)]
    mapped = [axis is not None for axis in axes]
    if info.batch_size == 0:  # no element is computed, so any alpha and beta will do
        moved[4:] = [x.sum() if m else x for x, m in zip(moved[4:], mapped[4:], strict=True)]
    elif any(mapped[4:]):  # a launch has one alpha and one beta
        rows = [[x[i] if m else x for x, m in zip(moved, mapped, strict=True)] for i in range(info.batch_size)]
        return torch.stack([run(*row) for row in rows]), 0
    if not any(mapped[:2]):  # the factors decide the result's shape
        moved[0], mapped[0] = moved[0].expand(info.batch_size, *moved[0].shape), True
    operands, batch = map_over_new_axis(Operands(*moved[:4]), mapped[:4], info.batch_size, torch.broadcast_to)
    result = run(*operands, *moved[4:])
    return result.view(*batch, *result.shape[-2:]), 0


def _product_of(*arguments: Any) -> Tensor:
    """`product`, given the operator's arguments."""
    a, b, c, bias, alpha, beta, activation, out_dtype = _unpack(arguments)
    return product(Operands(a, b, c, bias), alpha, beta, activation, out_dtype, options_in(arguments))


_matmul = define("_matmul", f"({_SCHEMA}) -> Tensor", _kernel, _fake)
_matmul_into = define("_matmul_into", f"(Tensor(a!) out, {_SCHEMA}) -> ()", _kernel_into, _fake_into)
_apply_transformed = differentiate("Matmul", _matmul, _product_of, _setup_context, _backward, _vmap)
record = recorder("Matmul", _keep, _backward)
describe_gemm(_matmul, lambda a, b, c, bias, *_: (a, b, None, bias if c is None else c))
describe_gemm(_matmul_into, lambda out, a, b, c, bias, *_: (a, b, None, bias if c is None else c))
