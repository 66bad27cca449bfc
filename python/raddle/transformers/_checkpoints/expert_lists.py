"""Experts, such as Llama 4's, whose class cannot run packed. Makers quantise a list of MLPs in its place."""

import re
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
from transformers.quantizers.base import MODULES_TO_PATCH_FOR_QUANTIZATION


def swap_in(skeleton: Any, names: Iterable[str]) -> dict[str, nn.Module]:
    """Does so if the tensors of these names hold experts singly. Returns the modules that it replaced, by path."""
    if not any(re.search(r"\.experts\.\d+\.", name) for name in names):
        return {}
    lists: dict[str, Any] = MODULES_TO_PATCH_FOR_QUANTIZATION
    replaced = {path: module for path, module in skeleton.named_modules() if type(module).__name__ in lists}
    with torch.device("meta"):
        for path, module in replaced.items():
            skeleton.set_submodule(path, lists[type(module).__name__]["module_name"](skeleton.config.get_text_config()))
    return replaced
