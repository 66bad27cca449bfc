"""The forward passes of linear layers and of the head."""

from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from ..._options import Options
from .._autocast import autocast_type
from .._checks import FLOAT_TYPES
from .._context import PLAIN, has_autocast, has_func_transform
from .._kinds import is_foreign
from .._linear import Linear, _is_scripting, linear
from .._options import current
from .._probing.hooks import has_foreign_hooks, is_hooked
from . import fp8, lazy_logits, owners, traced_logits
from .folding import Source
from .swapping import Swapped

MIN_COMPILED_ELEMENTS = 8_000_000
_NO_OPTIONS = tuple(Options())


def is_left_to_inductor(weight: Tensor) -> bool:
    """A compiled graph takes longer to call a custom operator than a small GEMM would gain. Options need raddle's."""
    return has_slow_calls(weight) and weight.numel() < MIN_COMPILED_ELEMENTS and tuple(current.options) == _NO_OPTIONS


def has_slow_calls(weight: Tensor) -> bool:
    """Only a GPU can be left waiting for the host."""
    return weight.is_cuda


class AcceleratedLinear(Swapped, Linear):
    def forward(self, input: Tensor) -> Tensor:
        if _is_scripting():  # TorchScript compiles only this branch
            return torch.nn.functional.linear(input, self.weight, self.bias)
        else:
            return self._raddle_forward(input)

    def _raddle_forward(self, x: Tensor) -> Tensor:
        weight, recipe = self.weight, self._raddle_recipe
        if recipe is not None and not (type(x) in PLAIN and weight.dim() == 2 and fp8.is_faster(x, weight)):
            recipe = None
        recipe = recipe or self.recipe
        if recipe is None and torch.compiler.is_dynamo_compiling() and is_left_to_inductor(weight):
            return torch.nn.functional.linear(x, weight, self.bias)
        return linear(x, weight, self.bias, recipe)

    def _raddle_role(self) -> str:
        return "linear"


class Head(AcceleratedLinear):
    """Returns logits that are computed only if something other than a cross-entropy loss reads them."""

    def _raddle_forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if not self._raddle_defers(x, weight, bias):
            return linear(x, weight, bias, self.recipe)
        dtype, has_gradient = autocast_type(weight), torch.is_grad_enabled()
        # FSDP frees the gathered weight after a pass.
        needs_copy = getattr(self, "_is_fsdp_managed_module", False)
        source = Source(x, weight, bias, dtype, has_gradient, tuple(current.options), owners.call.divisor, needs_copy)
        return traced_logits.defer(source) if torch.compiler.is_dynamo_compiling() else lazy_logits.defer(source)

    def _raddle_defers(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
        if type(x) not in PLAIN or fp8.is_decoding(x) or x.dim() < (2 if torch.is_grad_enabled() else 3):
            return False
        if not can_fuse(x, weight) or (bias is not None and not can_fuse(x, bias)) or self.recipe is not None:
            return False
        if weight.dim() != 2 or x.shape[-1] != weight.shape[1] or x.is_meta or _is_exporting():
            return False
        if not torch.compiler.is_dynamo_compiling() and (lazy_logits.is_inside_function() or get_proxy_mode()):
            return False
        return not is_hooked(self) and not has_foreign_hooks()

    def _raddle_role(self) -> str:
        return "head"


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_exporting() -> bool:
    """Traced, PyTorch's own function also says so under torch.compile."""
    return torch.compiler.is_exporting()


def can_fuse(x: Tensor, *weights: Any) -> bool:
    """Whether the fused calls take these. They take less than `Linear`, and errors are left to the module."""
    if type(x) not in PLAIN or not (x.is_cuda or x.is_cpu):
        return False
    dtype, device, is_cast = x.dtype, x.device, has_autocast()
    for weight in weights:
        if type(weight) not in PLAIN or weight.device != device:
            return False
        if weight.dtype != dtype and not (is_cast and autocast_type(weight) == autocast_type(x)):
            return False
    if dtype not in FLOAT_TYPES or is_foreign(x, *weights):
        return False
    return not has_func_transform() and (torch.compiler.is_dynamo_compiling() or not torch._C._is_tracing())
