"""Finds a model's kernels, by calling a stand-in for each of its raddle layers in a dry run.

The library varies the number of tokens itself. The counts here are those at which Python makes other calls.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..._native import KernelSet
from .._accelerate import fp8
from .._accelerate.layers import Head
from .._accelerate.mlp import GatedMLP
from .._checks import FLOAT_TYPES
from .._linear import Linear
from .._loss import linear_cross_entropy
from .._loss_chunks import Chunks
from .._packed.holder import PackedModule
from .._packed.modules import PackedLinear, is_experts
from .stand_ins import can_stand_in, likeness, stand_in

_TOKENS = [1, 16]  # a single token's arrays have no order, so fp8 has other quantisers for them
_LOSS_TOKENS = [16, 2049, 8192]  # in one chunk, in the smallest chunks, and in the largest
_LOSS_SETTINGS: list[dict[str, Any]] = [{}, {"softcap": 30.0}, {"label_smoothing": 0.1}, {"reduction": "none"}]


class _Use(NamedTuple):
    training: bool
    dtype: torch.dtype  # of the model's activations
    has_fp8: bool


def kernels_of(model: nn.Module, training: bool, dtype: torch.dtype | None) -> KernelSet:
    gpu = next((x.device.index for x in model.parameters() if x.is_cuda), None)
    if gpu is None and torch.cuda.is_available():
        gpu = torch.cuda.current_device()
    has_fp8 = gpu is None or torch.cuda.get_device_capability(gpu) == (9, 0)
    use = _Use(training, dtype or _float_type(model), has_fp8)

    kernels = KernelSet()
    for cast in _autocast_types():
        seen = set()
        with (
            torch.inference_mode(False),
            torch.random.fork_rng(devices=[]),  # an adapter may have dropout
            torch.autocast("cpu", cast, enabled=cast is not None),
            torch.autograd.set_detect_anomaly(False),
        ):
            for module in model.modules():
                call = _call_for(module)
                if call is not None and can_stand_in(module) and (key := likeness(module)) not in seen:
                    seen.add(key)
                    kernels.add_calls(functools.partial(call, stand_in(module, dtype), use), gpu, for_any_tokens=True)
    return kernels


def _autocast_types() -> list[torch.dtype | None]:
    """None stands for no autocast. Without a GPU, PyTorch disables a block for CUDA, so such a one may mean either."""
    for device in ("cuda", "cpu"):
        if torch.is_autocast_enabled(device):
            return [torch.get_autocast_dtype(device)]
    torch.autocast_increment_nesting()
    is_in_block = torch.autocast_decrement_nesting() > 0
    return [torch.get_autocast_dtype("cuda"), None] if is_in_block and not torch.cuda.is_available() else [None]


def _call_for(module: nn.Module) -> Callable[[Any, _Use], None] | None:
    base = _base_of(module)
    if is_experts(base):
        is_ours = isinstance(base, PackedModule) or base.config._experts_implementation == "raddle"
        return _call_experts if is_ours else None
    if isinstance(module, GatedMLP):
        return _call_mlp
    if isinstance(module, Head):
        return _call_head
    return _call_linear if isinstance(module, (Linear, PackedLinear)) else None


def _base_of(module: Any) -> Any:
    """peft's adapters on experts are wrappers around them."""
    return module.get_base_layer() if hasattr(type(module), "get_base_layer") else module


def _float_type(model: nn.Module) -> torch.dtype:
    """That of its largest parameter that is neither quantised nor the float32 scales of such."""
    floats = [x for name, x in model.named_parameters() if x.dtype in FLOAT_TYPES and "scale" not in name]
    return max(floats, key=Tensor.numel).dtype if floats else torch.bfloat16


