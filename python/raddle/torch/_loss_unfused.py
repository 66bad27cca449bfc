"""The head and its loss in PyTorch's own operators, for the backward passes that the kernels cannot serve."""

import torch
from torch import Tensor
from torch.nn import functional

from ._calls import Loss


def unfused_gradients(grad: Tensor, wanted: list[bool], loss: Loss) -> list[Tensor]:
    """They can be differentiated in turn, and `grad` may be a batch."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast(loss.x.device.type, enabled=False):
        # With an alias of each, a tensor that is given twice does not get its gradient twice.
        x, weight = loss.x.view_as(loss.x), loss.weight.view_as(loss.weight)
        bias = None if loss.bias is None else loss.bias.view_as(loss.bias)
        result = _unfused(loss._replace(x=x, weight=weight, bias=bias))
    inputs = [each for each, is_wanted in zip((x, weight, bias), wanted, strict=True) if is_wanted and each is not None]
    return list(torch.autograd.grad(result, inputs, grad, create_graph=create_graph))


def _unfused(loss: Loss) -> Tensor:
    """Where every target is ignored, it has the right gradient, but a mean of 0."""
    logits = functional.linear(loss.x.float(), loss.weight.float(), None if loss.bias is None else loss.bias.float())
    logits = logits * loss.logit_scale
    if loss.softcap is not None:
        logits = loss.softcap * torch.tanh(logits / loss.softcap)
    target = loss.target.long()
    is_counted, inside = target != loss.ignore_index, target.clamp(0, len(loss.weight) - 1)
    losses = functional.cross_entropy(
        logits, inside.where(is_counted, -1), ignore_index=-1, reduction="none", label_smoothing=loss.label_smoothing
    )
    losses = losses * torch.ones_like(losses).masked_fill(is_counted & (target != inside), torch.nan)
    if loss.reduction == "none":
        return losses
    divisor = is_counted.sum().clamp(min=1) if loss.reduction == "mean" else loss.divisor
    return losses.sum() if divisor is None else losses.sum() / divisor.reshape(())
