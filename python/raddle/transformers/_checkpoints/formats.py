"""Finds a checkpoint's settings, and the reader for them."""

from collections.abc import Callable
from typing import Any

from .awq import Awq
from .bitsandbytes import BitsAndBytes
from .compressed_tensors import CompressedTensors
from .fp8 import Fp8
from .gpt_oss import GptOss
from .gptq import Gptq
from .modelopt import ModelOpt
from .own import Own
from .reader import Reader
from .settings import Settings
from .source import Source

_READERS: dict[str, Callable[[Settings], Reader]] = {
    "awq": Awq,
    "bitsandbytes": BitsAndBytes,
    "compressed-tensors": CompressedTensors,
    "gptq": Gptq,
    "modelopt": ModelOpt,
    "mxfp4": GptOss,
    "raddle": Own,
}
# The files that makers write beside config.json, or instead of its quantization_config, and the methods that have them.
_FILES = {
    "quantize_config.json": ("gptq", "awq"),
    "quant_config.json": ("awq",),
    "hf_quant_config.json": ("modelopt",),
}


def take_reader(config: Any, source: Source) -> Reader | None:
    """Removes the settings from `config`, so transformers looks for no other package. None if there are none."""
    text = config.get_text_config(decoder=True)
    found = [vars(x).pop(key, None) for x in (config, text) for key in ("quantization_config", "compression_config")]
    given = [x.to_dict() if hasattr(x, "to_dict") else x for x in found if x is not None]
    objects = {"config.json: quantization_config": given[0]} if given and given[0] else {}
    method = Settings(objects).get(str, "quant_method", "method")
    implied = "bitsandbytes" if Settings(objects).get(bool, "load_in_4bit") is not None else None
    for file, methods in _FILES.items():
        if (method or implied) in (None, *methods) and (contents := source.read_json(file)) is not None:
            objects[file], implied = contents, methods[0]
    if not objects:
        return None
    settings = Settings(objects)
    method = settings.choice(sorted([*_READERS, "fp8"]), "quant_method", "method", default=implied)
    if method == "fp8":
        experts = Settings({"config.json": {"expert_dtype": getattr(text, "expert_dtype", None)}} | objects)
        return Fp8(settings, experts.choice(["fp8", "fp4"], "expert_dtype", default="fp8") == "fp4")
    return _READERS[method](settings)
