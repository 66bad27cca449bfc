"""NVFP4 as NVIDIA's Model Optimizer writes it."""

from . import fp4
from .matrix import Matrix
from .reader import Place, Reader
from .settings import Settings
from .tensors import Tensors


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

    def read(self, tensors: Tensors, prefix: str, place: Place) -> Matrix:
        global_scale = tensors.read_number(f"{prefix}.weight_scale_2")
        return fp4.read_nvfp4(tensors, f"{prefix}.weight", f"{prefix}.weight_scale", global_scale)
