"""NF4 as bitsandbytes writes it: blocks of the flattened matrix, whose scales may be quantised in turn."""

import math
from typing import Any

import torch
from torch import Tensor

from ...torch._packed.layout import NF4
from .matrix import Matrix, blocks_of
from .reader import Place, Reader
from .settings import Settings
from .source import json_object
from .tensors import FLOATS, Tensors

_STATE = ".weight.quant_state.bitsandbytes__nf4"


class BitsAndBytes(Reader):
    marks = (_STATE, ".weight.absmax", ".weight.quant_map")
    others = (".weight", ".weight.nested_absmax", ".weight.nested_quant_map")
    exclusions = ("llm_int8_skip_modules",)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        settings.refuse("load_in_8bit", "LLM.int8()")
        settings.choice([True], "load_in_4bit", "_load_in_4bit")
        settings.choice(["nf4"], "bnb_4bit_quant_type")

    def read(self, tensors: Tensors, prefix: str, place: Place) -> Matrix:
        name = f"{prefix}.weight"
        contents = bytes(tensors.read(prefix + _STATE, [torch.uint8]).flatten().tolist())
        state = json_object(contents, prefix + _STATE)
        shape = state.get("shape")
        if not (isinstance(shape, list) and len(shape) == 2 and all(type(x) is int and x > 0 for x in shape)):
            raise ValueError(f"{prefix + _STATE} has the shape {shape}, but it must have that of a matrix")
        n, k = shape
        table = tensors.read(f"{name}.quant_map", FLOATS, (16,))
        if not torch.equal(table, table.new_tensor(NF4)):
            raise ValueError(f"{name}.quant_map is not NF4's table, and raddle implements no other")
        is_double = "nested_offset" in state or f"{name}.nested_absmax" in tensors
        if self.settings.get(bool, "bnb_4bit_use_double_quant") is (not is_double):
            self.settings.fail(f"{name} is quantised {'twice' if is_double else 'once'}", "bnb_4bit_use_double_quant")
        block = _size(state, "blocksize", name)
        blocks = (blocks_of(n * k, block),)
        scales = _nested(tensors, name, state, blocks) if is_double else tensors.read(f"{name}.absmax", FLOATS, blocks)
        size = math.gcd(block, k)  # so that no group crosses a row or a block
        scales = scales.repeat_interleave(block // size)[: n * k // size].view(n, -1)

        def read_codes() -> Tensor:
            octets = tensors.read(name).flatten().view(torch.uint8)
            if len(octets) != blocks_of(n * k, 2):
                raise ValueError(f"{name} has {len(octets)} bytes, but {n}x{k} codes take {blocks_of(n * k, 2)}")
            return torch.stack([octets >> 4, octets & 15], -1).flatten()[: n * k].view(n, k)

        return Matrix("nf4", (n, k), read_codes, scales, size)


def _nested(tensors: Tensors, name: str, state: dict[str, Any], blocks: tuple[int]) -> Tensor:
    size, offset = _size(state, "nested_blocksize", name), state.get("nested_offset")
    if not isinstance(offset, (int, float)):
        raise ValueError(f"the quant_state of {name} has the nested_offset {offset!r}, but it must be a number")
    codes = tensors.read(f"{name}.absmax", [torch.uint8], blocks)
    table = tensors.read(f"{name}.nested_quant_map", FLOATS, (256,)).float()
    scales = tensors.read(f"{name}.nested_absmax", FLOATS, (blocks_of(len(codes), size),)).float()
    return table[codes.int()] * scales.repeat_interleave(size)[: len(codes)] + offset


def _size(state: dict[str, Any], key: str, name: str) -> int:
    size = state.get(key)
    if not isinstance(size, int) or not 0 < size <= 4096:
        raise ValueError(f"the quant_state of {name} has the {key} {size!r}, but it must be from 1 to 4096")
    return size
