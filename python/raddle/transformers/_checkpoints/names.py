"""Where a checkpoint's tensors go in the model, by transformers' own tables."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from torch import Tensor, nn
from transformers import core_model_loading as loading
from transformers.conversion_mapping import get_model_conversion_mapping

from . import expert_lists


class Destination(NamedTuple):
    key: str  # in the model's state dict, unless the model has no place for the tensor
    expert: int | None = None  # if it is stored singly
    part: int = 0  # of an expert's, such as gate and up
    parts: int = 1
    is_converted: bool = False  # in some other way, such as by splitting


class Names:
    """`skeleton` is the model on the meta device, and `stored` has the names in the files."""

    def __init__(self, skeleton: Any, stored: Iterable[str]) -> None:
        self.skeleton = skeleton
        self.replaced = expert_lists.swap_in(skeleton, stored)
        self.state: dict[str, Tensor] = skeleton.state_dict()
        transforms = get_model_conversion_mapping(skeleton)
        self._renamings = [x for x in transforms if isinstance(x, loading.WeightRenaming)]
        self._converters = [x for x in transforms if isinstance(x, loading.WeightConverter)]

    def destination(self, name: str) -> Destination:
        prefix = self.skeleton.base_model_prefix
        key, pattern = loading.rename_source_key(name, self._renamings, self._converters, prefix, self.state)
        if key not in self.state and name in self.state:
            return Destination(name)
        if key not in self.state:
            return self._in_a_stack(key) or Destination(key)
        if pattern is None:
            return Destination(key)
        converter = next(x for x in self._converters if pattern in x.source_patterns)
        steps = [(type(x), getattr(x, "dim", None)) for x in converter.operations]
        number = re.search(r"\.(\d+)\.\w+\.weight$", name)
        if number is None or steps not in (_STACK, _STACK + _JOIN):
            return Destination(key, is_converted=True)
        return Destination(
            key, int(number[1]), converter.source_patterns.index(pattern), len(converter.source_patterns)
        )

    def _in_a_stack(self, key: str) -> Destination | None:
        """Makers store experts singly even where transformers knows only stacked checkpoints."""
        found = re.fullmatch(r"(.+)\.(\d+)\.(gate|up|down)_proj\.weight", key)
        if found is None or f"{found[1]}.gate_up_proj" not in self.state:
            return None
        module = self.skeleton.get_submodule(found[1])
        if getattr(module, "is_transposed", True) or not module.is_concatenated:
            return None
        if found[3] == "down":
            return Destination(f"{found[1]}.down_proj", int(found[2]))
        return Destination(f"{found[1]}.gate_up_proj", int(found[2]), int(found[3] == "up"), 2)


_STACK: list[tuple[type, Any]] = [(loading.MergeModulelist, 0)]
_JOIN: list[tuple[type, Any]] = [(loading.Concatenate, 1)]


def owner_of(model: nn.Module, key: str) -> tuple[nn.Module, str]:
    path, _, name = key.rpartition(".")
    return model.get_submodule(path), name
