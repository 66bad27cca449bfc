"""`from_pretrained`, for quantised checkpoints. Importing this registers `experts_implementation="raddle"`."""

from transformers.integrations import finegrained_fp8 as _finegrained_fp8
from transformers.integrations import moe as _moe

from ._checkpoints import from_pretrained
from ._experts import forward as _forward
from ._lora import install as _install_lora

__all__ = ["from_pretrained"]

_moe.ALL_EXPERTS_FUNCTIONS.register("raddle", _forward)
_finegrained_fp8.ALL_FP8_EXPERTS_FUNCTIONS.register("raddle", _forward)
_install_lora()
