"""Runs peft's LoRA on stacked experts from its factors.

peft's `ParamWrapper` adds the whole delta to a matrix before it calls the experts, so its forward pass is replaced.
The replacement changes no state, and leaves to peft whatever it does not recognise.
"""

import functools
import sys
from typing import Any

import torch
from torch import Tensor, nn

from ..torch import transpose
from ..torch._calls import LowRank
from ..torch._moe import FLOATS
from ..torch._probing.hooks import is_hooked
from . import _experts
from ._eager import _is_wrapper

_PEFT_MODULE, _WRAPPER = "peft.tuners.lora.layer", "ParamWrapper"


def install() -> None:
    """Importing peft takes seconds. So unless that is done, this waits for a wrapper to be made."""
    if kind := getattr(sys.modules.get(_PEFT_MODULE), _WRAPPER, None):
        _replace_forward(kind)
    else:
        nn.modules.module.register_module_module_registration_hook(_notice)


def _notice(parent: nn.Module, *_: object) -> None:
    kind: Any = type(parent)
    if kind.__name__ == _WRAPPER and kind.__module__ == _PEFT_MODULE:
        _replace_forward(kind)


@functools.cache
def _replace_forward(kind: Any) -> None:
    if not hasattr(kind, "get_delta_factors"):
        return
    merging_forward = kind.forward

    def forward(self: Any, x: Tensor, *arguments: Any, **keywords: Any) -> Any:
        result = _run(self, kind, x, *arguments, **keywords)
        return merging_forward(self, x, *arguments, **keywords) if result is None else result

    kind.forward = forward


def _run(outermost: Any, kind: Any, /, *arguments: Any, **keywords: Any) -> Tensor | None:
    """peft nests a wrapper for each parameter. None unless raddle can stand in for them all."""
    wrappers, module = {}, outermost
    while type(module) is kind:
        if module.parameter_name in wrappers or (module.disable_adapters and module.merged):
            return None
        wrappers[module.parameter_name] = module
        module = module.base_layer
        if is_hooked(module):
            return None
    if not _calls_raddle(module):
        return None
    names = "gate_up_proj" if module.has_gate else "up_proj", "down_proj"
    if not all(name in names and _can_adapt(wrapper) for name, wrapper in wrappers.items()):
        return None
    up, down = [_term_of(wrappers[name], module.is_transposed) if name in wrappers else None for name in names]
    return None if up is None and down is None else _experts.forward_adapted(module, (up, down), arguments, keywords)


def _calls_raddle(module: Any) -> bool:
    return (
        _is_wrapper(type(module).forward)
        and module.config._experts_implementation == "raddle"
        and not hasattr(module, "parametrizations")
    )


def _adapters(wrapper: Any) -> list[str]:
    """Those that add to the weights as they are stored."""
    if wrapper.disable_adapters or wrapper.merged:
        return []
    return [name for name in wrapper.active_adapters if name in wrapper.lora_A]


def _can_adapt(wrapper: Any) -> bool:
    """peft treats a single expert as a linear layer."""
    factors = [each[name].weight for each in (wrapper.lora_A, wrapper.lora_B) for name in _adapters(wrapper)]
    tensors = [wrapper.get_param(), *factors]
    return wrapper.num_experts > 1 and all(type(x) in _experts._PLAIN and x.dtype in FLOATS for x in tensors)


def _term_of(wrapper: Any, is_transposed: bool) -> LowRank | None:
    """Several adapters are one whose rank is the sum of theirs."""
    firsts, seconds = [], []
    for name in _adapters(wrapper):
        left, right, scaling = wrapper.get_delta_factors(name)
        a, b = (left, right) if is_transposed else (right.mT, left.mT)
        firsts.append(a.mT if scaling == 1 else a.mT * scaling)
        seconds.append(_along_outputs(b))
    if len(firsts) > 1:
        return LowRank(torch.cat(firsts, 1).mT, torch.cat(seconds, 1))
    return LowRank(firsts[0].mT, seconds[0]) if firsts else None


def _along_outputs(b: Tensor) -> Tensor:
    """peft's [E,r,N] runs along the experts in memory, which no GEMM can read. One transpose serves all that do."""
    count, rank, columns = b.shape
    return transpose(b.permute(2, 1, 0).flatten(1)).view(rank, count, columns).transpose(0, 1)
