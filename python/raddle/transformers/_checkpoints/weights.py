"""Reads the quantised weights, one at a time, and puts each in its module."""

import ctypes

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from ...torch._packed import modules
from ...torch._packed.weight import PackedWeight
from . import stacking
from .matrix import Matrix
from .names import owner_of
from .plan import Piece, check_shape, name_of
from .reader import Layer, Place, Reader
from .tensors import FLOATS, Tensors

_LINEAR = ["Linear", "Module"]  # what an expert's projection was, when it was quantised


class Weights:
    def __init__(self, tensors: Tensors, reader: Reader) -> None:
        self._tensors, self._reader = tensors, reader
        self.expanded: dict[str, str] = {}  # the weights that could not stay packed, and why

    def load_whole(self, model: nn.Module, key: str, layer: Layer) -> None:
        module, name = owner_of(model, key)
        place = Place([layer.name, key.removesuffix(".weight")], [kind.__name__ for kind in type(module).__mro__])
        found, dense = self._read(layer, place), getattr(module, name)
        is_transposed = isinstance(module, Conv1D) or (dense.dim() == 3 and getattr(module, "is_transposed", False))
        if layer.is_transposed:
            if not getattr(module, "is_transposed", True):
                raise ValueError(f"{layer.key} is [E,K,N] in the files, but {type(module).__name__} holds [E,N,K]")
            is_transposed = True
        elif is_transposed and dense.dim() == 3 and not self._reader.orients_experts:
            raise ValueError(f"{layer.key} may be [E,N,K] or [E,K,N], which its format leaves open for these experts")
        check_shape(layer.key, found.shape, dense.mT.shape if is_transposed else dense.shape)
        self._install(module, key, _packed(found, layer.name), is_transposed)

    def load_stack(self, model: nn.Module, key: str, pieces: list[list[Piece]]) -> None:
        module, name = owner_of(model, key)
        dense = getattr(module, name)
        shape = dense.shape[1] // len(pieces[0]), dense.shape[2]
        experts = [[self._read_part(piece, shape) for piece in parts] for parts in pieces]
        matrices = [[part for part in parts if isinstance(part, Matrix)] for parts in experts]
        if sum(map(len, matrices)) < sum(map(len, experts)):
            reason = "the checkpoint leaves some of its parts unquantised"
        else:
            reason = stacking.obstacle(matrices)
        if not reason:
            self._install(module, key, _packed(stacking.stack(matrices), key), False)
            return
        self.expanded[key] = reason
        values = torch.empty(dense.shape, dtype=dense.dtype, device=self._tensors.device)
        for index, parts in enumerate(experts):
            for rows, part in zip(values[index].split(shape[0]), parts, strict=True):
                rows.copy_(part if isinstance(part, Tensor) else _packed(part, key).dequantize(dense.dtype))
        dense.data = values.cpu()

    def expand(self, layer: Layer, dtype: torch.dtype) -> Tensor:
        self.expanded[layer.key] = "transformers splits or reorders it"
        return _packed(self._read(layer, Place([layer.name], _LINEAR)), layer.name).dequantize(dtype).cpu()

    def _read(self, layer: Layer, place: Place) -> Matrix | PackedWeight:
        self._reader.check_included(layer)
        return self._reader.read(self._tensors, layer.prefix, place)

    def _read_part(self, piece: Piece, shape: tuple[int, int]) -> Matrix | PackedWeight | Tensor:
        found: Matrix | PackedWeight | Tensor
        if isinstance(piece, str):
            found = self._tensors.read(piece, FLOATS)
        else:
            found = self._read(piece, Place([piece.name], _LINEAR))
        check_shape(name_of(piece), found.shape, shape)
        return found

    def _install(self, module: nn.Module, key: str, weight: PackedWeight, is_transposed: bool) -> None:
        name = key.rpartition(".")[2]
        if reason := modules.obstacle(module, name):
            self.expanded[key] = reason
            dense = getattr(module, name)
            values = weight.dequantize(dense.dtype)
            dense.data = (values.mT if is_transposed else values).contiguous().cpu()  # what is tied to it stays so
        else:
            modules.set_packed(module, name, weight)
        if weight.device.type == "cpu":
            _return_free_memory()


def _return_free_memory() -> None:
    """glibc would keep the holes that each weight's temporaries leave between the packed weights."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))


def _packed(found: Matrix | PackedWeight, name: str) -> PackedWeight:
    try:
        return found.pack() if isinstance(found, Matrix) else found
    except ValueError as error:
        if not str(error).startswith("pack_weight: "):
            raise
        raise ValueError(f"{name}: {str(error).removeprefix('pack_weight: ')}") from error
