"""The torch.library operators and their derivatives. Operands here are matrices, with at most one batch axis.

The options are arguments of the operators, so that they hold in a compiled graph and on autograd's threads.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._broadcast import Operands, Shape, map_over_new_axis
from .._native import torch_matmul
from .._options import Options
from ._context import has_forward_mode, has_func_transform, is_unobserved


class _Call(NamedTuple):
    """The operators' arguments. Where alpha or beta is a tensor, its number is not used."""

    a: Tensor
    b: Tensor
    c: Tensor | None
    bias: Tensor | None
    alpha_tensor: Tensor | None
    beta_tensor: Tensor | None
    alpha_number: float
    beta_number: float
    activation: str | None
    out_dtype: torch.dtype
    batch_invariant: bool
    sm_limit: int
    kernel: str
    allow_tf32: bool

    @property
    def alpha(self) -> float | Tensor:
        return self.alpha_number if self.alpha_tensor is None else self.alpha_tensor

    @property
    def beta(self) -> float | Tensor:
        return self.beta_number if self.beta_tensor is None else self.beta_tensor

    @property
    def options(self) -> Options:
        return Options(self.batch_invariant, self.sm_limit, self.kernel, self.allow_tf32)


_TENSORS = 6  # how many of the arguments, from the first, are tensors
_SCHEMA = (
    "Tensor a, Tensor b, Tensor? c, Tensor? bias, Tensor? alpha_tensor, Tensor? beta_tensor, float alpha, float beta, "
    "str? activation, ScalarType out_dtype, bool batch_invariant, int sm_limit, str kernel, bool allow_tf32"
)

_library = torch.library.Library("raddle", "FRAGMENT")
_library.define(f"_matmul({_SCHEMA}) -> Tensor", tags=[torch.Tag.pt2_compliant_tag])
_library.define(f"_matmul_into(Tensor(a!) out, {_SCHEMA}) -> ()", tags=[torch.Tag.pt2_compliant_tag])
_matmul = torch.ops.raddle._matmul.default
_matmul_into = torch.ops.raddle._matmul_into.default


def result_shape(a: Tensor, b: Tensor) -> Shape:
    batch = a.shape[:-2] if a.dim() > b.dim() or (a.dim() == b.dim() and a.shape[0] != 1) else b.shape[:-2]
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
    if is_unobserved():
        result = torch_matmul(*operands, alpha, beta, activation, None, out_dtype, options, False)
        if result is NotImplemented:
            return record(operands, alpha, beta, activation, out_dtype, options)
        if result is not None:
            return result
    run: Any = _TransformedMatmul.apply if not torch.compiler.is_compiling() and has_func_transform() else _matmul
    dispatched: Tensor = run(*operands, *_scalars(alpha, beta), activation, out_dtype, *options)
    return dispatched


def record(
    operands: Operands[Tensor],
    alpha: float | Tensor,
    beta: float | Tensor,
    activation: str | None,
    out_dtype: torch.dtype,
    options: Options,
) -> Tensor:
    """For plain tensors that only autograd watches."""
    result: Tensor = _apply_eagerly(*operands, *_scalars(alpha, beta), activation, out_dtype, *options)
    return result


def product_into(
    out: Tensor,
    operands: Operands[Tensor],
    alpha: float | Tensor,
    beta: float | Tensor,
    activation: str | None,
    options: Options,
) -> None:
    if not torch.compiler.is_compiling() and (has_func_transform() or has_forward_mode()):
        raise ValueError("matmul: out is given, but torch.func and forward-mode differentiation cannot follow it")
    _matmul_into(out, *operands, *_scalars(alpha, beta), activation, out.dtype, *options)


def _scalars(alpha: float | Tensor, beta: float | Tensor) -> tuple[Tensor | None, Tensor | None, float, float]:
    alpha_tensor, alpha_number = (alpha, 1.0) if isinstance(alpha, Tensor) else (None, alpha)
    beta_tensor, beta_number = (beta, 0.0) if isinstance(beta, Tensor) else (None, beta)
    return alpha_tensor, beta_tensor, alpha_number, beta_number


