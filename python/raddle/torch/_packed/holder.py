"""The base of the modules that hold packed weights: their state dicts, copies and moves.

The bytes of the weight `name` are the frozen int8 parameter `packed_<name>`. So whatever moves, counts or broadcasts a
model's parameters treats them rightly, and no cast touches them. A buffer would be broadcast by DDP in every step.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor, nn

from ..._broadcast import text
from .._accelerate.swapping import Swapped
from . import stored
from .layout import FORMATS, Layout
from .read_only import ReadOnlyWeight, TracedWeight
from .weight import PackedWeight


class Slot(NamedTuple):
    key: str  # of the parameter
    layout: Layout
    is_stacked: bool


class _Saving(threading.local):
    is_left_out = False


_saving = _Saving()


@contextlib.contextmanager
def left_out_of_state_dicts() -> Iterator[None]:
    before, _saving.is_left_out = _saving.is_left_out, True
    try:
        yield
    finally:
        _saving.is_left_out = before


class PackedModule(Swapped):
    """Unlike the other swaps, this one is never undone."""

    _raddle_slots: dict[str, Slot]
    _raddle_dtype: torch.dtype  # which the dense weights would have

    def _raddle_packed(self, name: str) -> PackedWeight:
        key, layout, is_stacked = self._raddle_slots[name]
        parameters = self._parameters
        data: Any = parameters[key] if key in parameters else getattr(self, key)  # DataParallel's replicas have none
        return PackedWeight(data, layout, is_stacked)

    def _raddle_hold(self, name: str, weight: PackedWeight) -> None:
        key = f"packed_{name}"
        # It keeps its place, because the order of the parameters decides the keys of peft's adapters.
        self._parameters = {key if each == name else each: x for each, x in self._parameters.items()}
        self._parameters[key] = nn.Parameter(weight._data, requires_grad=False)
        self._raddle_slots = {**self._raddle_slots, name: Slot(key, weight._layout, weight._is_stacked)}

    def _raddle_detached(self, name: str) -> PackedWeight:
        """Unlike the parameter, it stays where it is when the module moves."""
        weight = self._raddle_packed(name)
        return PackedWeight(weight._data.detach(), weight._layout, weight._is_stacked)

    def _raddle_is_transposed(self) -> bool:
        """Whether the dense weights are [...,K,N]."""
        return False

    def _raddle_dense(self, name: str) -> Tensor:
        weight, dtype, is_transposed = self._raddle_packed(name), self._raddle_dtype, self._raddle_is_transposed()
        if torch.compiler.is_dynamo_compiling():  # which drops the expansion unless its values are used
            return TracedWeight(_expanded(weight, dtype, is_transposed))
        like = torch.empty(weight.shape, dtype=dtype, device="meta")
        values = functools.partial(_expanded, self._raddle_detached(name), dtype, is_transposed)
        return ReadOnlyWeight(like.mT if is_transposed else like, weight.device, values)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, nn.Parameter]]:
        """FSDP asks each module for just its own, and cannot shard integers. So every rank keeps the packed ones."""
        hidden = [] if recurse else [self._parameters.get(slot.key) for slot in self._raddle_slots.values()]
        for name, parameter in super().named_parameters(prefix, recurse, remove_duplicate):
            if all(parameter is not each for each in hidden):
                yield name, parameter

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        if name in self._raddle_slots:
            _refuse_assignment(self, name)
        super().register_parameter(name, param)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        device = self._raddle_packed(next(iter(self._raddle_slots))).device
        if fn(torch.empty(0, dtype=torch.int8, device=device)).dtype is not torch.int8:
            raise TypeError("this cast would destroy a packed weight; to(dtype) casts only floats, and leaves it whole")
        self._raddle_dtype = fn(torch.empty(0, dtype=self._raddle_dtype, device=device)).dtype
        return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        state["_parameters"] = self._parameters | {slot.key: None for slot in self._raddle_slots.values()}
        state["_raddle_slots"] = {name: self._raddle_detached(name) for name in self._raddle_slots}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_raddle_slots": {}})  # type: ignore[no-untyped-call]
        for name, weight in state["_raddle_slots"].items():
            self._raddle_hold(name, weight)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, slot in self._raddle_slots.items():
            for key in (slot.key, name):  # the second is a parameter while peft looks for its targets
                destination.pop(prefix + key, None)
            if not _saving.is_left_out:
                destination.update(stored.to_stored(self._raddle_detached(name), prefix + name))

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        rest = dict(state_dict)
        missing: list[str] = []
        for name, slot in self._raddle_slots.items():
            tensors = {key: rest.pop(key) for key in stored.keys_of(prefix + name) if key in rest}
            if rest.pop(prefix + slot.key, None) is not None:
                unexpected_keys.append(prefix + slot.key)
            try:
                if tensors:
                    self._raddle_load(name, tensors, prefix, local_metadata.get("assign_to_params_buffers", False))
                else:
                    missing_keys.append(prefix + name)
            except ValueError as error:
                error_msgs.append(str(error))
        super()._load_from_state_dict(rest, prefix, local_metadata, strict, missing, unexpected_keys, error_msgs)
        private = [prefix + slot.key for slot in self._raddle_slots.values()]
        missing_keys.extend(key for key in missing if key not in private)

    def _raddle_load(self, name: str, tensors: dict[str, Tensor], prefix: str, assign: bool) -> None:
        old, key = self._raddle_packed(name), prefix + name
        if key in tensors and tensors[key].shape[1:]:
            raise ValueError(
                f"{key} is dense, but the model's is packed; load it before accelerate quantises the model"
            )
        if old.device.type == "meta" and not assign:
            raise ValueError(f"{key} is on the meta device in the model, so it can only be loaded with assign=True")
        new = stored.from_stored(tensors, key, None if assign else old.device)
        if (new.format, new.shape) != (old.format, old.shape):
            raise ValueError(
                f"{key} is {new.format} of {text(new.shape)}, but the model's is {old.format} of {text(old.shape)}"
            )
        if assign or new._layout != old._layout:
            self._raddle_hold(name, new)
        else:
            old._data.copy_(new._data)  # a CUDA graph may have its address

    def _raddle_formats(self) -> list[str]:
        return list(dict.fromkeys(FORMATS[slot.layout.format] for slot in self._raddle_slots.values()))

    def _raddle_role(self) -> str:
        return "+".join(self._raddle_formats())


def _expanded(weight: PackedWeight, dtype: torch.dtype, is_transposed: bool) -> Tensor:
    values = weight.dequantize(dtype)
    return values.mT if is_transposed else values


def _refuse_assignment(module: nn.Module, name: str) -> NoReturn:
    raise RuntimeError(f"{name} of this {type(module).__name__} is packed, so it cannot be replaced or tied")


def dense_attribute(name: str) -> Any:
    """The attribute under which the module's own class has a weight, whether that is packed or not."""

    def read(module: PackedModule) -> Any:
        if name in module._raddle_slots:
            return module._raddle_dense(name)
        if name in module._parameters:
            return module._parameters[name]
        if name in module.__dict__:
            return module.__dict__[name]
        raise AttributeError(name)

    def write(module: PackedModule, value: object) -> None:
        if name in module._raddle_slots:
            _refuse_assignment(module, name)
        module.__dict__[name] = value

    return property(read, write)
