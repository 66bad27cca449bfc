"""The public experts layer: checks, autocast and the weights' order, in front of the operators."""

import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from .._arguments import check_flag, check_fp8
from .._broadcast import text
from .._groups import check_axes, check_float, check_integer
from .._scaled import blocks_in, is_scale_type
from ._autocast import autocast
from ._calls import Layer
from ._checks import INDEX_TYPES, check_all_dense, wants_gradient
from ._moe_operators import run
from ._options import current
from ._packed.weight import PackedWeight, Weight, operand_of

Gate = Literal["swiglu", "geglu", "geglu_tanh", "clamped_swiglu", "limited_swiglu"]

_GATES = ("swiglu", "geglu", "geglu_tanh", "clamped_swiglu", "limited_swiglu")
FLOATS = (torch.bfloat16, torch.float16, torch.float32)
_TAKES = {"alpha": ("clamped_swiglu",), "limit": ("clamped_swiglu", "limited_swiglu")}


def moe_experts(
    x: Tensor,
    expert_ids: Tensor,
    routing_weights: Tensor,
    gate_up: Weight,
    down: Weight,
    *,
    gate_up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    activation: Gate = "swiglu",
    alpha: float | None = None,
    limit: float | None = None,
    interleaved: bool = False,
    recipe: Literal["block"] | None = None,
    gate_up_scale: Tensor | None = None,
    down_scale: Tensor | None = None,
    gate_up_low_rank: tuple[Tensor, Tensor] | None = None,
    down_low_rank: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    """Returns [T,H]: the sum over j, in order, of `routing_weights[t, j]` times expert `expert_ids[t, j]` of `x[t]`.

    There are T tokens of width H, and each chooses k of E experts of width I. An expert is a gated MLP, whose
    activation joins its gate g and its up projection u in one of these ways:

    - "swiglu" is `silu(g) * u`.
    - "geglu" and "geglu_tanh" are `gelu(g) * u`, exact or by tanh.
    - "clamped_swiglu" is gpt-oss's `g * sigmoid(alpha * g) * (u + 1)`, where g and `abs(u)` are at most `limit`.
    - "limited_swiglu" is DeepSeek-V4's `silu(g) * u`, with the same clamps.

    Every float argument gets a gradient if it needs one, except packed and fp8 weights and their scales. The backward
    pass keeps the inputs and one [T k, 2I] buffer of x's type, with r more columns for a `gate_up_low_rank`. With a
    `recipe` it also keeps an fp8 copy of each float matrix. A backward pass with `create_graph` or `is_grads_batched`
    runs the layer again unfused, or with a `recipe` raises an error. `torch.func` and forward-mode differentiation
    raise an error. Autocast casts `x`, float weights and low-rank factors.

    Args:
        x: [T,H]; float16, bfloat16 or float32. The result has its type.
        expert_ids: [T,k]; int32 or int64. The host never reads them. An id outside 0 to E - 1 adds nothing, and its
            routing weight's gradient is zero.
        routing_weights: [T,k], of any of the float types.
        gate_up, down: [E,2I,H] and [E,H,I], or [E,H,2I] and [E,I,H]; of x's type, with any strides. Either may be
            packed, in the first of those orders.
        gate_up_bias, down_bias: [E,2I] and [E,H], of any of the float types.
        activation: One of the names above.
        alpha, limit: For "clamped_swiglu" they are 1.702 and 7 by default. "limited_swiglu" needs a limit. An
            activation refuses a value that it does not use.
        interleaved: Gate and up take turns along 2I. Otherwise the gate is the first half.
        recipe: "block" multiplies in fp8, in the backward pass too. Float weights are quantised in each call. Packed
            weights take no recipe.
        gate_up_scale, down_scale: For weights that are fp8 already, which need `recipe="block"`: a scale for each
            128x128, in the weights' order of axes. They are float32, or a narrower type such as float8_e8m0fnu.
        gate_up_low_rank, down_low_rank: A pair (a, b) of [E,K,r] and [E,r,N], of x's type, for a matrix W with K inputs
            and N outputs. An expert then computes `x @ W + (x @ a) @ b`, as in LoRA. They take no recipe.

    Raises:
        TypeError, ValueError: The call was refused, and nothing was written.
    """
    settings = activation, alpha, limit, interleaved, recipe
    experts = Experts(
        gate_up, down, gate_up_bias, down_bias, *settings, gate_up_scale, down_scale, gate_up_low_rank, down_low_rank
    )
    return run(checked("moe_experts", x, expert_ids, routing_weights, experts), current.options)


class Experts(NamedTuple):
    """The arguments of `moe_experts` after the routing, as they were given."""

    gate_up: Weight
    down: Weight
    gate_up_bias: Tensor | None = None
    down_bias: Tensor | None = None
    activation: str = "swiglu"
    alpha: float | None = None
    limit: float | None = None
    interleaved: bool = False
    recipe: str | None = None
    gate_up_scale: Tensor | None = None
    down_scale: Tensor | None = None
    gate_up_low_rank: tuple[Tensor, Tensor] | None = None
    down_low_rank: tuple[Tensor, Tensor] | None = None


def checked(operation: str, x: Tensor, expert_ids: Tensor, routing_weights: Tensor, experts: Experts) -> Layer:
    tokens = [("x", x, "TH"), ("expert_ids", expert_ids, "Tk"), ("routing_weights", routing_weights, "Tk")]
    biases = [("gate_up_bias", experts.gate_up_bias), ("down_bias", experts.down_bias)]
    (gate_up, gate_up_layout), (down, down_layout) = operand_of(experts.gate_up), operand_of(experts.down)
    check_all_dense(
        operation,
        [*[argument[:2] for argument in tokens], ("gate_up", gate_up), ("down", down)],
        [*biases, ("gate_up_scale", experts.gate_up_scale), ("down_scale", experts.down_scale)],
    )
    # The shared checks word the refusals, but take longer than a small layer's launches.
    pairs = expert_ids.shape
    if not (x.ndim == len(pairs) == 2 and routing_weights.shape == pairs and x.shape[0] == pairs[0]):
        check_axes(operation, tokens)
    if expert_ids.dtype not in INDEX_TYPES:
        check_integer(operation, "expert_ids", expert_ids.dtype)
    x = autocast(x)
    for name, tensor in [("x", x), ("routing_weights", routing_weights), *biases]:
        if tensor is not None and tensor.dtype not in FLOATS:
            check_float(operation, name, tensor.dtype)
    alpha, limit = checked_gate(operation, experts.activation, experts.alpha, experts.limit)
    recipe = experts.recipe
    if recipe is not None and not (isinstance(recipe, str) and recipe == "block"):
        raise ValueError(f"{operation}: recipe is {recipe!r}, but it must be 'block' or None")
    check_flag(operation, "interleaved", experts.interleaved)

    is_logical = _is_logical(operation, x, experts.gate_up, experts.down)
    gate_up, gate_up_scale = _weights(
        operation, "gate_up", experts.gate_up, experts.gate_up_scale, x, recipe, is_logical
    )
    down, down_scale = _weights(operation, "down", experts.down, experts.down_scale, x, recipe, is_logical)
    count, width, columns = experts.down.shape[0], experts.down.shape[1 if is_logical else 2], x.shape[1]
    _check_shape(operation, "gate_up_bias", experts.gate_up_bias, (count, 2 * width), "[E,2I]")
    _check_shape(operation, "down_bias", experts.down_bias, (count, columns), "[E,H]")
    settings = experts.activation, experts.interleaved, alpha, limit, recipe is not None, gate_up_layout, down_layout
    first = _factors(operation, "gate_up_low_rank", experts.gate_up_low_rank, (count, columns, 2 * width), x, recipe)
    second = _factors(operation, "down_low_rank", experts.down_low_rank, (count, width, columns), x, recipe)
    differentiable = x, routing_weights, gate_up, down, experts.gate_up_bias, experts.down_bias, *first, *second
    return Layer(*differentiable, expert_ids, gate_up_scale, down_scale, *settings)


def checked_gate(operation: str, activation: str, alpha: float | None, limit: float | None) -> tuple[float, float]:
    """Returns alpha and limit."""
    if not (isinstance(activation, str) and activation in _GATES):
        raise ValueError(f"{operation}: activation is {activation!r}, but it must be one of {_GATES}")
    for name, value in (("alpha", alpha), ("limit", limit)):
        if value is not None and (not isinstance(value, (int, float)) or isinstance(value, bool)):
            raise TypeError(f"{operation}: {name} is {value!r}, but it must be a float or None")
        if value is not None and activation not in _TAKES[name]:
            owners = " or ".join([repr(gate) for gate in _TAKES[name]])
            raise ValueError(f"{operation}: {name} is {value}, but only {owners} has one, not {activation!r}")
    if activation == "limited_swiglu" and limit is None:
        raise ValueError(f"{operation}: limit is None, but 'limited_swiglu' needs one")
    alpha = 1.702 if alpha is None else float(alpha)
    limit = 7.0 if limit is None else float(limit)
    if not -math.inf < alpha < math.inf:
        raise ValueError(f"{operation}: alpha is {alpha}, but it must be finite")
    if not limit >= 0:
        raise ValueError(f"{operation}: limit is {limit}, but it must be 0 or more")
    return alpha, limit


def _is_logical(operation: str, x: Tensor, gate_up: Weight, down: Weight) -> bool:
    """Whether the summed axes come first. Both orders fit only if H and I are 0."""
    if len(down.shape) == 3 and down.shape[0] > 0:
        count, rows, columns = down.shape
        if rows == x.shape[1] and gate_up.shape == (count, 2 * columns, rows):
            return False
        if columns == x.shape[1] and gate_up.shape == (count, columns, 2 * rows):
            return True
    raise ValueError(
        f"{operation}: gate_up is {text(gate_up.shape)} and down is {text(down.shape)}, but they must be [E,2I,H] and "
        f"[E,H,I], or [E,H,2I] and [E,I,H], with x's H of {x.shape[1]} and at least one expert"
    )


def _weights(
    operation: str, name: str, values: Weight, scale: Tensor | None, x: Tensor, recipe: str | None, is_logical: bool
) -> tuple[Tensor, Tensor | None]:
    """In logical order, or packed."""
    if isinstance(values, PackedWeight):
        if recipe is not None or scale is not None:
            raise ValueError(f"{operation}: {name} is packed, so it takes neither a recipe nor {name}_scale")
        if is_logical:
            raise ValueError(
                f"{operation}: {name} is {text(values.shape)}, but packed weights must be [E,2I,H] and [E,H,I]"
            )
        return values._data, None
    if scale is None:
        values = values if values.itemsize == 1 else autocast(values)
        if values.dtype != x.dtype:
            raise TypeError(
                f"{operation}: {name} is {values.dtype}, but it must have x's type, {x.dtype}, or be fp8 and come "
                f"with {name}_scale"
            )
        return values if is_logical else values.mT, None
    if recipe is None:
        raise ValueError(f"{operation}: {name}_scale is given and recipe is None, but scales need recipe='block'")
    check_fp8(operation, f"{name}, which has a scale,", values.dtype)
    if not is_scale_type(scale.dtype):
        raise TypeError(f"{operation}: {name}_scale is {scale.dtype}, but it must be float32 or a narrower float")
    count, rows, columns = values.shape
    blocks = (count, blocks_in(rows), blocks_in(columns))
    _check_shape(operation, f"{name}_scale", scale, blocks, f"one for each 128x128 of {name}")
    if wants_gradient(values, scale):
        raise ValueError(f"{operation}: {name} or its scale requires a gradient, but fp8 weights get none; detach them")
    return (values, scale.float()) if is_logical else (values.mT, scale.float().mT)


def _factors(
    operation: str, name: str, term: object, shape: tuple[int, int, int], x: Tensor, recipe: str | None
) -> tuple[Tensor | None, Tensor | None]:
    """`shape` is the weights', in logical order."""
    if term is None:
        return None, None
    if not (isinstance(term, (tuple, list)) and len(term) == 2):
        given = type(term).__name__ + (f" of {len(term)}" if isinstance(term, (tuple, list)) else "")
        raise TypeError(f"{operation}: {name} is a {given}, but it must be a pair of tensors or None")
    if recipe is not None:
        raise ValueError(f"{operation}: {name} is given and recipe is {recipe!r}, but a recipe takes no low-rank term")
    check_all_dense(operation, [("x", x), (f"{name}[0]", term[0]), (f"{name}[1]", term[1])], [])
    a, b = autocast(term[0]), autocast(term[1])
    if not a.dtype == b.dtype == x.dtype:
        raise TypeError(f"{operation}: {name} is {a.dtype} and {b.dtype}, but it must have x's type, {x.dtype}")
    count, k, n = shape
    if not (a.ndim == 3 and a.shape[:2] == (count, k) and b.shape == (count, a.shape[2], n)):
        raise ValueError(
            f"{operation}: {name} is {text(a.shape)} and {text(b.shape)}, but it must be [E,K,r] and [E,r,N], where "
            f"[E,K,N] is {text(shape)}"
        )
    return a, b


def _check_shape(operation: str, name: str, tensor: Tensor | None, shape: tuple[int, ...], rule: str) -> None:
    if tensor is not None and tensor.shape != shape:
        raise ValueError(f"{operation}: {name} is {text(tensor.shape)}, but it must be {text(shape)}: {rule}")
