"""The loss's arguments, and a reference for it."""

import torch
from torch.nn import functional

T, H, V = 37, 24, 101
# Of the error's norm. The 16-bit types round the logits' gradient, and the sum after each chunk.
BOUNDS = {torch.float32: 2**-19, torch.float16: 2**-10, torch.bfloat16: 2**-7}


def arguments(device="cpu", dtype=torch.float32, tokens=T, hidden=H, classes=V, biased=True, size=2.0):
    """The logits have about this size. Some targets are ignored, some are likely, and one class is frequent."""
    leaves = {"x": torch.randn(tokens, hidden), "weight": torch.randn(classes, hidden) * size / hidden**0.5}
    if biased:
        leaves["bias"] = torch.randn(classes)
    leaves = {name: x.to(device, dtype).requires_grad_() for name, x in leaves.items()}
    target = torch.randint(classes, (tokens,)).to(device)
    target[::2] = (leaves["x"][::2].float() @ leaves["weight"].float().T).argmax(1)
    target[1::4], target[3::8] = 0, -100
    return leaves | {"target": target}


def stock(x, weight, target, bias=None, *, softcap=None, logit_scale=1.0, divisor=1, chunk_tokens=None, **keywords):
    """PyTorch's own operators, with the softmax in at least float32."""
    logits = functional.linear(x, weight, bias)
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32)) * logit_scale
    if softcap is not None:
        logits = softcap * torch.tanh(logits / softcap)
    loss = functional.cross_entropy(logits.reshape(-1, len(weight)), target.reshape(-1).long(), **keywords)
    return loss.view(target.shape) if keywords.get("reduction") == "none" else loss / divisor


def reference(x, weight, target, bias=None, **keywords):
    """In float64. Its gradients are rounded once."""
    return stock(x.double(), weight.double(), target, None if bias is None else bias.double(), **keywords)


def widened(given):
    """Leaves in float64, whose gradients are not rounded."""
    return {name: x.detach().double().requires_grad_() if x.requires_grad else x for name, x in given.items()}
