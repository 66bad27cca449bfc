"""Fine-grained fp8, as DeepSeek and transformers write it, with DeepSeek's 4-bit experts."""

import torch
from torch import Tensor

from . import fp4
from .matrix import Matrix, blocks_of
from .reader import Layer, Place, Reader
from .settings import Settings
from .tensors import Tensors


class Fp8(Reader):
    """A prefix is the weight's whole name, since stacked experts have no ".weight"."""

    exclusions = ("modules_to_not_convert", "ignored_layers")

    def __init__(self, settings: Settings, has_fp4_experts: bool) -> None:
        super().__init__(settings)
        settings.choice(["e4m3"], "fmt", default="e4m3")
        settings.choice(["float", "ue8m0"], "scale_fmt", default="float")
        settings.choice(["dynamic", "static"], "activation_scheme", default="dynamic")
        for name in ("kv_cache_scheme", "kv_cache_quant_algo"):
            settings.refuse(name, "a quantised KV cache")
        block = settings.get(list, "weight_block_size")
        block = [128, 128] if block is None else block
        if len(block) != 2 or not all(type(x) is int and x > 0 for x in block):
            settings.fail("it must be two positive integers", "weight_block_size")
        self._rows, self._columns = block
        self._has_fp4_experts = has_fp4_experts

    def layers(self, tensors: Tensors) -> list[Layer]:
        keys = [name.removesuffix("_scale_inv") for name in tensors.lazy if name.endswith("_scale_inv")]
        scaled = [f"{name.removesuffix('.scale')}.weight" for name in tensors.lazy if name.endswith(".scale")]
        keys += [
            key for key in scaled if key in tensors and tensors.float_type(key) is None
        ]  # not a module's own scale
        return [Layer(key, key, [x for x in _names(tensors, key) if x in tensors]) for key in dict.fromkeys(keys)]

    def read(self, tensors: Tensors, prefix: str, place: Place) -> Matrix:
        codes, scales, _ = _names(tensors, prefix)
        if self._has_fp4_experts and ".experts." in prefix:
            return fp4.read_mxfp4(tensors, codes, scales)
        *experts, n, k = shape = tensors.shape(codes, 2, 3)
        values = fp4.read_scales(tensors, scales, (*experts, blocks_of(n, self._rows), blocks_of(k, self._columns)))

        def read_codes() -> Tensor:
            return tensors.read(codes, [torch.float8_e4m3fn]).view(torch.uint8)

        return Matrix("fp8", shape, read_codes, values, self._columns, self._rows)


def _names(tensors: Tensors, key: str) -> tuple[str, str, str]:
    """Those of the codes, of their scales, which multiply despite their name, and of the activations' unused scale."""
    module = key.removesuffix(".weight")
    scales = f"{key}_scale_inv" if f"{key}_scale_inv" in tensors else f"{module}.scale"
    return key, scales, f"{module}{'_' if module == key else '.'}activation_scale"
