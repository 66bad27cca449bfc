"""The public head and loss: checks, autocast and the tokens' axes, in front of the operators."""

import math
import numbers
from typing import Literal

import torch
from torch import Tensor

from .._broadcast import text
from .._groups import check_float, check_integer
from ._autocast import autocast
from ._calls import Loss
from ._checks import INDEX_TYPES, check_all_dense, scalar, wants_gradient
from ._kinds import is_sharded
from ._loss_chunks import Chunks
from ._loss_operators import NAME, run
from ._moe import FLOATS
from ._options import current

_REDUCTIONS = ("mean", "sum", "none")


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    *,
    bias: Tensor | None = None,
    ignore_index: int = -100,
    reduction: Literal["mean", "sum", "none"] = "mean",
    label_smoothing: float = 0.0,
    softcap: float | None = None,
    logit_scale: float = 1.0,
    divisor: float | Tensor | None = None,
    chunk_tokens: int | None = None,
) -> Tensor:
    """Returns `cross_entropy(linear(x, weight, bias), target)` in float32, without ever holding all the logits.

    The logits are never rounded to 16 bits, and no gradient is skipped or approximated. If every target is ignored, the
    mean is NaN and the gradients are zero, as in PyTorch.

    The forward pass usually computes the gradients while it has the logits, so evaluate under `torch.no_grad()`. The
    backward pass then only scales them. That is free in eager mode if the incoming gradient is 1. Any other value costs
    a pass over the gradients and a second rounding, which `divisor` avoids. The backward pass computes the logits again
    for float16, whose gradients would underflow without a `GradScaler`'s factor, for "none" with a trainable head, and
    when it runs a second time under `retain_graph`.

    A backward pass with `create_graph` or `is_grads_batched` runs the loss again unfused, and holds all the logits.
    `torch.func`, forward-mode differentiation and DTensors raise an error.

    Args:
        x: [..., H]; float16, bfloat16 or float32, with any strides.
        weight: [V,H], of x's type.
        target: x's shape without H; int32 or int64. It is not shifted, and the host never reads it. A target outside 0
            to V - 1 that is not `ignore_index` makes the loss and the gradients NaN, without a device assertion.
        bias: [V], of any of the float types. An element of minus infinity rules its class out.
        ignore_index, label_smoothing: As in `torch.nn.functional.cross_entropy`.
        reduction: Likewise. "none" returns target's shape: each token's negated log-probability, or 0 if it is ignored.
        softcap: The logits become `softcap * tanh(logits / softcap)`.
        logit_scale: Multiplies the logits, bias included, before the cap.
        divisor: A number or a tensor of one element that divides a "sum". When you accumulate gradients, pass the token
            count of the whole batch.
        chunk_tokens: How many tokens' logits are held at once. Every chunk reads the weight twice and updates its whole
            gradient, so larger chunks are faster. By default a chunk has up to 1,024 tokens, or more if its logits fit
            in 256 MiB or in half the weight's size. More than 1,024 tokens make 2 to 32 chunks, unless all their logits
            fit in 32 MiB.

    Raises:
        TypeError, ValueError: The call was refused.
    """
    _check_tensors(x, weight, target, bias)
    x, weight = autocast(x), autocast(weight)
    _check_types(x, weight, target, bias)
    if not (isinstance(reduction, str) and reduction in _REDUCTIONS):
        raise ValueError(f"{NAME}: reduction is {reduction!r}, but it must be one of {_REDUCTIONS}")
    is_flat = x.ndim == 2
    loss = Loss(
        x if is_flat else x.reshape(target.numel(), x.shape[-1]),
        weight,
        bias,
        target if is_flat else target.reshape(target.numel()),
        None if divisor is None else _checked_divisor(divisor, reduction, x),
        reduction,
        _integer("ignore_index", ignore_index, -(2**63)),
        *_checked_numbers(label_smoothing, softcap, logit_scale),
        _checked_chunks(chunk_tokens),
    )
    result = run(loss, current.options)
    return result if is_flat or reduction != "none" else result.reshape(target.shape)


