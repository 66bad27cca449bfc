"""Sends a fused loss's gradient through the logits after all, if a hook or `retain_grad` comes to ask for it."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._library import Run, in_places
from . import folding
from .folding import Path, Source


class Detour:
    """Of one fused loss. Until it is opened, it holds neither the logits nor their source."""

    def __init__(self, path: Path, loss_of: Callable[[Tensor], Tensor]) -> None:
        self.path, self.loss_of = path, loss_of
        self.observed: dict[int, Tensor] = {}  # logits on the path, by their number of steps
        self.source: Source | None = None
        self.version = 0  # of its weight

    def attached(self, fused: Tensor, source: Source) -> Tensor:
        apply: Run = _Fork.apply
        return apply(fused, self, source.x, source.weight, source.bias)

    def open(self, source: Source, path: Path, logits: Tensor) -> None:
        """`logits` are the values at the end of `path`. Nothing happens unless the loss was derived from them."""
        if self.path[: len(path)] != path:
            return
        if all(logits is not other for other in self.observed.values()):  # a step may return its input
            self.observed[len(path)] = logits
        if self.source is None:
            self.source, self.version = source, source.weight._version

    def gradients(self, grad: Tensor, wanted: list[bool]) -> list[Tensor]:
        """Each pass computes logits of its own, since the outer pass may free the history of any others first."""
        source, create_graph = self.source, torch.is_grad_enabled()
        assert source is not None
        if source.weight._version != self.version:
            raise RuntimeError("accelerate: the head's weight was changed in place before the backward pass")
        with torch.enable_grad(), torch.autocast(source.x.device.type, enabled=False):
            (twin,) = folding.computed(source, [()])
            for steps in range(len(self.path) + 1):
                twin = folding.apply(twin, self.path[steps - 1]) if steps else twin
                twin.register_hook(functools.partial(_relay, self.observed, steps))
            loss = self.loss_of(twin.float())
        inputs = [x for x, is_wanted in zip(source[:3], wanted, strict=True) if is_wanted]
        return list(torch.autograd.grad(loss, inputs, grad.float(), create_graph=create_graph))  # type: ignore[arg-type]


def _relay(observed: dict[int, Tensor], steps: int, grad: Tensor) -> Tensor:
    """Does what autograd would, had the gradient come to the observed logits."""
    if (logits := observed.get(steps)) is None:
        return grad
    for hook in list((logits._backward_hooks or {}).values()):
        if (changed := hook(grad)) is not None:
            grad = changed
    if logits.retains_grad:
        logits.grad = grad.clone() if logits.grad is None else logits.grad + grad
    return grad


class _Fork(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, fused: Tensor, detour: Detour, *_: Tensor | None) -> Tensor:
        ctx.detour = detour
        ctx.set_materialize_grads(False)
        return fused.clone()  # which, unlike a view, may be changed in place

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        detour, wanted = ctx.detour, list(ctx.needs_input_grad[2:])
        if grad is None or detour.source is None:
            return grad, None, None, None, None
        return None, None, *in_places(detour.gradients(grad, wanted), wanted)
