"""The fp8 copies of an experts layer's float weights. Each pass sums along another axis, and so needs its own."""

import torch
from torch import Tensor

from .._options import Options
from .._quantize import Form
from ._calls import Layer
from ._quantize import quantized

_FOR_BACKWARD, _FOR_FORWARD = Form(128, 128, False), Form(128, 128, True)


def quantize_for_both(layer: Layer, options: Options) -> tuple[Layer, list[Tensor]]:
    """Reads each float matrix once. Returns the layer for the forward pass, and the copies for the backward one."""
    forward, backward = list[Tensor](), list[Tensor]()
    for weights in _float_matrices(layer):
        plain, (values, scales) = _quantized(weights, [_FOR_BACKWARD, _FOR_FORWARD], options)
        forward += values.mT, scales.mT
        backward += plain
    return with_copies(layer, forward), backward


def copies_for_backward(layer: Layer, options: Options) -> list[Tensor]:
    return [x for weights in _float_matrices(layer) for x in _quantized(weights, [_FOR_BACKWARD], options)[0]]


def with_copies(layer: Layer, copies: list[Tensor]) -> Layer:
    """`copies` has the values and the scales of each float matrix."""
    if layer.gate_up_scale is None and copies:
        layer = layer._replace(gate_up=copies[0], gate_up_scale=copies[1])
    if layer.down_scale is None and copies:
        layer = layer._replace(down=copies[-2], down_scale=copies[-1])
    return layer


def _float_matrices(layer: Layer) -> list[Tensor]:
    matrices = (layer.gate_up, layer.gate_up_scale), (layer.down, layer.down_scale)
    return [weights for weights, scale in matrices if scale is None]


def _quantized(weights: Tensor, forms: list[Form], options: Options) -> list[tuple[Tensor, Tensor]]:
    return quantized(weights.detach(), None, forms, torch.float8_e4m3fn, 16, options._replace(kernel=""))
