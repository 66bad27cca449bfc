"""Reads checkpoints, with a file for each maker's format. `loader` has the steps, and is imported on first use."""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from transformers import PreTrainedModel


def from_pretrained(name_or_path: str | os.PathLike[str], **keywords: Any) -> "PreTrainedModel":
    """Loads a causal language model, accelerated, with its quantised weights left packed.

    It reads compressed-tensors, GPTQ, AWQ, MXFP4, Model Optimizer's NVFP4, fine-grained fp8, bitsandbytes' NF4,
    raddle's own layout and 16-bit checkpoints, without any of their makers' packages. Activations are not quantised.
    A model that raddle packed, or one that has no causal form, comes back in the class that saved it.

    Args:
        name_or_path: A folder, or a model's name on the hub.
        keywords: Those of transformers' `from_pretrained`, such as `dtype`, `device_map` for one device,
            `attn_implementation`, `revision`, or a value of the configuration.

    Raises:
        OSError: A file is missing, truncated or damaged.
        ValueError: A tensor is missing, unexpected or malformed, or raddle does not implement a setting or a keyword.
        TypeError: A keyword is unknown.
    """
    if not isinstance(name_or_path, (str, os.PathLike)):
        raise TypeError(f"from_pretrained: name_or_path is {name_or_path!r}, but it must be a string or a path")
    from . import loader

    model: PreTrainedModel = loader.load(os.fspath(name_or_path), keywords)
    return model
