"""Finds code that depends on more than its tensors' values, which no comparison of a few results can rule out."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .reads import UnwatchableError

_COUNTS = (Tensor.numel, Tensor.__len__, torch.numel)
_OBSERVERS = (Tensor.register_hook, Tensor.retain_grad)


class _Width:
    """Stands for a shape, of which only the last extent may be read."""

    def __init__(self, shape: torch.Size) -> None:
        self._shape = shape

    def __len__(self) -> int:
        return len(self._shape)

    def __getitem__(self, axis: object) -> int:
        if axis not in (-1, len(self) - 1):
            raise UnwatchableError("it reads the number of tokens")
        return self._shape[-1]


class ValuesOnly(TorchFunctionMode):
    """Stops code that counts tokens, or that observes a gradient which a fused call would not form."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _OBSERVERS:
            raise UnwatchableError(f"it calls {function.__name__}")
        if function in _COUNTS:
            raise UnwatchableError("it reads the number of tokens")
        result = function(*args, **kwargs or {})
        if function is Tensor.size and isinstance(result, int):
            return _Width(args[0].shape)[args[1] if len(args) > 1 else kwargs["dim"]]
        return _Width(result) if isinstance(result, torch.Size) else result


@contextlib.contextmanager
def as_under_autocast() -> Iterator[None]:
    """Unlike `torch.autocast`, it needs no GPU."""
    before = {device: torch.is_autocast_enabled(device) for device in ("cpu", "cuda")}
    try:
        for device in before:
            torch.set_autocast_enabled(device, True)
        yield
    finally:
        for device, was_enabled in before.items():
            torch.set_autocast_enabled(device, was_enabled)
