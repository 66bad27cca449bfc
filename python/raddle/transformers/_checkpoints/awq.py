"""AWQ in its gemm version, as AutoAWQ and GPTQModel write it. Its settings are GPTQ's."""

import torch
from torch import Tensor

from .gptq import Gptq
from .matrix import Matrix, blocks_of, fields
from .reader import Place
from .tensors import FLOATS, Tensors


class Awq(Gptq):
    marks = (".qweight", ".qzeros")
    exclusions = ("modules_to_not_convert",)
    widths = (4,)

    def check_version(self) -> str:
        if self.settings.get(str, "backend") == "llm-awq":
            self.settings.refuse("backend", "llm-awq's layout")
        return self.settings.choice(["gemm"], "version", "format", "checkpoint_format", default="gemm")

    def read(self, tensors: Tensors, prefix: str, place: Place) -> Matrix:
        k, words = tensors.shape(f"{prefix}.qweight", 2)
        size = self.scheme(place).group_size or k
        scales = tensors.read(f"{prefix}.scales", FLOATS, (blocks_of(k, size), 8 * words))
        zeros = _rows(tensors.read(f"{prefix}.qzeros", [torch.int32], (len(scales), words)))
        if self.settings.get(bool, "zero_point") is False and bool((zeros != 8).any()):
            self.settings.fail(f"{prefix}.qzeros holds zero points", "zero_point")

        def read_codes() -> Tensor:
            return _rows(tensors.read(f"{prefix}.qweight", [torch.int32]))

        return Matrix("int4", (8 * words, k), read_codes, scales.T, size, zeros=zeros)


def _rows(words: Tensor) -> Tensor:
    """From [K,N/8] to [N,K]. A word holds the outputs 0, 2, 4, 6, 1, 3, 5, 7."""
    return fields(words, 4).view(len(words), -1, 2, 4).permute(1, 3, 2, 0).flatten(0, 2)