def _inputs(counts: list[int], columns: int, dtype: torch.dtype, use: _Use) -> Iterator[Tensor]:
    """Under autocast, an input may or may not have been cast already."""
    types = {dtype, use.dtype, torch.get_autocast_dtype("cpu")} if torch.is_autocast_enabled("cpu") else {dtype}
    for tokens, each in itertools.product(counts, types):
        yield torch.empty(tokens, columns, dtype=each, device="cpu")


def _passes(forward: Callable[[Tensor], Tensor], x: Tensor, module: nn.Module, use: _Use, *others: Tensor) -> None:
    with torch.no_grad():
        forward(x)
    for wants_x, is_broadcast in itertools.product((False, True), repeat=2) if use.training else ():
        leaves = [each for each in (x.requires_grad_(wants_x), *others, *module.parameters()) if each.requires_grad]
        with torch.enable_grad():
            out = forward(x)
        if out.requires_grad:
            gradient = out.new_zeros(()).expand_as(out) if is_broadcast else torch.empty_like(out)
            with torch.autocast("cpu", enabled=False):
                torch.autograd.grad(out, leaves, gradient, allow_unused=True)


def _dense_tokens(layer: Any, weight: Tensor, use: _Use) -> list[int]:
    takes_fp8 = use.has_fp8 and getattr(layer, "_raddle_recipe", None) is not None and fp8.suits(weight)
    return [*_TOKENS, fp8.least_tokens(weight)] if takes_fp8 else _TOKENS


def _call_linear(layer: Any, use: _Use) -> None:
    if isinstance(layer, PackedModule) or layer.weight.dtype in FLOAT_TYPES:
        for x in _inputs(_dense_tokens(layer, layer.weight, use), layer.in_features, layer.weight.dtype, use):
            _passes(layer.forward, x, layer, use)


def _call_mlp(mlp: Any, use: _Use) -> None:
    if mlp._raddle_roles is not None:
        down = mlp.get_submodule(mlp._raddle_roles[2])
        for x in _inputs(_dense_tokens(mlp, down.weight, use), down.out_features, down.weight.dtype, use):
            _passes(mlp.forward, x, mlp, use)


def _call_head(head: Any, use: _Use) -> None:
    """The model's own code decides whether the logits are computed, and which loss takes them."""
    if head.weight.dtype not in FLOAT_TYPES:
        return
    for x in _inputs(_TOKENS, head.in_features, head.weight.dtype, use):
        _passes(functools.partial(Linear.forward, head), x, head, use)
    for tokens, settings in itertools.product(_LOSS_TOKENS, _LOSS_SETTINGS):
        target = torch.zeros(tokens, dtype=torch.int64, device="cpu")
        given: Any = {"weight": head.weight, "target": target, "bias": head.bias, "chunk_tokens": Chunks.LARGE}
        x = torch.empty(tokens, head.in_features, dtype=head.weight.dtype, device="cpu")
        _passes(functools.partial(linear_cross_entropy, **given, **settings), x, head, use)


def _call_experts(layer: Any, use: _Use) -> None:
    experts = _base_of(layer)
    down = experts.down_proj
    counts = [*_TOKENS]
    if use.has_fp8 and getattr(experts, "_raddle_recipe", None) is not None and fp8.suits_experts(down):
        counts.append(fp8.MIN_EXPERT_TOKENS * down.shape[0])
    hidden = down.shape[2 if experts.is_transposed else 1]
    for x in _inputs(counts, hidden, down.dtype if down.dtype in FLOAT_TYPES else use.dtype, use):
        ids = torch.zeros(len(x), 1, dtype=torch.int64, device="cpu")
        for dtype, is_trained in itertools.product({x.dtype, torch.float32}, (False, True)):
            weights = torch.ones(ids.shape, dtype=dtype, device="cpu", requires_grad=is_trained)
            _passes(functools.partial(_route, layer, ids, weights), x, layer, use, weights)


def _route(layer: Any, ids: Tensor, weights: Tensor, x: Tensor) -> Tensor:
    result: Tensor = layer.forward(x, ids, weights)
    return result
