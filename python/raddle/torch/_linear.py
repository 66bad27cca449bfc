"""The drop-in for torch.nn.Linear."""

import functools
from typing import Any

import torch
from torch import Tensor

from .._arguments import TrainingRecipe
from .._broadcast import text
from . import _operators, _training
from ._autocast import autocast, autocast_type
from ._checks import FLOAT_TYPES
from ._context import PLAIN, has_autocast, has_func_transform, is_unobserved
from ._kinds import as_node, is_foreign, is_proxy, is_sharded
from ._matmul import matmul
from ._options import current

_is_scripting = getattr(torch.jit, "is_scripting", bool)  # PyTorch is removing TorchScript


class Linear(torch.nn.Linear):
    """A `torch.nn.Linear` that multiplies through raddle, with the same arguments, parameters and initial values.

    Dense float16, bfloat16, float32 and float64 tensors run on raddle. So do DTensors, and subclasses that override no
    operator. Anything else gives `nn.Linear`'s result, without the recipe. That covers other subclasses, such as
    torchao's, sparse and nested tensors, other devices, forward-mode differentiation, `torch.func.functionalize`,
    `torch.func` inside `torch.compile`, `torch.jit.script` and export to ONNX.

    With a `recipe`, all three GEMMs of training run in fp8 with accurate accumulation. The attribute of that name may
    be changed between calls. The input and the weight may then differ in type, and the result has the input's type, or
    autocast's.

    - "tensor" has one scale for each matrix, and e5m2 gradients. In a grouped GEMM or under `batch_invariant`, inputs
      and gradients have a scale for each row instead, or in the weight gradient one for each group.
    - "row" has a scale for each vector along the summed axis, and e4m3 gradients.
    - "block" has a scale for each 128 elements along the summed axis, or 128x128 of a weight, and e4m3 gradients.

    Only fp8 values and scales are kept for the backward pass. With a recipe, second derivatives and the backward pass
    of an exported program raise an error, and `torch.func` gives the unquantised result.
    """

    __jit_ignored_attributes__ = ("recipe",)
    recipe: TrainingRecipe | None = None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        recipe: TrainingRecipe | None = None,
    ) -> None:
        _training.check_recipe("Linear", recipe)
        super().__init__(in_features, out_features, bias, device, dtype)
        self.recipe = recipe

    def forward(self, input: Tensor) -> Tensor:
        if _is_scripting():  # TorchScript compiles only this branch
            return torch.nn.functional.linear(input, self.weight, self.bias)
        else:
            return linear(input, self.weight, self.bias, self.recipe)

    def extra_repr(self) -> str:
        return super().extra_repr() + ("" if self.recipe is None else f", recipe={self.recipe!r}")


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, recipe: str | None) -> Tensor:
    if recipe is None and is_unobserved() and type(x) in PLAIN and type(weight) in PLAIN:
        if has_autocast():
            x, weight = autocast(x), autocast(weight)
        if weight.dtype in FLOAT_TYPES:
            result = _operators.direct(x, weight.t(), None, bias, 1.0, 0.0, None, None, current.options)
            if result is not None:
                return result

    if is_proxy(x, weight, bias):
        return as_node(_traced_linear, x, weight, bias, recipe)  # type: ignore[no-any-return]
    if not _has_kernel(x, weight, bias, recipe):
        return torch.nn.functional.linear(x, weight, bias)
    if is_sharded(x, weight, bias):
        from . import _sharded

        if not all(is_sharded(tensor) for tensor in (x, weight, bias) if tensor is not None):
            return torch.nn.functional.linear(x, weight, bias)  # whether to replicate the others is DTensor's setting
        run = functools.partial(_on_shards, recipe=recipe, whole=weight)
        return _sharded.dense("Linear", run, {"input": x, "weight": weight}, {"bias": bias}, True, "NK")

    # As one matrix, the tokens' axes meet none of broadcasting's questions, on which a compiled graph would guard.
    rows = x if x.dim() == 2 else x.unsqueeze(0) if x.dim() == 1 else x.flatten(0, -2)
    if recipe is None:
        _check_factors(x, weight)
        y = matmul(rows, weight.t(), alpha=1.0, bias=bias)
    else:
        y = _training.linear(rows, weight, bias, recipe)
    return y if x.dim() == 2 else y.view(*x.shape[:-1], weight.shape[0])


def _check_factors(x: Tensor, weight: Tensor) -> None:
    if x.shape[-1] != weight.shape[1]:
        raise ValueError(
            f"Linear: input is {text(x.shape)} and weight is {text(weight.shape)}, but their last axes must be equal"
        )
    if x.dtype != weight.dtype and autocast_type(x) != autocast_type(weight):
        raise TypeError(f"Linear: input is {x.dtype} and weight is {weight.dtype}, but they must have one type")


def _traced_linear(x: Tensor, weight: Tensor, bias: Tensor | None, recipe: str | None) -> Tensor:
    """The node of a torch.fx graph, which may go on to TorchScript."""
    if _is_scripting():
        return torch.nn.functional.linear(x, weight, bias)
    else:
        return linear(x, weight, bias, recipe)


def _on_shards(x: Tensor, weight: Tensor, bias: Tensor | None, recipe: str | None, whole: Tensor) -> Tensor:
    if recipe is None and has_autocast() and type(weight) in PLAIN:
        weight = autocast(weight, whole)
    return linear(x, weight, bias, recipe)


def _has_kernel(x: Tensor, weight: Tensor, bias: Tensor | None, recipe: str | None) -> bool:
    types = (torch.float64,) if recipe is None and getattr(weight, "dtype", None) == torch.float64 else FLOAT_TYPES
    for tensor in (x, weight) if bias is None else (x, weight, bias):
        if not isinstance(tensor, Tensor) or tensor.dtype not in types:
            return False
    if is_foreign(x, weight, bias) or (recipe is not None and has_func_transform()):
        return False
    return x.dim() > 0 and weight.dim() == 2 and (bias is None or bias.shape == (weight.shape[0],))
