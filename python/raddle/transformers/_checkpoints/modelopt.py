"""NVFP4 as NVIDIA's Model Optimizer writes it."""

import torch
from torch import Tensor

from . import fp4
from .matrix import Matrix, blocks_of, fields
from .reader import Layer, Place, Reader
from .settings import Settings
from .tensors import Tensors

_OF_A_STACK = ("", "_weight_scale", "_weight_scale_2", "_input_scale")


class ModelOpt(Reader):
    marks = (".weight_scale", ".weight_scale_2")
    others = (".weight", ".input_scale")  # the last is unused with 16-bit activations
    exclusions = ("ignore", "exclude_modules")

    def __init__(self, settings: Settings) -> None:
        settings = Settings(settings.objects | settings.child("quantization").objects)  # as hf_quant_config.json has it
        super().__init__(settings)
        settings.choice(["nvfp4", "w4a16_nvfp4"], "quant_algo")
        settings.choice([16], "group_size", default=16)
        settings.refuse("kv_cache_scheme", "a quantised KV cache")
        if settings.get(str, "kv_cache_quant_algo") != "none":
            settings.refuse("kv_cache_quant_algo", "a quantised KV cache")

    def layers(self, tensors: Tensors) -> list[Layer]:
        """gpt-oss's and Llama 4's experts stay stacked, and their tensors are named after the parameter."""
        stacks = [name.removesuffix("_weight_scale") for name in tensors.lazy if name.endswith("_weight_scale")]
        return super().layers(tensors) + [
            Layer(key, key, [key + x for x in _OF_A_STACK if key + x in tensors], is_transposed=True) for key in stacks
        ]

    def read(self, tensors: Tensors, prefix: str, place: Place) -> Matrix:
        if f"{prefix}_weight_scale" in tensors:
            return _read_stack(tensors, prefix)
        global_scale = tensors.read_number(f"{prefix}.weight_scale_2")
        return fp4.read_nvfp4(tensors, f"{prefix}.weight", f"{prefix}.weight_scale", global_scale)


def _read_stack(tensors: Tensors, key: str) -> Matrix:
    """Its bytes and its scales are both transposed."""
    experts, pairs, n = tensors.shape(key, 3)
    scales = tensors.read(f"{key}_weight_scale", [torch.float8_e4m3fn], (experts, blocks_of(2 * pairs, 16), n))

    def read_codes() -> Tensor:
        return fields(tensors.read(key, [torch.uint8]).mT, 4)

    global_scale = tensors.read_number(f"{key}_weight_scale_2")
    return Matrix("nvfp4", (experts, n, 2 * pairs), read_codes, scales.mT, 16, global_scale=global_scale)
