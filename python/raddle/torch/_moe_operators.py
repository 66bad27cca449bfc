"""The operators of the experts layer, and its derivative."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from .._native import torch_moe, torch_moe_backward
from .._options import Options
from . import _moe_unfused, _moe_weights
from ._calls import Layer, LayerGradients
from ._checks import wants_gradient
from ._context import has_func_transform, may_bypass
from ._library import OPTIONS, allocate_gradients, define, differentiate, in_places, is_batch, options_in
from ._packed.codec import expand
from ._tools import count_flops, describe_gemm

_SCHEMA = (
    "Tensor x, Tensor routing_weights, Tensor gate_up, Tensor down, Tensor? gate_up_bias, Tensor? down_bias, "
    "Tensor? gate_up_a, Tensor? gate_up_b, Tensor? down_a, Tensor? down_b, "
    "Tensor expert_ids, Tensor? gate_up_scale, Tensor? down_scale, str activation, bool interleaved, float alpha, "
    f"float limit, bool in_fp8, int[] gate_up_layout, int[] down_layout, {OPTIONS}"
)
_DIFFERENTIABLE, _TENSORS = 10, 13  # how many of the first arguments are


def run(layer: Layer, options: Options) -> Tensor:
    if not torch.compiler.is_compiling() and has_func_transform():
        _refuse_transform()
    tensors: tuple[Any, ...] = layer[:_TENSORS]
    keeps = wants_gradient(*tensors)
    if not keeps and may_bypass(*tensors):
        out = layer.x.new_empty(layer.x.shape)
        torch_moe(layer, options, out, None)
        return out
    result: Tensor = _moe(keeps, *layer, *options)[0]
    return result


def _shortest(keeps: bool, *arguments: Any) -> Any:
    return tuple((_kernel if may_bypass(*arguments[:_TENSORS]) else _moe)(keeps, *arguments))


def _allocate(keeps: bool, layer: Layer) -> tuple[Tensor, Tensor]:
    """The result, and the projections of x that the backward pass needs. With a low-rank term, their rows are padded to
    lines of 128 bytes."""
    x, rows, columns = layer.x, layer.routing_weights.numel() if keeps else 0, 2 * layer.width
    if layer.gate_up_a is None:
        return x.new_empty(x.shape), x.new_empty((rows, columns))
    columns += layer.gate_up_a.shape[2]
    return x.new_empty(x.shape), x.new_empty_strided((rows, columns), (-(-columns // 64) * 64, 1))


def _kernel(keeps: bool, *arguments: Any) -> tuple[Tensor, ...]:
    """The result, and then all that the backward pass needs besides the inputs."""
    layer, options, copies = Layer._make(arguments[:-4]), options_in(arguments), list[Tensor]()
    result, kept = _allocate(keeps, layer)
    if keeps and layer.in_fp8:
        layer, copies = _moe_weights.quantize_for_both(layer, options)
    torch_moe(layer, options, result, kept if keeps else None)
    return result, kept, *copies


def _fake(keeps: bool, *arguments: Any) -> list[Tensor]:
    layer = Layer._make(arguments[:-4])
    copies = _moe_weights.copies_for_backward(layer, options_in(arguments)) if keeps and layer.in_fp8 else []
    return [*_allocate(keeps, layer), *copies]


def _backward_kernel(kept: list[Tensor], grad: Tensor, wanted: list[bool], *arguments: Any) -> list[Tensor]:
    gradients = allocate_gradients(kept, grad, wanted, *arguments)
    results = LayerGradients._make(in_places(gradients, wanted))
    layer = _moe_weights.with_copies(Layer._make(arguments[:-4]), kept[1:])
    torch_moe_backward(layer, options_in(arguments), kept[0], grad, results)
    return gradients


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.has_kept, *arguments = inputs
    ctx.save_for_backward(*output[1:], *arguments[:_TENSORS])
    ctx.settings = arguments[_TENSORS:]
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)  # or autograd would fill a gradient for what is kept with zeros


def _backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    if grad is None:
        return (None,) * len(ctx.needs_input_grad)
    kept, tensors = saved(ctx)
    wanted = list(ctx.needs_input_grad[1 : 1 + _DIFFERENTIABLE])
    if torch.is_grad_enabled() or is_batch(grad):
        gradients = _unfused_gradients(grad, wanted, tensors, *ctx.settings)
    else:
        if not ctx.has_kept:  # a program that was exported without gradients
            kept = list(_shortest(True, *tensors, *ctx.settings)[1:])
        fill: Any = _backward_kernel if may_bypass(*kept, grad, *tensors) else _moe_backward
        gradients = fill(kept, grad, wanted, *tensors, *ctx.settings)
    return None, *in_places(gradients, wanted), *[None] * (len(ctx.needs_input_grad) - 1 - _DIFFERENTIABLE)


def saved(ctx: Any) -> tuple[list[Tensor], list[Tensor]]:
    """What the forward pass kept, and its tensors."""
    tensors = list(ctx.saved_tensors)
    return tensors[:-_TENSORS], tensors[-_TENSORS:]


def _unfused_gradients(grad: Tensor, wanted: list[bool], tensors: list[Tensor], *settings: Any) -> list[Tensor]:
    activation, interleaved, alpha, limit, in_fp8, gate_up_layout, down_layout, *options = settings
    if in_fp8:
        raise RuntimeError("create_graph or is_grads_batched is set, but moe_experts takes neither with a recipe")
    gate = _moe_unfused.Gate(activation, alpha, limit, interleaved)
    *differentiable, ids = tensors[: _DIFFERENTIABLE + 1]
    for index, layout in ((2, gate_up_layout), (3, down_layout)):
        if layout:
            differentiable[index] = expand(differentiable[index], layout, grad.dtype).mT
    # A pattern for the fused GEMMs need not match these.
    return _moe_unfused.gradients(grad, wanted, differentiable, ids, gate, Options(*options)._replace(kernel=""))


def _refuse_transform(*_: Any) -> NoReturn:
    raise RuntimeError("moe_experts is called under torch.func, but it supports only torch.autograd's backward pass")


def _flops(keeps: bool, *arguments: Any) -> int:
    return sum(_flops_by_gemm(*arguments))


def _backward_flops(kept: list[Tensor], grad: Tensor, wanted: list[bool], *arguments: Any) -> int:
    """As autograd would count them for separate GEMMs."""
    flops = _flops_by_gemm(*arguments)
    wants_x, wants_routing, wants_gate_up, wants_down, wants_gate_up_bias, _, *factors = wanted
    passes_down = wants_x or wants_routing or wants_gate_up or wants_gate_up_bias or factors[0] or factors[1]
    to_weights = wants_gate_up, wants_down, *factors
    to_rows = wants_x, passes_down, wants_x, wants_x or factors[0], passes_down, passes_down or factors[2]
    return sum(count * (first + second) for count, first, second in zip(flops, to_weights, to_rows, strict=True))


def _flops_by_gemm(*arguments: Any) -> list[int]:
    """By both matrices, and by the four factors that follow the biases."""
    layer = Layer._make(arguments[:-4])
    down = layer.x.shape[1] * layer.width
    factors = [0 if w is None else w.shape[1] * w.shape[2] for w in arguments[6:_DIFFERENTIABLE]]
    return [2 * layer.routing_weights.numel() * size for size in (2 * down, down, *factors)]


_moe = define("_moe", f"(bool keeps, {_SCHEMA}) -> Tensor[]", _kernel, _fake)
_moe_backward = define(
    "_moe_backward",
    f"(Tensor[] kept, Tensor grad, bool[] wanted, {_SCHEMA}) -> Tensor[]",
    _backward_kernel,
    allocate_gradients,
)
differentiate("Moe", _moe, _shortest, _setup_context, _backward, _refuse_transform)
describe_gemm(_moe, lambda keeps, *arguments: (arguments[0], arguments[2], arguments[_DIFFERENTIABLE], None), _flops)
count_flops(_moe_backward, _backward_flops)
