"""The operators of the head and its loss, and their derivative.

The gradients are linear in the incoming one. So where it can, the forward pass prepares them for an incoming gradient
of 1, while it has the logits, and the backward pass only multiplies. Otherwise that computes the logits again.
"""

from typing import Any, NoReturn

import torch
from torch import Tensor

from .._native import torch_loss, torch_scale_gradient
from .._options import Options
from ._calls import Loss, LossResults
from ._context import PLAIN, has_func_transform, has_only_default_device, may_bypass
from ._library import OPTIONS, define, differentiate, in_places, is_batch, options_in
from ._loss_chunks import Chunks, large_chunk_tokens
from ._loss_unfused import unfused_gradients
from ._tools import count_flops, describe_gemm

NAME = "linear_cross_entropy"

_SCHEMA = (
    "Tensor x, Tensor weight, Tensor? bias, Tensor target, Tensor? divisor, str reduction, int ignore_index, "
    f"float label_smoothing, float? softcap, float logit_scale, int chunk_tokens, {OPTIONS}"
)
_DIFFERENTIABLE, _TENSORS = 3, 5  # how many of the first arguments are


def run(loss: Loss, options: Options) -> Tensor:
    if not torch.compiler.is_compiling() and has_func_transform():
        _refuse_transform()
    wanted = [torch.is_grad_enabled() and x is not None and x.requires_grad for x in (loss.x, loss.weight, loss.bias)]
    prepared = wanted if _can_prepare(loss, wanted) else [False] * _DIFFERENTIABLE
    tensors: tuple[Any, ...] = loss[:_TENSORS]
    forward: Any = _kernel if not any(wanted) and may_bypass(*tensors) else _loss
    result: Tensor = forward(prepared, *loss, *options)[0]
    return result


def _can_prepare(loss: Loss, wanted: list[bool]) -> bool:
    """float16 would underflow without a GradScaler's factor. The head's gradients mix the tokens' incoming ones."""
    if loss.x.dtype == torch.float16 or (loss.bias is not None and wanted[2] and loss.bias.dtype == torch.float16):
        return False
    return loss.reduction != "none" or not any(wanted[1:])


def _shortest(prepared: list[bool], *arguments: Any) -> Any:
    return tuple((_kernel if may_bypass(*arguments[:_TENSORS]) else _loss)(prepared, *arguments))


def _allocate(prepared: list[bool], *arguments: Any) -> list[Tensor]:
    """The result, and then the prepared gradients. Those of single tokens stay float32, to be rounded only once."""
    loss = Loss._make(arguments[:-4])
    per_token = loss.reduction == "none"
    result = loss.x.new_empty(loss.target.shape if per_token else (), dtype=torch.float32)
    return [result, *_gradients_like(prepared, arguments, torch.float32 if per_token else None)]


def _gradients_like(wanted: list[bool], tensors: tuple[Any, ...], dtype: torch.dtype | None = None) -> list[Tensor]:
    return [torch.empty_like(x, dtype=dtype) for x, is_wanted in zip(tensors, wanted, strict=False) if is_wanted]


def _loss_in(arguments: tuple[Any, ...]) -> Loss:
    loss = Loss._make(arguments[:-4])
    is_large = loss.chunk_tokens == Chunks.LARGE.value
    return loss._replace(chunk_tokens=large_chunk_tokens(*loss.x.shape)) if is_large else loss


def _kernel(prepared: list[bool], *arguments: Any) -> list[Tensor]:
    loss = _loss_in(arguments)
    result, *gradients = _allocate(prepared, *arguments)
    losses = (None, result) if loss.reduction == "none" else (result, None)
    torch_loss(loss, options_in(arguments), None, LossResults(*losses, *in_places(gradients, prepared)))
    return [result, *gradients]


