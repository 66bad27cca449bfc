"""raddle for PyTorch."""

from ._accelerate import accelerate, acceleration_report, undo_acceleration
from ._copy import copy, permute, transpose
from ._drop_ins import gmm, grouped_mm
from ._grouped import check_groups, grouped_matmul, grouped_wgrad, masked_grouped_matmul
from ._kernel import Kernel, KernelCounts, LineCounts, TensorMap
from ._linear import Linear
from ._loss import linear_cross_entropy
from ._matmul import matmul
from ._mlp import gated_mlp
from ._moe import moe_experts
from ._moe_parallel import parallel_moe_experts
from ._options import options
from ._packed import stored as _stored  # noqa: F401 (it lets torch.load read a PackedWeight)
from ._packed.linear import linear
from ._packed.pack import pack_weight
from ._packed.rounding import quantize_weight
from ._packed.weight import PackedWeight
from ._quantize import quantize, quantize_both
from ._scaled import scaled_grouped_matmul, scaled_grouped_wgrad, scaled_masked_grouped_matmul, scaled_matmul
from ._warm import warm

__all__ = [
    "Kernel",
    "KernelCounts",
    "LineCounts",
    "Linear",
    "PackedWeight",
    "TensorMap",
    "accelerate",
    "acceleration_report",
    "check_groups",
    "copy",
    "gated_mlp",
    "gmm",
    "grouped_matmul",
    "grouped_mm",
    "grouped_wgrad",
    "linear",
    "linear_cross_entropy",
    "masked_grouped_matmul",
    "matmul",
    "moe_experts",
    "options",
    "pack_weight",
    "parallel_moe_experts",
    "permute",
    "quantize",
    "quantize_both",
    "quantize_weight",
    "scaled_grouped_matmul",
    "scaled_grouped_wgrad",
    "scaled_masked_grouped_matmul",
    "scaled_matmul",
    "transpose",
    "undo_acceleration",
    "warm",
]
