"""Runs peft's LoRA on stacked experts from its factors.

peft's `ParamWrapper` adds the whole delta to a matrix before it calls the experts, so its forward pass is replaced.
The replacement changes no state, and leaves to peft whatever it does not recognise. A packed weight cannot take
the delta at all, so its module is handed the factors.
"""

import functools
import sys
from typing import Any

import torch
from torch import Tensor, nn

from ..torch import transpose
from ..torch._calls import LowRank
from ..torch._moe import FLOATS
from ..torch._packed.holder import PackedModule
from ..torch._probing.hooks import is_hooked
from . import _experts, _peft
from ._eager import _is_wrapper

_PEFT_MODULE, _WRAPPER = "peft.tuners.lora.layer", "ParamWrapper"


def install() -> None:
    """Importing peft takes seconds. So unless that is done, this waits for one of its modules to be made."""
    if kind := getattr(sys.modules.get(_PEFT_MODULE), _WRAPPER, None):
        _replace_forward(kind)
        _peft.patch()
    else:
        nn.modules.module.register_module_module_registration_hook(_notice)


def _notice(parent: nn.Module, *_: object) -> None:
    kind: Any = type(parent)
    if kind.__name__ == _WRAPPER and kind.__module__ == _PEFT_MODULE:
        _replace_forward(kind)
    elif kind.__module__.startswith("peft.") and "peft.peft_model" in sys.modules:
        _peft.patch()


@functools.cache
def _replace_forward(kind: Any) -> None:
    if not hasattr(kind, "get_delta_factors"):
        return
    merging_forward = kind.forward

    def forward(self: Any, x: Tensor, *arguments: Any, **keywords: Any) -> Any:
        base = self.get_base_layer()
        if isinstance(base, PackedModule) and _takes_term(base, self):
            return _run_packed(self, base, x, *arguments, **keywords)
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


def _takes_term(base: PackedModule, wrapper: Any) -> bool:
    """Packed experts take a term for a projection that has stayed dense too, unless peft has merged it."""
    name = wrapper.parameter_name
    return name in base._raddle_slots or (name in ("gate_up_proj", "up_proj", "down_proj") and not wrapper.merged)


def _run_packed(wrapper: Any, base: Any, x: Tensor, /, *arguments: Any, **keywords: Any) -> Any:
    """The term travels through the inner wrappers as a keyword, so every hook on the way runs."""
    wrapper._check_forward_args(x, *arguments, **keywords)
    keywords.pop("adapter_names", None)
    if isinstance(base, nn.Linear):
        result, term = wrapper.base_layer(x, *arguments, **keywords), _term_of(wrapper, True)
        return result if term is None else result + (x.to(term.a.dtype) @ term.a[0] @ term.b[0]).to(result.dtype)
    term = _term_of(wrapper, base.is_transposed)
    if term is not None:
        keywords["raddle_low_rank"] = {**keywords.get("raddle_low_rank", {}), wrapper.parameter_name: term}
    return wrapper.base_layer(x, *arguments, **keywords)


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
