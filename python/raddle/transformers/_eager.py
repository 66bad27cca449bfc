"""Finds a module's own forward pass, and checks that it computes nothing but the layer that raddle knows.

That layer is a projection, an activation, a second projection, perhaps a norm, and the weighted sum. The check runs the
module's code on tiny stand-ins for its weights, so it also notices a feature that a later release adds.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.integrations import moe

from ..torch._probing.probes import Operators
from ..torch._probing.reads import Reader, UnwatchableError
from ._fp8 import ACTIVATION_SCALES

Forward = Callable[..., Tensor]

_HIDDEN, _WIDTH, _CHOSEN = 10, 4, 6
_SIZES = {"hidden_dim": _HIDDEN, "hidden_size": _HIDDEN, "intermediate_dim": _WIDTH, "intermediate_size": _WIDTH}
_KNOWN = {"num_experts", "has_gate", "has_bias", "is_transposed", "is_concatenated", "has_post_expert_norm", "training"}
_KNOWN |= {"_is_expert_parallel", "activation_scheme", "block_size", "_deepgemm_disabled"}


class Form(NamedTuple):
    """What a probe must know of the weights."""

    experts: int
    width: int
    is_up_quantised: bool
    is_down_quantised: bool


class Layer(NamedTuple):
    has_norm: bool
    trains_quantised: bool  # whether quantised weights or their scales get gradients


def own_forward(kind: type[nn.Module]) -> Forward:
    """The one that `use_experts_implementation` wrapped, perhaps many times, and that runs as "eager"."""
    for base in kind.__mro__:
        function: Any = vars(base).get("forward")
        while function is not None and not _is_wrapper(function):
            function = getattr(function, "__wrapped__", None)
        while _is_wrapper(function):
            function = function.__wrapped__
        if function is not None and function is not nn.Module.forward:
            forward: Forward = function
            return forward
    return moe.batched_mm_experts_forward


def _is_wrapper(function: object) -> bool:
    return getattr(function, "__globals__", None) is vars(moe) and hasattr(function, "__wrapped__")


def find_layer(reader: Reader, forward: Forward, form: Form) -> Layer:
    """Raises an exception that says why, unless raddle computes what `forward` does."""
    before = set(reader.reads)
    try:  # the activation is called as it is, so it may be anything
        layer = _compare(reader, forward, form, {"act_fn": _activation, "_apply_gate": _gate})
    except Exception:  # but `forward` may have it written out
        layer = _compare(reader, forward, form, {})
    # A setting that is switched on may matter at sizes or values that the probe does not reach.
    for key, (_, name, _, test, value) in reader.reads.items():
        if key not in before and name not in _KNOWN and test == "value" and value and value is not ...:
            raise UnwatchableError(f"it uses {name}")
    return layer


def _activation(rows: Tensor) -> Tensor:
    return functional.leaky_relu(rows, 0.3)


def _gate(both: Tensor) -> Tensor:
    g, u = both.chunk(2, -1)
    return _activation(g) * u


def _fp8_linear(
    input: Tensor,
    weight: Tensor,
    weight_scale_inv: Tensor,
    block_size: object = None,
    bias: Tensor | None = None,
    activation_scale: Tensor | None = None,
    allow_deepgemm: bool = True,
) -> Tensor:
    """In place of transformers' kernels, which need a GPU and give the weights no gradient."""
    result = input @ (weight.to(input.dtype) * weight_scale_inv).detach().mT
    result = result if activation_scale is None else result * activation_scale.detach()
    return result if bias is None else result + bias


def _without_kernels(function: Any) -> Any:
    if "fp8_linear" not in function.__code__.co_names:
        return function
    scope = function.__globals__ | {"fp8_linear": _fp8_linear}
    result = FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)
    result.__kwdefaults__ = function.__kwdefaults__
    return result