def _backward_kernel(grad: Tensor, wanted: list[bool], *arguments: Any) -> list[Tensor]:
    loss = _loss_in(arguments)
    gradients = _gradients_like(wanted, arguments)
    results = LossResults(None, None, *in_places(gradients, wanted))
    torch_loss(loss, options_in(arguments), grad.expand(loss.target.shape), results)
    return gradients


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.prepared, *arguments = inputs
    ctx.settings = arguments[_TENSORS:]
    ctx.save_for_backward(*arguments[:_TENSORS], *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)  # or autograd would fill a gradient for each prepared one with zeros


def _backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    wanted = list(ctx.needs_input_grad[1 : 1 + _DIFFERENTIABLE])
    rest = [None] * (len(ctx.needs_input_grad) - 1 - _DIFFERENTIABLE)
    if grad is None:
        return None, *[None] * _DIFFERENTIABLE, *rest
    saved = ctx.saved_tensors
    tensors, prepared = saved[:_TENSORS], saved[_TENSORS:]
    if torch.is_grad_enabled() or is_batch(grad):
        gradients = unfused_gradients(grad, wanted, Loss._make((*tensors, *ctx.settings[:-4])))
    elif ctx.prepared != wanted:
        compute: Any = _backward_kernel if may_bypass(grad, *tensors) else _loss_backward
        gradients = compute(grad, wanted, *tensors, *ctx.settings)
    elif _are_in_memory(grad, *prepared):
        ctx.prepared = None  # they are given away, so another backward pass must compute its own
        gradients = [_scaled(x, grad, tensors[0].dtype, options_in(ctx.settings)) for x in prepared]
    else:
        gradients = [_scaled_for_tracing(x, grad, tensors[0].dtype) for x in prepared]
    return None, *in_places(gradients, wanted), *rest


def _are_in_memory(*tensors: Tensor) -> bool:
    """Whether nothing records the operators on these, so that the native module may write to them."""
    if may_bypass(*tensors):
        return True
    is_plain = all(type(x) in PLAIN and not (x.is_meta or x.is_neg() or x._is_zerotensor()) for x in tensors)
    return is_plain and has_only_default_device()


def _scaled(prepared: Tensor, grad: Tensor, x_type: torch.dtype, options: Options) -> Tensor:
    """In place, unless `grad` has an element for each token. `.data` has a version counter of its own, so that what
    becomes of the result leaves the saved tensors valid."""
    result = prepared.data if grad.ndim == 0 else torch.empty_like(prepared, dtype=x_type)
    source, target = (prepared, result) if prepared.ndim == 2 else (prepared[None], result[None])
    torch_scale_gradient(source, grad.expand(source.shape[0]), target, options)
    return result


def _scaled_for_tracing(prepared: Tensor, grad: Tensor, x_type: torch.dtype) -> Tensor:
    """As `_scaled`. A compiler fuses this into the gradient's reader, or else does it in place."""
    factors, dtype = (grad, prepared.dtype) if grad.ndim == 0 else (grad[:, None], x_type)
    return torch.where((prepared == 0) | (factors == 0), 0, prepared.float() * factors).to(dtype)


def _refuse_transform(*_: Any) -> NoReturn:
    raise RuntimeError(f"{NAME} is called under torch.func, but it supports only torch.autograd's backward pass")


def _flops(wanted: list[bool], x: Tensor, weight: Tensor, *_: Any) -> int:
    return 2 * x.shape[0] * weight.numel() * (1 + wanted[0] + wanted[1])


_loss = define("_loss", f"(bool[] prepared, {_SCHEMA}) -> Tensor[]", _kernel, _allocate)
_loss_backward = define(
    "_loss_backward",
    f"(Tensor grad, bool[] wanted, {_SCHEMA}) -> Tensor[]",
    _backward_kernel,
    lambda grad, wanted, *arguments: _gradients_like(wanted, arguments),
)
differentiate("Loss", _loss, _shortest, _setup_context, _backward, _refuse_transform)
describe_gemm(_loss, lambda prepared, x, weight, *_: (x, weight, None, None), _flops)
count_flops(_loss_backward, lambda grad, *arguments: _flops(*arguments))
