"""Where a checkpoint's tensors go in the model, by transformers' own tables."""

import re
from typing import Any, NamedTuple

from torch import Tensor, nn
from transformers import core_model_loading as loading
from transformers.conversion_mapping import get_model_conversion_mapping


class Destination(NamedTuple):
    key: str  # in the model's state dict, unless the model has no place for the tensor
    expert: int | None = None  # if it is stored singly
    part: int = 0  # of an expert's, such as gate and up
    parts: int = 1
    is_converted: bool = False  # in some other way, such as by splitting


class Names:
    """`skeleton` is the model on the meta device."""

    def __init__(self, skeleton: Any) -> None:
        self.skeleton = skeleton
        self.state: dict[str, Tensor] = skeleton.state_dict()
        transforms = get_model_conversion_mapping(skeleton)
        self._renamings = [x for x in transforms if isinstance(x, loading.WeightRenaming)]
        self._converters = [x for x in transforms if isinstance(x, loading.WeightConverter)]

    def destination(self, name: str) -> Destination:
        prefix = self.skeleton.base_model_prefix
        key, pattern = loading.rename_source_key(name, self._renamings, self._converters, prefix, self.state)
        if key not in self.state and name in self.state:
            return Destination(name)
        if pattern is None or key not in self.state:
            return Destination(key)
        converter = next(x for x in self._converters if pattern in x.source_patterns)
        steps = [(type(x), getattr(x, "dim", None)) for x in converter.operations]
        number = re.search(r"\.(\d+)\.\w+\.weight$", name)
        if number is None or steps not in (_STACK, _STACK + _JOIN):
            return Destination(key, is_converted=True)
        return Destination(
            key, int(number[1]), converter.source_patterns.index(pattern), len(converter.source_patterns)
        )


_STACK: list[tuple[type, Any]] = [(loading.MergeModulelist, 0)]
_JOIN: list[tuple[type, Any]] = [(loading.Concatenate, 1)]


def owner_of(model: nn.Module, key: str) -> tuple[nn.Module, str]:
    path, _, name = key.rpartition(".")
    return model.get_submodule(path), name