def _run(out: Tensor | None, arguments: tuple[Any, ...]) -> Tensor:
    a, b, c, bias, alpha_tensor, beta_tensor, alpha, beta, activation, out_dtype = arguments[:10]
    alpha, beta = alpha if alpha_tensor is None else alpha_tensor, beta if beta_tensor is None else beta_tensor
    result = torch_matmul(a, b, c, bias, alpha, beta, activation, out, out_dtype, arguments[10:], True)
    if result is None:
        for name, x in {"a": a, "b": b, "c": c, "bias": bias, "alpha": alpha, "beta": beta, "out": out}.items():
            if isinstance(x, Tensor) and x.numel() > 0 and x.untyped_storage().nbytes() == 0:
                raise ValueError(f"matmul: {name}'s storage has been freed, but it must hold the tensor's elements")
        raise ValueError("raddle's operators take only what raddle.torch.matmul gives them; call that instead")
    return result


def _kernel(*arguments: Any) -> Tensor:
    return _run(None, arguments)


def _kernel_into(out: Tensor, *arguments: Any) -> None:
    torch.autograd.graph.increment_version(_run(out, arguments))


def _fake(*arguments: Any) -> Tensor:
    call = _Call(*arguments)
    return call.a.new_empty(result_shape(call.a, call.b), dtype=call.out_dtype)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    """Keeps only what the wanted gradients need: the rest may be freed, or changed in place."""
    a, b, c, bias, alpha, beta, _, _, activation = inputs[:9]
    wants_a, wants_b, wants_c, wants_bias, wants_alpha, wants_beta = ctx.needs_input_grad[:_TENSORS]
    recomputes = activation in ("gelu", "silu")
    ctx.save_for_backward(
        a if recomputes or wants_b or wants_alpha else None,
        b if recomputes or wants_a or wants_alpha else None,
        c if recomputes or wants_beta else None,
        bias if recomputes else None,
        alpha,
        beta,
        output if activation == "relu" else None,
    )
    ctx.settings = inputs[_TENSORS:]
    ctx.factor_type = a.dtype
    ctx.forms = (wants_a and _form(a), wants_b and _form(b), wants_c and _form(c), wants_bias and _form(bias))


def _form(tensor: Tensor) -> tuple[Shape, torch.dtype, Shape]:
    """The fields of a _Form, which takes longer to make than a forward pass can spare."""
    return tensor.shape, tensor.dtype, tensor.stride()


class _Form(NamedTuple):
    """What a gradient takes from its tensor."""

    shape: Shape
    dtype: torch.dtype
    strides: Shape


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    *tensors, output = ctx.saved_tensors
    call = _Call(*tensors, *ctx.settings)
    a, b, c, bias = ctx.forms
    wants_a, wants_b, wants_c, wants_bias, wants_alpha, wants_beta = ctx.needs_input_grad[:_TENSORS]

    grad = _before_activation(grad, call, output)
    narrow = grad.to(ctx.factor_type) if wants_a or wants_b else grad  # both factors of a product must have one type
    return (
        _factor_gradient(narrow, call.b.mT, _Form(*a), call) if wants_a else None,
        _factor_gradient(call.a.mT, narrow, _Form(*b), call) if wants_b else None,
        _addend_gradient(grad, _Form(*c), call.beta) if wants_c else None,
        _addend_gradient(grad, _Form(*bias), 1.0) if wants_bias else None,
        (grad * _plain_product(call.a, call.b, 1.0, torch.float32, call)).sum() if wants_alpha else None,
        (grad.float() * call.c).sum() if wants_beta and call.c is not None else None,
        *[None] * len(ctx.settings),
    )


def _before_activation(grad: Tensor, call: _Call, output: Tensor) -> Any:
    if call.activation is None:
        return grad
    if call.activation == "relu":
        return torch.ops.aten.threshold_backward(grad, output, 0)
    # The kernel never stored the activation's argument.
    operands = Operands(call.a, call.b, call.c, call.bias)
    argument = product(operands, call.alpha, call.beta, None, call.out_dtype, call.options)
    if call.activation == "gelu":
        return torch.ops.aten.gelu_backward(grad, argument)
    if not torch.is_grad_enabled():
        return torch.ops.aten.silu_backward(grad, argument)
    sigmoid = argument.float().sigmoid()  # silu_backward has no derivative of its own
    return (grad * sigmoid * (1 + argument * (1 - sigmoid))).to(grad.dtype)


