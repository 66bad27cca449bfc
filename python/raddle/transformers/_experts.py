"""What transformers calls in place of an experts module's forward pass."""

import copy
import operator
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from transformers.integrations.finegrained_fp8 import ALL_FP8_EXPERTS_FUNCTIONS
from transformers.utils.import_utils import is_kernels_available

from ..torch import PackedWeight, grouped_matmul, moe_experts
from ..torch._accelerate.fp8 import is_faster_for_experts
from ..torch._autocast import autocast_type
from ..torch._checks import wants_gradient
from ..torch._context import has_autocast, has_forward_mode, has_func_transform
from ..torch._moe import FLOATS
from ..torch._moe_unfused import Gate
from ..torch._pairs import Pairs
from ..torch._probing.hooks import has_foreign_hooks
from . import _expanding, _fp8
from ._eager import Layer
from ._plans import Plan, plan_of

_NAMES = ("hidden_states", "top_k_index", "top_k_weights")
# Any other subclass may give the operators of the eager pass a meaning of its own.
_PLAIN = (nn.Parameter, Tensor, FakeTensor, FunctionalTensor, AsyncCollectiveTensor)
_HAS_FP8_KERNELS = is_kernels_available()

Both = tuple[Any, Any]  # of the first projection and of the second
_NEITHER: Both = None, None


def forward(module: Any, *arguments: Any, **keywords: Any) -> Tensor:
    tokens, keywords = _by_position(arguments, keywords)
    plan, result = _attempt(module, _NEITHER, tokens, keywords)
    if result is not None:
        return result
    return plan.eager(_as_eager(module) if "forward" in plan.eager.__code__.co_names else module, *tokens, **keywords)


