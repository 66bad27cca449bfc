"""The public gated MLP: checks and autocast, in front of the operators."""

import torch
from torch import Tensor

from .._arguments import TrainingRecipe
from .._broadcast import text
from .._groups import check_float
from ._autocast import autocast
from ._checks import check_all_dense
from ._context import PLAIN, has_autocast, has_func_transform, may_bypass
from ._kinds import is_foreign, is_sharded
from ._mlp_operators import Mlp, run, run_directly, unfused
from ._moe import FLOATS, Gate, checked_gate
from ._options import current
from ._packed.weight import PackedWeight, Weight, operand_of
from ._training import check_recipe


def gated_mlp(
    x: Tensor,
    gate: Weight,
    up: Weight,
    down: Weight,
    *,
    activation: Gate = "swiglu",
    alpha: float | None = None,
    limit: float | None = None,
    recipe: TrainingRecipe | None = None,
) -> Tensor:
    """Returns `activation(x @ gate.T, x @ up.T) @ down.T`, in x's shape and type.

    For T tokens, the backward pass keeps the inputs and one [T,2I] buffer of x's type. A backward pass with
    `create_graph` or `is_grads_batched` runs the layer again unfused, or with a `recipe` raises an error. With
    DTensors, tensor subclasses, `torch.func` or forward-mode differentiation, the call runs as three `Linear` layers
    would.

    Args:
        x: [..., H]; float16, bfloat16 or float32.
        gate, up, down: [I,H], [I,H] and [H,I], as `nn.Linear` stores them. Each has x's type and any strides, or is
            packed. `gate` and `up` may be the halves of one weight.
        activation, alpha, limit: As in `moe_experts`.
        recipe: "tensor", "row" or "block" multiplies in fp8, as in `Linear`, and each pass quantises the weights for
            itself. Under "tensor" the forward pass has a scale for each row, which saves a pass for the amax. With
            `batch_invariant`, so has the backward pass. Packed weights take no recipe.

    Raises:
        TypeError, ValueError: The call was refused, and nothing was written.
    """
    weights = gate, up, down
    (gate, gate_layout), (up, up_layout), (down, down_layout) = operand_of(gate), operand_of(up), operand_of(down)
    is_direct = _is_direct(x, gate, up, down)
    if not is_direct:
        check_all_dense("gated_mlp", [("x", x), ("gate", gate), ("up", up), ("down", down)], [])
    if recipe is not None:
        check_recipe("gated_mlp", recipe)
        if gate_layout or up_layout or down_layout:
            raise ValueError(f"gated_mlp: recipe is {recipe!r}, but packed weights take none")
    alpha, limit = checked_gate("gated_mlp", activation, alpha, limit)
    if has_autocast():
        x, gate, up, down = autocast(x), autocast(gate), autocast(up), autocast(down)
    _check_types(x, gate, up, down, weights)
    _check_shapes(x, weights[0].shape, weights[1].shape, weights[2].shape)
    rank = x.dim()
    rows = x if rank == 2 else x.unsqueeze(0) if rank == 1 else x.flatten(0, -2)
    mlp = Mlp(rows, gate, up, down, activation, alpha, limit, recipe or "", gate_layout, up_layout, down_layout)
    if is_direct:
        result = run_directly(mlp, current.options)
    else:
        result = run(mlp, current.options) if _is_fused(x, gate, up, down) else unfused(mlp)
    return result if rank == 2 else result.view_as(x)


def _is_direct(x: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> bool:
    """Whether they are dense tensors on one device, which may bypass the dispatcher."""
    if not (type(x) in PLAIN and type(gate) in PLAIN and type(up) in PLAIN and type(down) in PLAIN):
        return False
    if not may_bypass(x, gate, up, down):
        return False
    device, strided = x.device, torch.strided
    for tensor in (x, gate, up, down):
        if tensor.layout is not strided or tensor.is_nested or tensor.device != device:
            return False
    return True


def _check_types(x: Tensor, gate: Tensor, up: Tensor, down: Tensor, given: tuple[Weight, ...]) -> None:
    dtype = x.dtype
    if dtype not in FLOATS:
        check_float("gated_mlp", "x", dtype)
    for name, weight, own in (("gate", gate, given[0]), ("up", up, given[1]), ("down", down, given[2])):
        if weight.dtype is not dtype and not isinstance(own, PackedWeight):
            raise TypeError(f"gated_mlp: {name} is {weight.dtype}, but it must have x's type, {dtype}, or be packed")


def _check_shapes(x: Tensor, gate: torch.Size, up: torch.Size, down: torch.Size) -> None:
    fits_x = len(gate) == 2 and x.dim() > 0 and x.shape[-1] == gate[1]
    if not (fits_x and up == gate and down == (gate[1], gate[0])):
        raise ValueError(
            f"gated_mlp: x is {text(x.shape)}, gate is {text(gate)}, up is {text(up)} and down is {text(down)}, but "
            "they must be [...,H], [I,H], [I,H] and [H,I]"
        )


def _is_fused(*tensors: Tensor) -> bool:
    """Other tensors and transforms get three linear layers, which know what to do with them."""
    is_transformed = not torch.compiler.is_compiling() and has_func_transform()
    return not (is_transformed or is_sharded(*tensors) or is_foreign(*tensors))
