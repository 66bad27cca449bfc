"""Has transformers build the model and load all that is not quantised, and checks that nothing is left over."""

import re
from typing import Any

import torch
from torch import Tensor

from .keywords import Keywords
from .names import Names
from .plan import Plan


class _Placeholder:
    """Stands in a state dict for a quantised weight. It becomes a parameter of one element, repeated."""

    def __init__(self, shape: torch.Size) -> None:
        self._shape = shape

    def __getitem__(self, _: object) -> "_Placeholder":
        return self

    def to(self, device: Any, dtype: torch.dtype) -> Tensor:
        return torch.full((), torch.nan, dtype=dtype, device=device).expand(self._shape)


def build(names: Names, plan: Plan, config: Any, dtype: torch.dtype, keywords: Keywords, is_composite: bool) -> Any:
    """On the CPU: given a device, transformers would reserve the memory of a 16-bit model there."""
    state = plan.plain | {key: _Placeholder(names.state[key].shape) for key in (*plan.whole, *plan.stacks)}
    options = keywords.model | {"use_kernels": False}  # the hub's kernels would replace forward passes
    with torch.device("cpu"):
        model, found = type(names.skeleton).from_pretrained(
            None, config=config, state_dict=state, dtype=dtype, output_loading_info=True, **options
        )
    strays = [key for key in found["unexpected_keys"] if not _is_spare(key, config, keywords, is_composite)]
    faults = [f"lacks {listed(found['missing_keys'])}"] if found["missing_keys"] else []
    if strays:
        stored = {names.destination(name).key: name for name in plan.plain}
        faults.append(
            f"has {listed([stored.get(x, x) for x in strays])}, for which {type(model).__name__} has no place"
        )
    if faults:
        raise ValueError(f"the checkpoint {', and '.join(faults)}")
    return model


def listed(names: Any) -> str:
    return ", ".join(sorted(names)[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def _is_spare(key: str, config: Any, keywords: Keywords, is_composite: bool) -> bool:
    """The other senses of a text model, layers that predict further tokens, and those that the caller cut off."""
    if is_composite and re.search(r"^(model\.)?\w*(vision|visual|audio|projector)\w*\.", key):
        return True
    layer = re.search(r"\blayers\.(\d+)\.", key)
    if layer is None or (beyond := int(layer[1]) - getattr(config, "num_hidden_layers", 1 << 31)) < 0:
        return False
    return "num_hidden_layers" in keywords.overrides or beyond < (getattr(config, "num_nextn_predict_layers", 0) or 0)