def forward_adapted(module: Any, terms: Both, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Tensor | None:
    """With a `LowRank` term beside one matrix or both. None if only the eager pass, on merged weights, will do."""
    return _attempt(module, terms, *_by_position(arguments, keywords))[1]


def _by_position(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if keywords and set(keywords) == set(_NAMES[len(arguments) :]):
        return (*arguments, *[keywords[name] for name in _NAMES[len(arguments) :]]), {}
    return arguments, keywords


def _attempt(module: Any, terms: Both, tokens: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Plan, Tensor | None]:
    # Each is read once, since a parametrisation computes it anew.
    up: Any = getattr(module, "gate_up_proj" if module.has_gate else "up_proj", None)
    down: Any = getattr(module, "down_proj", None)
    plan = plan_of(module, _form(module, up, down))
    if plan.layer is None or len(tokens) != 3 or keywords or not _takes(up, down, *tokens):
        return plan, None
    result = _run(module, plan.layer, plan.gate, (up, down), terms, *tokens)
    return plan, result if result is None or result.dtype == tokens[0].dtype else result.to(tokens[0].dtype)


def _form(module: Any, up: object, down: object) -> tuple[int, int, bool, bool] | None:
    if not (isinstance(up, Tensor) and isinstance(down, Tensor) and up.ndim == down.ndim == 3):
        return None
    count, rows, columns = down.shape
    width = rows if module.is_transposed else columns
    return operator.index(count), operator.index(width), up.itemsize == 1, down.itemsize == 1


def _as_eager(module: Any) -> Any:
    """The same module, for a forward pass that calls its base class's, which would otherwise come back here."""
    twin = object.__new__(type(module))
    vars(twin).update(vars(module), config=copy.copy(module.config))
    twin.config._experts_implementation_internal = "eager"
    return twin


def _run(
    module: Any, layer: Layer, gate: Gate | None, matrices: Both, terms: Both, x: Tensor, ids: Tensor, weights: Tensor
) -> Tensor | None:
    """None if only the eager pass takes these weights."""
    (up, down), biases, scales = matrices, _NEITHER, _NEITHER
    is_adapted = terms[0] is not None or terms[1] is not None
    if module.has_bias:
        biases = module.gate_up_proj_bias if module.has_gate else module.up_proj_bias, module.down_proj_bias
        if not all(type(bias) in _PLAIN and bias.dtype in FLOATS for bias in biases):
            return None
    if up.dtype == down.dtype and up.dtype in FLOATS:
        dtype = autocast_type(down) if has_autocast() else down.dtype
        x = x if x.dtype == dtype else x.to(dtype)  # a norm may leave it wider than the weights
    elif is_adapted:
        return None
    else:
        # A checkpoint may leave one matrix unquantised. That one gets a gradient, so it cannot be fused with the other.
        if any(w.itemsize > 1 and autocast_type(w) != autocast_type(x) for w in matrices):
            return None
        if layer.trains_quantised and wants_gradient(*module.parameters()):
            return None
        scales = (
            _scales(module, "gate_up_proj" if module.has_gate else "up_proj", up),
            _scales(module, "down_proj", down),
        )
        if any(w.itemsize == 1 and scale is None for w, scale in zip(matrices, scales, strict=True)):
            return _stock_fp8(module, x, ids, weights) if up.itemsize == down.itemsize else None
        are_square = all(
            scale is not None and _fp8.is_square(w, scale) for w, scale in zip(matrices, scales, strict=True)
        )
        gate = gate if are_square and module.activation_scheme == "dynamic" else None
        up, down = up.detach(), down.detach()  # `layer` says that the eager pass gives them no gradient either

    if gate is None or layer.has_norm or has_foreign_hooks():  # which would reach the activation
        return _unfused(module, layer.has_norm, matrices, terms, scales, biases, x, ids, weights)
    has_recipe = not is_adapted and module.__dict__.get("_raddle_recipe") is not None  # from accelerate
    return moe_experts(
        x,
        ids,
        weights,
        up,
        down,
        gate_up_bias=biases[0],
        down_bias=biases[1],
        activation=gate.activation,  # type: ignore[arg-type]
        alpha=gate.alpha,
        limit=gate.limit,
        interleaved=gate.interleaved,
        recipe="block" if scales[0] is not None or (has_recipe and is_faster_for_experts(ids, down)) else None,
        gate_up_scale=scales[0],
        down_scale=scales[1],
        gate_up_low_rank=terms[0],
        down_low_rank=terms[1],
    )


def _scales(module: Any, name: str, matrices: Tensor) -> Tensor | None:
    stored: Any = getattr(module, f"{name}_scale_inv", None)
    return _fp8.scales_of(module, stored, matrices) if matrices.itemsize == 1 and type(stored) in _PLAIN else None


def _takes(up: Tensor, down: Tensor, x: Tensor, ids: Tensor, weights: Tensor) -> bool:
    return (
        type(up) in _PLAIN
        and type(down) in _PLAIN
        and type(x) in _PLAIN
        and type(ids) in _PLAIN
        and type(weights) in _PLAIN
        and x.ndim == ids.ndim == weights.ndim == 2
        and x.dtype in FLOATS
        and weights.dtype in FLOATS
        and (x.is_cuda or x.is_cpu or x.is_meta)
        and (torch.compiler.is_dynamo_compiling() or not (has_func_transform() or has_forward_mode()))
    )


def _stock_fp8(module: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor | None:
    """transformers' grouped kernels where they run, since its eager pass waits for the GPU once for each expert."""
    if not (_HAS_FP8_KERNELS and x.is_cuda and module.activation_scheme == "dynamic"):
        return None
    result: Tensor = ALL_FP8_EXPERTS_FUNCTIONS["grouped_mm"](module, x, ids, weights)
    return result


def _unfused(
    module: Any,
    has_norm: bool,
    matrices: Both,
    terms: Both,
    scales: Both,
    biases: Both,
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
) -> Tensor:
    """Two grouped GEMMs, around the module's own activation and before its own norm."""
    pairs = Pairs(ids, matrices[1].shape[0])

    def project(rows: Tensor, index: int) -> Tensor:
        w, scale, bias = matrices[index], scales[index], biases[index]
        if scale is None:
            rows, term = rows.to(x.dtype), terms[index]
            if isinstance(w, PackedWeight):
                result = _expanding.project(rows, w, pairs.ends)
                result = result if bias is None else result + bias[pairs.key_of_row()].to(result.dtype)
            else:
                result = grouped_matmul(rows, w if module.is_transposed else w.mT, offsets=pairs.ends, bias=bias)
            if term is None:
                return result
            return result + grouped_matmul(grouped_matmul(rows, term.a, offsets=pairs.ends), term.b, offsets=pairs.ends)
        static = None
        if module.activation_scheme == "static":
            static = getattr(module, _fp8.ACTIVATION_SCALES[index]).detach().float()[pairs.key_of_row()]
        rows = _fp8.project(rows.to(x.dtype), w, scale, pairs.ends, static)
        return rows if bias is None else rows + bias[pairs.key_of_row()].to(rows.dtype)

    activate = module._apply_gate if module.has_gate else module.act_fn
    rows = project(activate(project(pairs.of_tokens(x), 0)), 1)
    if has_norm:
        rows = module._apply_post_expert_norm(rows, pairs.key_of_row())
    return pairs.weighted_sum(rows, weights)