def _check_tensors(x: Tensor, weight: Tensor, target: Tensor, bias: Tensor | None) -> None:
    check_all_dense(NAME, [("x", x), ("weight", weight), ("target", target)], [("bias", bias)])
    if is_sharded(x, weight, target, bias):
        raise TypeError(f"{NAME}: an argument is a DTensor, but all must be local; use full_tensor() or to_local()")
    if x.ndim == 0 or weight.ndim != 2 or weight.shape[1] != x.shape[-1] or weight.shape[0] == 0:
        raise ValueError(
            f"{NAME}: x is {text(x.shape)} and weight is {text(weight.shape)}, but they must be [..., H] and [V,H], "
            "with at least one class"
        )
    if target.shape != x.shape[:-1]:
        raise ValueError(
            f"{NAME}: target is {text(target.shape)} and x is {text(x.shape)}, but target must have x's shape without "
            "its last axis"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(
            f"{NAME}: bias is {text(bias.shape)}, but it must have one element for each of weight's rows "
            f"({weight.shape[0]})"
        )


def _check_types(x: Tensor, weight: Tensor, target: Tensor, bias: Tensor | None) -> None:
    for name, tensor in (("x", x), ("bias", bias)):
        if tensor is not None and tensor.dtype not in FLOATS:
            check_float(NAME, name, tensor.dtype)
    if weight.dtype != x.dtype:
        raise TypeError(f"{NAME}: weight is {weight.dtype}, but it must have x's type, {x.dtype}")
    if target.dtype not in INDEX_TYPES:
        check_integer(NAME, "target", target.dtype)


def _checked_divisor(divisor: object, reduction: str, x: Tensor) -> Tensor:
    """A tensor, so that a compiled graph serves every value."""
    if reduction != "sum":
        raise ValueError(f"{NAME}: divisor is given and reduction is {reduction!r}, but only 'sum' takes a divisor")
    if wants_gradient(divisor):
        raise ValueError(f"{NAME}: divisor requires a gradient, but it gets none; divide the loss by it instead")
    value = scalar(NAME, "divisor", divisor, x, "x")
    return value if isinstance(value, Tensor) else x.new_ones((), dtype=torch.float32) * value


def _checked_numbers(
    label_smoothing: object, softcap: object, logit_scale: object
) -> tuple[float, float | None, float]:
    smoothing, scale = _real("label_smoothing", label_smoothing), _real("logit_scale", logit_scale)
    cap = None if softcap is None else _real("softcap", softcap)
    if not 0 <= smoothing <= 1:
        raise ValueError(f"{NAME}: label_smoothing is {smoothing}, but it must be from 0 to 1")
    if cap is not None and not 2.0**-120 <= cap <= 2.0**120:
        raise ValueError(f"{NAME}: softcap is {cap}, but it must be None or positive, from 2^-120 to 2^120")
    if not -math.inf < scale < math.inf:
        raise ValueError(f"{NAME}: logit_scale is {scale}, but it must be finite")
    return smoothing, cap, scale


def _checked_chunks(chunk_tokens: object) -> int:
    if chunk_tokens is Chunks.LARGE:
        return Chunks.LARGE.value
    return 0 if chunk_tokens is None else _integer("chunk_tokens", chunk_tokens, 1)


def _real(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, (float, int, numbers.Real)):
        raise TypeError(f"{NAME}: {name} is {value!r}, but it must be a float")
    return float(value)


def _integer(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, numbers.Integral)):
        raise TypeError(f"{NAME}: {name} is {value!r}, but it must be an int")
    if not least <= int(value) < 2**63:
        raise ValueError(f"{NAME}: {name} is {value}, but it must be from {least} to 2^63 - 1")
    return int(value)
