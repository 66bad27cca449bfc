"""Decides which calls take a recipe's fp8. Below these sizes, quantising costs more than the faster GEMMs save."""

import torch
from torch import Tensor

MIN_TOKENS = 2048
MIN_PRODUCTS = 10**11  # tokens times a weight's elements; less is over before the host has launched the quantisers
MIN_EXTENT = 1536  # of both axes of a weight
MIN_ELEMENTS = 12_000_000  # of a weight
MIN_EXPERT_TOKENS = 2048  # of the average expert
MIN_EXPERT_EXTENT = 2048  # of both axes of an expert's down projection


def is_faster(x: Tensor, weight: Tensor) -> bool:
    """For a linear layer, or a gated MLP with this down projection.

    The tokens come last, so that a compiled graph guards on their number only if that decides.
    """
    return suits(weight) and not is_decoding(x) and x.numel() >= least_tokens(weight) * x.shape[-1]


def least_tokens(weight: Tensor) -> int:
    return max(MIN_TOKENS, -(-MIN_PRODUCTS // weight.numel()))


def suits(weight: Tensor) -> bool:
    rows, columns = weight.shape
    return min(rows, columns) >= MIN_EXTENT and rows * columns >= MIN_ELEMENTS and _has_kernels(weight.device)


def is_faster_for_experts(expert_ids: Tensor, down: Tensor) -> bool:
    return suits_experts(down) and expert_ids.numel() >= MIN_EXPERT_TOKENS * down.shape[0]


def suits_experts(down: Tensor) -> bool:
    return min(down.shape[1], down.shape[2]) >= MIN_EXPERT_EXTENT and _has_kernels(down.device)


def is_decoding(x: Tensor) -> bool:
    """Whether it holds one token of each sequence."""
    return x.dim() == 3 and x.shape[1] == 1


_capabilities: dict[torch.device, bool] = {}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _has_kernels(device: torch.device) -> bool:
    """The CPU follows an H100's decisions, so that it can check them."""
    if device not in _capabilities:
        _capabilities[device] = device.type != "cuda" or torch.cuda.get_device_capability(device) == (9, 0)
    return _capabilities[device]
