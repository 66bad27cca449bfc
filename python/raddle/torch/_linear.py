from typing import Any

import torch

from .._arguments import TrainingRecipe
from ._matmul import matmul
from ._training import check_recipe, linear


class Linear(torch.nn.Linear):
    """`torch.nn.Linear`, with its arguments, parameters and initial values, multiplying through raddle.

    With a `recipe` ("tensor", "row" or "block") it quantises its factors and multiplies in fp8, in the backward pass
    too. The attribute of that name may be changed between calls.
    """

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
        check_recipe("Linear", recipe)
        super().__init__(in_features, out_features, bias, device, dtype)
        self.recipe = recipe

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if self.recipe is not None:
            return linear(input, self.weight, self.bias, self.recipe)
        return matmul(input, self.weight.t(), bias=self.bias)

    def extra_repr(self) -> str:
        return super().extra_repr() + ("" if self.recipe is None else f", recipe={self.recipe!r}")
