"""Importing this registers `experts_implementation="raddle"` with transformers."""

from transformers.integrations.finegrained_fp8 import ALL_FP8_EXPERTS_FUNCTIONS
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from ._experts import forward as _forward
from ._experts import fp8_forward as _fp8_forward

__all__: list[str] = []

ALL_EXPERTS_FUNCTIONS.register("raddle", _forward)
ALL_FP8_EXPERTS_FUNCTIONS.register("raddle", _fp8_forward)
