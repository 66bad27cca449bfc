"""MXFP4 as gpt-oss stores its experts: stacked already, in blocks of 32 codes."""

import torch
from torch import Tensor

from .matrix import Matrix, fields, powers_of_two
from .reader import Place, Reader
from .tensors import Tensors


class GptOss(Reader):
    marks = ("_blocks", "_scales")
    exclusions = ("modules_to_not_convert",)
    orients_experts = True

    def key_of(self, prefix: str) -> str:
        return prefix

    def read(self, tensors: Tensors, prefix: str, place: Place) -> Matrix:
        experts, n, blocks, _ = tensors.shape(f"{prefix}_blocks", 4)
        scales = tensors.read(f"{prefix}_scales", [torch.uint8, torch.float8_e8m0fnu], (experts, n, blocks))

        def read_codes() -> Tensor:
            return fields(tensors.read(f"{prefix}_blocks", [torch.uint8], (experts, n, blocks, 16)).flatten(2), 4)

        return Matrix("mxfp4", (experts, n, 32 * blocks), read_codes, powers_of_two(scales), 32)
