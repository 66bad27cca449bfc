"""Has transformers build the model and load all that is not quantised, and checks that nothing is left over."""

import copy
import re
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn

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
    sources = {names.destination(name).key: name for name in state} if names.replaced else {}
    lists = {path: _take_list(path, state, sources, names, dtype) for path in names.replaced}
    options = keywords.model | {"use_kernels": False}  # the hub's kernels would replace forward passes
    with torch.device("cpu"):
        model, found = type(names.skeleton).from_pretrained(
            None, config=config, state_dict=state, dtype=dtype, output_loading_info=True, **options
        )
    for path, experts in lists.items():
        model.set_submodule(path, experts.eval())
    unexpected = found["unexpected_keys"]
    strays = [key for key in unexpected if not _is_spare(key, unexpected, config, keywords, is_composite)]
    faults = [f"lacks {listed(found['missing_keys'])}"] if found["missing_keys"] else []
    if strays:
        stored = {names.destination(name).key: name for name in plan.plain}
        faults.append(
            f"has {listed([stored.get(x, x) for x in strays])}, for which {type(model).__name__} has no place"
        )
    if faults:
        raise ValueError(f"the checkpoint {', and '.join(faults)}")
    return model


def _take_list(
    path: str, state: dict[str, Any], sources: dict[str, str], names: Names, dtype: torch.dtype
) -> nn.Module:
    """Loads a list of experts, which transformers would not build. `state` gets placeholders for what it does build."""
    experts: nn.Module = copy.deepcopy(names.skeleton.get_submodule(path))
    keys = {key: f"{path}.{key}" for key in experts.state_dict()}
    if missing := [key for key in keys.values() if key not in sources]:
        raise ValueError(f"the checkpoint lacks {listed(missing)}")
    experts.load_state_dict({key: state.pop(sources[x])[...].to("cpu", dtype) for key, x in keys.items()}, assign=True)
    state.update({f"{path}.{key}": _Placeholder(x.shape) for key, x in names.replaced[path].state_dict().items()})
    return experts


def listed(names: Any) -> str:
    return ", ".join(sorted(names)[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def _is_spare(key: str, unexpected: Collection[str], config: Any, keywords: Keywords, is_composite: bool) -> bool:
    """The other senses of a text model, layers that predict further tokens, and those that the caller cut off."""
    if is_composite and re.search(r"^(model\.)?\w*(vision|visual|audio|projector)\w*\.", key):
        return True
    layer = re.search(r"\blayers\.(\d+)\.", key)
    if layer is None or (beyond := int(layer[1]) - getattr(config, "num_hidden_layers", 1 << 31)) < 0:
        return False
    if "num_hidden_layers" in keywords.overrides:
        return True
    # Classes declare such a layer by default, so the files must show it too: it alone norms the next token's embedding.
    is_predictor = f"{key[: layer.end()]}enorm.weight" in unexpected
    return is_predictor and beyond < (getattr(config, "num_nextn_predict_layers", 0) or 0)