def _compare(reader: Reader, forward: Forward, form: Form, activations: dict[str, object]) -> Layer:
    generator = torch.Generator().manual_seed(0)

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float64)

    norms = []

    def norm(rows: Tensor, ids: Tensor) -> Tensor:
        norms.append(ids)
        return rows.abs() * (1 + ids.reshape(-1, 1) % 5) + 1

    tensors = _weights(reader.proxy(_without_kernels, {}), form, random)
    module = reader.proxy(_without_kernels, tensors | _SIZES | activations | {"_apply_post_expert_norm": norm})
    # Tokens of all scales show a clamp, weights of either sign a threshold, and one crowded expert a capacity.
    x = random(2 * _CHOSEN, _HIDDEN) * torch.logspace(-2, 6, 2 * _CHOSEN, dtype=torch.float64).unsqueeze(1)
    others = torch.linspace(1, form.experts - 1, _CHOSEN, dtype=torch.float64).long().repeat(2)
    ids = torch.stack([others, torch.zeros_like(others)], 1)[:, -min(2, form.experts) :]
    weights = random(*ids.shape).requires_grad_()
    # With a gradient for their input, transformers' fp8 GEMMs would reach for the real kernels.
    is_quantised = form.is_up_quantised or form.is_down_quantised
    x.requires_grad_(not is_quantised)
    leaves = {"x": x, "the routing weights": weights} | tensors
    for name, tensor in tensors.items():
        tensor.requires_grad_(not is_quantised or tensor.itemsize == 1 or "scale" in name)
    leaves = {name: x for name, x in leaves.items() if x.requires_grad}

    with Operators():
        got = forward(module, x, ids, weights)
    layer = Layer(bool(norms), False)
    want = _reference(module, x, ids, weights, layer.has_norm)
    size = want.detach().norm(dim=1, keepdim=True) + 1e-9
    if got.shape != want.shape or not ((got - want).abs() <= 1e-5 * size).all():
        raise ValueError("its result differs")
    cotangent = random(*want.shape) / size
    gradients = [torch.autograd.grad(y, list(leaves.values()), cotangent, allow_unused=True) for y in (got, want)]
    for name, theirs, ours in zip(leaves, *gradients, strict=True):
        if ours is None:
            layer = layer._replace(trains_quantised=layer.trains_quantised or theirs is not None)
        elif theirs is None or not (theirs - ours).norm() <= 1e-4 * ours.norm():
            raise ValueError(f"its gradient of {name} differs")
    return layer


def _weights(module: Any, form: Form, random: Callable[..., Tensor]) -> dict[str, Tensor]:
    tensors = {}
    up = ("gate_up_proj", 2 * _WIDTH) if module.has_gate else ("up_proj", _WIDTH)
    for name, rows, columns, is_quantised in (
        (*up, _HIDDEN, form.is_up_quantised),
        ("down_proj", _HIDDEN, _WIDTH, form.is_down_quantised),
    ):
        matrices = random(form.experts, *((columns, rows) if module.is_transposed else (rows, columns)))
        tensors[name] = matrices.to(torch.float8_e4m3fn) if is_quantised else matrices
        tensors[f"{name}_scale_inv"] = random(form.experts, 1, 1).exp().float()
        if module.has_bias:
            tensors[f"{name}_bias"] = random(form.experts, rows)
    return tensors | {name: random(form.experts).exp().float() for name in ACTIVATION_SCALES}


def _reference(module: Any, x: Tensor, ids: Tensor, weights: Tensor, has_norm: bool) -> Tensor:
    experts = ids.flatten()

    def project(rows: Tensor, name: str, activation_scale: str) -> Tensor:
        matrices = getattr(module, name)
        if matrices.itemsize == 1:
            matrices = (matrices.double() * getattr(module, f"{name}_scale_inv")).detach()
            if module.activation_scheme == "static":
                matrices = matrices * getattr(module, activation_scale).detach().view(-1, 1, 1)
        rows = torch.bmm(rows.unsqueeze(1), (matrices if module.is_transposed else matrices.mT)[experts]).squeeze(1)
        if module.has_bias:
            rows = torch.add(rows, getattr(module, f"{name}_bias")[experts])
        return rows

    name, activate = ("gate_up_proj", module._apply_gate) if module.has_gate else ("up_proj", module.act_fn)
    rows = activate(project(x.repeat_interleave(ids.shape[1], 0), name, ACTIVATION_SCALES[0]))
    rows = project(rows, "down_proj", ACTIVATION_SCALES[1])
    rows = module._apply_post_expert_norm(rows, experts) if has_norm else rows
    return torch.sum(rows.view(*ids.shape, -1) * weights.unsqueeze(2), 1)
