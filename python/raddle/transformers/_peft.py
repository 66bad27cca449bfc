"""Lets peft find packed weights, keeps it from merging into them, and spares it their state dict.

Each patch wraps a method of peft's, and does nothing for a model without packed weights.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from torch import nn

from ..torch._packed.holder import PackedModule, left_out_of_state_dicts


@functools.cache
def patch() -> None:
    """peft has been imported."""
    tuner, model = sys.modules["peft.tuners.tuners_utils"].BaseTuner, sys.modules["peft.peft_model"].PeftModel
    _wrap(tuner, "inject_adapter", _shown_as_parameters)
    _wrap(tuner, "_check_merge_allowed", _refusing_packed)
    # These pick the adapters out of the whole state dict, which would unpack every weight into the host's memory.
    for name in ("save_pretrained", "load_adapter"):
        _wrap(model, name, lambda _: left_out_of_state_dicts())


def _wrap(kind: type, name: str, context: Callable[[Any], contextlib.AbstractContextManager[None]]) -> None:
    method = getattr(kind, name, None)
    if method is None:
        return

    @functools.wraps(method)
    def wrapped(self: Any, *arguments: Any, **keywords: Any) -> Any:
        with context(self):
            return method(self, *arguments, **keywords)

    setattr(kind, name, wrapped)


@contextlib.contextmanager
def _shown_as_parameters(tuner: nn.Module) -> Iterator[None]:
    """peft matches `target_parameters`, and "all-linear" on experts, against the names of parameters."""
    modules = [module for module in tuner.modules() if isinstance(module, PackedModule)]
    for module in modules:
        names, shown = {slot.key: name for name, slot in module._raddle_slots.items()}, {}
        for key, parameter in module._parameters.items():  # in the dense order, in which peft nests its wrappers
            if key in names:
                shown[names[key]] = getattr(module, names[key])
            shown[key] = parameter
        module._parameters = shown
    try:
        yield
    finally:
        for module in modules:
            module._parameters = {key: x for key, x in module._parameters.items() if key not in module._raddle_slots}


@contextlib.contextmanager
def _refusing_packed(tuner: nn.Module) -> Iterator[None]:
    """The weight itself would refuse too, but only after peft had merged the adapters of the layers before it."""
    for name, layer in tuner.named_modules():
        base = layer.get_base_layer() if hasattr(layer, "get_base_layer") else None
        if isinstance(base, PackedModule) and getattr(layer, "parameter_name", "weight") in base._raddle_slots:
            raise ValueError(
                f"{name} is packed, so merging would round its adapter away; keep the adapter, or load it into the "
                "16-bit model and merge it there"
            )
    yield
