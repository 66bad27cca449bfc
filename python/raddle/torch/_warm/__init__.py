"""The public call. It imports the rest on first use, as `accelerate` does."""

import sys
import warnings

import torch
from torch import nn

from ..._arguments import check_flag
from .._checks import FLOAT_TYPES


def warm(model: nn.Module, *, training: bool = True, dtype: torch.dtype | None = None) -> int:
    """Compiles every kernel that the model's raddle layers can need, for any number of tokens, on all cores.

    Call it after `accelerate` and after adding adapters, inside the `torch.autocast` and `options` blocks that the
    model will run in. Nothing runs on the GPU, and the model is left as it is. A model on the CPU or the meta device is
    compiled for the current GPU, or without any for sm_90. A terminal shows the progress.

    It finds `Linear`, the modules that `accelerate` swaps, packed layers, and transformers' experts with their
    adapters. It does not see raddle's functions that your own `forward` calls.

    Args:
        model: An accelerated model, or any module that is or holds raddle's layers.
        training: Whether to include the backward pass.
        dtype: The type that the parameters are cast to before use, as under FSDP's mixed precision.

    Returns:
        The number of kernels that were neither shipped nor cached.

    Raises:
        TypeError: An argument has the wrong type.
        RuntimeError: A kernel is missing, and there is no NVRTC or the cache cannot keep it.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"warm: model is a {type(model).__name__}, but it must be a torch.nn.Module")
    check_flag("warm", "training", training)
    if dtype is not None and dtype not in FLOAT_TYPES:
        raise TypeError(f"warm: dtype is {dtype!r}, but it must be float16, bfloat16, float32 or None")
    from .layers import kernels_of

    kernels = kernels_of(model, training, dtype)
    if not kernels.names():
        warnings.warn("warm: no layer of this model runs on raddle; call accelerate first", stacklevel=2)
    return kernels.compile(_show)


def _show(done: int, total: int) -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        end = "\n" if done == total else ""
        print(f"\rraddle: {done} of {total} kernels compiled", end=end, file=sys.stderr, flush=True)