def _plain_product(x: Tensor, y: Tensor, alpha: float | Tensor, dtype: torch.dtype, call: _Call) -> Tensor:
    return product(Operands(x, y, None, None), alpha, 0.0, None, dtype, call.options)


def _factor_gradient(x: Tensor, y: Tensor, factor: _Form, call: _Call) -> Tensor:
    """alpha x y, in the factor's storage order, which autograd would otherwise restore with a copy."""
    if x.dim() == y.dim() == 3 and (len(factor.shape) == 2 or factor.shape[0] == 1):
        # The batch shares the factor, so the sum over the batch joins the product's own.
        x, y = x.transpose(0, 1).flatten(1), y.flatten(0, 1)
    if factor.strides[-2] == 1 and factor.strides[-1] != 1:
        gradient = _plain_product(y.mT, x.mT, call.alpha, factor.dtype, call).mT
    else:
        gradient = _plain_product(x, y, call.alpha, factor.dtype, call)
    return gradient if gradient.dim() == len(factor.shape) else gradient.unsqueeze(0)


def _addend_gradient(grad: Tensor, addend: _Form, scale: float | Tensor) -> Tensor:
    if not isinstance(scale, Tensor) and scale == 0:
        return grad.new_zeros(addend.shape, dtype=addend.dtype)
    is_scaled = isinstance(scale, Tensor) or scale != 1
    shape = (1,) * (grad.dim() - len(addend.shape)) + tuple(addend.shape)
    if axes := [axis for axis in range(grad.dim()) if shape[axis] == 1]:
        grad = grad.sum(axes, keepdim=True, dtype=torch.float32 if is_scaled or grad.dtype != addend.dtype else None)
    return (grad.float() * scale if is_scaled else grad).to(addend.dtype).reshape(addend.shape)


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
    call, operands = _Call(*arguments), Operands(*arguments[:4])
    return product(operands, call.alpha, call.beta, call.activation, call.out_dtype, call.options)


class _RaddleMatmul(torch.autograd.Function):
    """In place of torch.library.register_autograd, which costs several times as much and drops forward-mode tangents.

    It has no jvp, so PyTorch refuses those.
    """

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        with torch._C._AutoDispatchBelowAutograd():
            result = _product_of(*arguments)
        _setup_context(ctx, arguments, result)
        return result

    backward = staticmethod(_backward)


class _EagerMatmul(torch.autograd.Function):
    """The same straight into the native module, for tensors that it has already looked at."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        result = _run(None, arguments)
        _setup_context(ctx, arguments, result)
        return result

    backward = staticmethod(_backward)


# Function.apply first searches its arguments for torch.func's wrappers, which takes longer than the product's launch.
_apply_eagerly: Any = super(torch.autograd.Function, _EagerMatmul).apply


def _autograd_kernel(*arguments: Any) -> Any:
    if has_forward_mode() or (torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments[:_TENSORS])):
        return _RaddleMatmul.apply(*arguments)  # type: ignore[no-untyped-call]
    with torch._C._AutoDispatchBelowAutograd():
        return _matmul(*arguments)


class _TransformedMatmul(torch.autograd.Function):
    """The same in the slower form that torch.func demands, and applied before the dispatcher, as it also does."""

    @staticmethod
    def forward(*arguments: Any) -> Any:
        return _matmul(*arguments)

    setup_context = staticmethod(_setup_context)
    backward = staticmethod(_backward)
    vmap = staticmethod(functools.partial(_vmap, _product_of))


for _key in ("CPU", "CUDA"):
    _library.impl("_matmul", _kernel, _key)
    _library.impl("_matmul_into", _kernel_into, _key)
_library.impl("_matmul", _autograd_kernel, "Autograd")
torch.library.register_fake(_matmul, _fake, lib=_library)
torch.library.register_fake(_matmul_into, lambda *_: None, lib=_library)
torch.library.register_vmap(_matmul, functools.partial(_vmap, _matmul), lib=_library)
