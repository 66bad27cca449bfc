"""A checkpoint's tensors, each read when it is asked for."""

import pickle
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ..._broadcast import text

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)

_FLOAT_NAMES = dict(zip(("F16", "BF16", "F32", "F64"), FLOATS, strict=True))


class Tensors:
    """The files stay open as long as `stack` does. They are read, not mapped, so their pages do not stay resident."""

    def __init__(self, paths: list[Path], device: torch.device, stack: ExitStack) -> None:
        self.device = device
        self.lazy: dict[str, Any] = {}  # `[...]` gives the tensor
        self._paths: dict[str, Path] = {}
        for path in paths:
            for name, tensor in _contents(path, stack).items():
                if self._paths.setdefault(name, path) != path:
                    raise ValueError(f"{name} is in both {self._paths[name].name} and {path.name}")
                self.lazy[name] = tensor

    def __contains__(self, name: str) -> bool:
        return name in self.lazy

    def shape(self, name: str, *ranks: int) -> tuple[int, ...]:
        found = self._find(name)
        shape = tuple(found.shape if isinstance(found, Tensor) else found.get_shape())
        if ranks and len(shape) not in ranks:
            raise ValueError(f"{name} is {_text(shape)}, but it must have {' or '.join(map(str, ranks))} dimensions")
        return shape

    def float_type(self, name: str) -> torch.dtype | None:
        """None for integers and fp8, which are codes."""
        found = self._find(name)
        if isinstance(found, Tensor):
            return found.dtype if found.dtype in FLOATS else None
        return _FLOAT_NAMES.get(found.get_dtype())

    def read(self, name: str, types: Collection[torch.dtype] = (), shape: tuple[int, ...] | None = None) -> Tensor:
        """On the device."""
        if shape is not None and self.shape(name) != shape:
            raise ValueError(
                f"{name} is {_text(self.shape(name))}, but the settings and the layer's other tensors make it "
                f"{_text(shape)}"
            )
        tensor: Tensor = self._find(name)[...]
        if types and tensor.dtype not in types:
            raise ValueError(f"{name} is {tensor.dtype}, but it must be {' or '.join(map(str, types))}")
        return tensor.to(self.device).contiguous()

    def read_number(self, name: str) -> Tensor:
        """In float32, without dimensions."""
        tensor = self.read(name, FLOATS)
        if tensor.numel() != 1:
            raise ValueError(f"{name} is {_text(tensor.shape)}, but it must be one number")
        return tensor.float().reshape(())

    def _find(self, name: str) -> Any:
        if name not in self.lazy:
            raise ValueError(f"the checkpoint lacks {name}")
        return self.lazy[name]


def _text(shape: tuple[int, ...]) -> str:
    return text(shape) if shape else "a scalar"


def _contents(path: Path, stack: ExitStack) -> dict[str, Any]:
    try:
        if path.suffix != ".safetensors":
            return dict(torch.load(path, map_location="cpu", weights_only=True, mmap=True))
        file = stack.enter_context(safe_open(path, framework="pt", backend="pread"))
        return {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, RuntimeError, pickle.UnpicklingError) as error:
        raise OSError(f"{path} is truncated or damaged: {error}") from error
