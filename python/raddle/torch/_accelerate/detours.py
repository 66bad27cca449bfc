"""Sends a fused loss's gradient through the logits after all, if a hook or `retain_grad` comes to ask for it."""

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
        self.steps = -1  # of the path, up to the last logits that are observed
        self.loss: Tensor | None = None
        self.inputs: tuple[Tensor | None, ...] = ()

    def attached(self, fused: Tensor, source: Source) -> Tensor:
        apply: Run = _Fork.apply
        return apply(fused, self, source.x, source.weight, source.bias)

    def open(self, source: Source, path: Path, logits: Tensor) -> None:
        """`logits` are the values at the end of `path`. Nothing happens unless the loss was derived from them."""
        if len(path) > self.steps and self.path[: len(path)] == path:
            self.steps, self.inputs = len(path), (source.x, source.weight, source.bias)
            self.loss = self.loss_of(folding.followed(logits, self.path[len(path) :]).float())


class _Fork(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, fused: Tensor, detour: Detour, *_: Tensor | None) -> Tensor:
        ctx.detour = detour
        ctx.set_materialize_grads(False)
        return fused.clone()  # which, unlike a view, may be changed in place

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        detour, wanted = ctx.detour, list(ctx.needs_input_grad[2:])
        if grad is None or detour.loss is None:
            return grad, None, None, None, None
        inputs = [x for x, is_wanted in zip(detour.inputs, wanted, strict=True) if is_wanted]
        gradients = torch.autograd.grad(
            detour.loss, inputs, grad.float(), retain_graph=True, create_graph=torch.is_grad_enabled()
        )
        return None, None, *in_places(list(gradients), wanted)
