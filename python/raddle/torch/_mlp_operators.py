"""The operators of the gated MLP, and its derivative."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._native import torch_mlp, torch_mlp_backward
from .._options import Options
from ._checks import wants_gradient
from ._context import may_bypass
from ._library import OPTIONS, allocate_gradients, define, differentiate, in_places, is_batch, options_in, recorder
from ._linear import linear
from ._moe_unfused import Gate
from ._options import current
from ._packed.layout import sides_of
from ._packed.operators import product
from ._tools import count_flops, describe_gemm

_SCHEMA = (
    "Tensor x, Tensor gate, Tensor up, Tensor down, str activation, float alpha, float limit, str recipe, "
    f"int[] gate_layout, int[] up_layout, int[] down_layout, {OPTIONS}"
)
_TENSORS = 4  # how many of the first arguments are


class Mlp(NamedTuple):
    """The native module reads each field by its name. `x` is a matrix, and no recipe is an empty string.

    A weight with a layout is the bytes of a packed one.
    """

    x: Tensor
    gate: Tensor
    up: Tensor
    down: Tensor
    activation: str
    alpha: float
    limit: float
    recipe: str
    gate_layout: list[int]
    up_layout: list[int]
    down_layout: list[int]

    @property
    def width(self) -> int:
        return sides_of(self.gate_layout)[0] if self.gate_layout else self.gate.shape[0]


class MlpGradients(NamedTuple):
    """None for one that is not wanted."""

    x: Tensor | None
    gate: Tensor | None
    up: Tensor | None
    down: Tensor | None


def run(mlp: Mlp, options: Options) -> Tensor:
    result: Tensor = _mlp(wants_gradient(mlp.x, mlp.gate, mlp.up, mlp.down), *mlp, *options)[0]
    return result


def run_directly(mlp: Mlp, options: Options) -> Tensor:
    """For tensors that may bypass the dispatcher."""
    if torch.is_grad_enabled() and wants_gradient(mlp.x, mlp.gate, mlp.up, mlp.down):
        return _record(True, *mlp, *options)[0]
    result = _result_like(mlp.x)
    torch_mlp(mlp, options, result, None)
    return result


def unfused(mlp: Mlp) -> Tensor:
    def project(x: Tensor, weight: Tensor, layout: list[int]) -> Tensor:
        if layout:
            return product(x, weight, None, layout, False, current.options)
        return linear(x, weight, None, mlp.recipe or None)

    both = torch.cat([project(mlp.x, mlp.gate, mlp.gate_layout), project(mlp.x, mlp.up, mlp.up_layout)], 1)
    hidden = Gate(mlp.activation, mlp.alpha, mlp.limit, False).apply(both.float())
    return project(hidden.to(both.dtype), mlp.down, mlp.down_layout)


def _result_like(x: Tensor) -> Tensor:
    return torch.empty_like(x, memory_format=torch.contiguous_format)  # in half the time of `new_empty`


def _allocate(keeps: bool, *arguments: Any) -> tuple[Tensor, Tensor]:
    """The result, and the gate and up projections that the backward pass needs."""
    mlp = Mlp._make(arguments[:-4])
    return _result_like(mlp.x), mlp.x.new_empty(mlp.x.shape[0] if keeps else 0, 2 * mlp.width)


def _kernel(keeps: bool, *arguments: Any) -> tuple[Tensor, Tensor]:
    result, kept = _allocate(keeps, *arguments)
    torch_mlp(Mlp._make(arguments[:-4]), options_in(arguments), result, kept if keeps else None)
    return result, kept


def _shortest(keeps: bool, *arguments: Any) -> Any:
    return (_kernel if may_bypass(*arguments[:_TENSORS]) else _mlp)(keeps, *arguments)


def _backward_kernel(kept: Tensor, grad: Tensor, wanted: list[bool], *arguments: Any) -> list[Tensor]:
    gradients = allocate_gradients(kept, grad, wanted, *arguments)
    results = MlpGradients._make(in_places(gradients, wanted))
    torch_mlp_backward(Mlp._make(arguments[:-4]), options_in(arguments), kept, grad, results)
    return gradients


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.has_kept, ctx.settings = inputs[0], inputs[1 + _TENSORS :]
    ctx.save_for_backward(output[1], *inputs[1 : 1 + _TENSORS])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _run_and_keep(ctx: Any, *inputs: Any) -> Any:
    output = _kernel(*inputs)
    _setup_context(ctx, inputs, output)
    return output


def _backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if grad is None:
        return (None,) * len(ctx.needs_input_grad)
    kept, *tensors = ctx.saved_tensors
    arguments, wanted = (*tensors, *ctx.settings), list(ctx.needs_input_grad[1 : 1 + _TENSORS])
    if torch.is_grad_enabled() or is_batch(grad):
        gradients = _unfused_gradients(grad, wanted, Mlp._make(arguments[:-4]))
    else:
        kept = kept if ctx.has_kept else _shortest(True, *arguments)[1]  # if it was exported without gradients
        fill: Any = _backward_kernel if may_bypass(kept, grad, *tensors) else _mlp_backward
        gradients = fill(kept, grad, wanted, *arguments)
    return None, *in_places(gradients, wanted), *[None] * len(ctx.settings)


def _unfused_gradients(grad: Tensor, wanted: list[bool], mlp: Mlp) -> list[Tensor]:
    if mlp.recipe:
        raise RuntimeError("create_graph or is_grads_batched is set, but gated_mlp takes neither with a recipe")
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # With an alias of each, a tensor that is given twice does not get its gradient twice.
        aliases = [x.view_as(x) for x in (mlp.x, mlp.gate, mlp.up, mlp.down)]
        result = unfused(Mlp._make([*aliases, *mlp[_TENSORS:]]))
    inputs = [x for x, is_wanted in zip(aliases, wanted, strict=True) if is_wanted]
    return list(torch.autograd.grad(result, inputs, grad, create_graph=create_graph))


def _refuse_transform(*_: Any) -> tuple[Tensor, int]:
    raise RuntimeError("a traced gated_mlp is under torch.func, but it supports only torch.autograd's backward pass")


def _flops_of_one(*arguments: Any) -> int:
    mlp = Mlp._make(arguments[:-4])
    return 2 * mlp.x.numel() * mlp.width


def _backward_flops(kept: Tensor, grad: Tensor, wanted: list[bool], *arguments: Any) -> int:
    """x's gradient takes two GEMMs. All but down's pass through one more."""
    return _flops_of_one(*arguments) * (wanted[0] + sum(wanted) + any(wanted[:3]))


_mlp = define("_mlp", f"(bool keeps, {_SCHEMA}) -> (Tensor, Tensor)", _kernel, _allocate)
_mlp_backward = define(
    "_mlp_backward",
    f"(Tensor kept, Tensor grad, bool[] wanted, {_SCHEMA}) -> Tensor[]",
    _backward_kernel,
    allocate_gradients,
)
differentiate("Mlp", _mlp, _shortest, _setup_context, _backward, _refuse_transform)
_record = recorder("Mlp", _run_and_keep, _backward)
describe_gemm(
    _mlp,
    lambda keeps, x, gate, *_: (x, gate.t(), None, None),
    lambda keeps, *arguments: 3 * _flops_of_one(*arguments),
)
count_flops(_mlp_backward, _backward_flops)
