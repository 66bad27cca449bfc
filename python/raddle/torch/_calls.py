"""What the operators hand to the native module, which reads each field by its name."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._options import Options
from .._quantize import Form
from ._packed.layout import Layout, sides_of


class Scaling(NamedTuple):
    """What only fp8 operands take."""

    a: Tensor
    b: Tensor
    recipe: str
    fast_accum: bool
    padded: bool
    output_scale: float | Tensor
    amax: Tensor | None


class Expression(NamedTuple):
    text: str
    extras: dict[str, float | Tensor]


class Gemm(NamedTuple):
    """Any GEMM. Without `out`, the result is a new tensor of `out_dtype`. With `numbers`, the GEMM is grouped."""

    a: Tensor
    b: Tensor
    out: Tensor | None
    out_dtype: torch.dtype
    options: Options
    c: Tensor | None = None
    bias: Tensor | None = None
    alpha: float | Tensor = 1.0
    beta: float | Tensor = 0.0
    activation: str | None = None
    numbers: Tensor | None = None
    are_ends: bool = False
    scaling: Scaling | None = None
    expression: Expression | None = None


class QuantizedResult(NamedTuple):
    data: Tensor
    scales: Tensor
    form: Form


class LowRank(NamedTuple):
    """A term `a[e] @ b[e]` that adds to each expert's [K,N] matrix."""

    a: Tensor  # [E,K,r]
    b: Tensor  # [E,r,N]


class Layer(NamedTuple):
    """An experts layer, with the weights and their scales in logical order.

    A weight with a layout is the bytes of a packed one.
    """

    x: Tensor
    routing_weights: Tensor
    gate_up: Tensor
    down: Tensor
    gate_up_bias: Tensor | None
    down_bias: Tensor | None
    gate_up_a: Tensor | None
    gate_up_b: Tensor | None
    down_a: Tensor | None
    down_b: Tensor | None
    expert_ids: Tensor
    gate_up_scale: Tensor | None
    down_scale: Tensor | None
    activation: str
    interleaved: bool
    alpha: float
    limit: float
    in_fp8: bool
    gate_up_layout: list[int]
    down_layout: list[int]

    @property
    def experts(self) -> int:
        return Layout._make(self.down_layout).matrices if self.down_layout else self.down.shape[0]

    @property
    def width(self) -> int:
        """I."""
        return sides_of(self.down_layout)[1] if self.down_layout else self.down.shape[1]


class LayerGradients(NamedTuple):
    """None for one that is not wanted."""

    x: Tensor | None
    routing_weights: Tensor | None
    gate_up: Tensor | None
    down: Tensor | None
    gate_up_bias: Tensor | None
    down_bias: Tensor | None
    gate_up_a: Tensor | None
    gate_up_b: Tensor | None
    down_a: Tensor | None
    down_b: Tensor | None


class Loss(NamedTuple):
    """A head and its loss, with the tokens along one axis."""

    x: Tensor
    weight: Tensor
    bias: Tensor | None
    target: Tensor
    divisor: Tensor | None
    reduction: str
    ignore_index: int
    label_smoothing: float
    softcap: float | None
    logit_scale: float
    chunk_tokens: int  # 0 leaves it to the library


class LossResults(NamedTuple):
    """None for one that is not wanted."""

    loss: Tensor | None
    token_losses: Tensor | None
    x_gradient: Tensor | None
    weight_gradient: Tensor | None
    bias_gradient: Tensor | None
