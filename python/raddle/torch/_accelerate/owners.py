"""The hooks on a model that has a head. They only save time or errors: the logits are right without them."""

from typing import Any

from torch import Tensor, nn

from . import lazy_logits, traced_logits
from .traced_logits import never_compiled_alone


class _Call:
    def __init__(self) -> None:
        self.divisor: Tensor | None = None


call = _Call()  # of the model that is running. Another thread's divisor would cost time, but change no result


def attach(model: nn.Module, is_transformers: bool) -> None:
    detach(model)
    if is_transformers:
        model.register_forward_pre_hook(_expect_divisor, with_kwargs=True)
    model.register_forward_hook(_leave_transformers if is_transformers else _leave_plain)
    model._register_load_state_dict_pre_hook(lazy_logits.before_loading)


def detach(model: nn.Module) -> None:
    for hooks in (model._forward_pre_hooks, model._forward_hooks):
        for key in [key for key, hook in hooks.items() if hook in (_expect_divisor, _leave_transformers, _leave_plain)]:
            del hooks[key]
            model._forward_pre_hooks_with_kwargs.pop(key, None)
    for key, hook in list(model._load_state_dict_pre_hooks.items()):
        if getattr(hook, "hook", None) is lazy_logits.before_loading:
            del model._load_state_dict_pre_hooks[key]


@never_compiled_alone
def _expect_divisor(model: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    count, labels = keywords.get("num_items_in_batch"), keywords.get("labels")
    if isinstance(count, Tensor) and count.numel() == 1:
        call.divisor = count.detach().reshape(())
    elif isinstance(count, int) and isinstance(labels, Tensor):  # a graph would be compiled for each number
        call.divisor = labels.new_ones(()) * count


@never_compiled_alone
def _leave_transformers(model: nn.Module, arguments: tuple[Any, ...], output: Any) -> Any:
    """Without labels, the caller wants the logits."""
    if call.divisor is not None:
        call.divisor = None
    return _leave(output, False)


@never_compiled_alone
def _leave_plain(model: nn.Module, arguments: tuple[Any, ...], output: Any) -> Any:
    """The loss often follows outside the model."""
    return _leave(output, True)


def _leave(output: Any, may_stay_lazy: bool) -> Any:
    if isinstance(output, dict):
        for key, value in list(output.items()):
            if type(value) in _LAZY:
                output[key] = _left(value, may_stay_lazy)
        return output
    if type(output) in (tuple, list) and any(type(value) in _LAZY for value in output):
        return type(output)([_left(value, may_stay_lazy) for value in output])
    return _left(output, may_stay_lazy)


_LAZY = (lazy_logits.LazyLogits, traced_logits.TracedLogits)


def _left(value: Any, may_stay_lazy: bool) -> Any:
    if type(value) is traced_logits.TracedLogits:
        return traced_logits.on_leaving(value, may_stay_lazy)
    return lazy_logits.on_leaving(value, may_stay_lazy) if type(value) is lazy_logits.LazyLogits else value
