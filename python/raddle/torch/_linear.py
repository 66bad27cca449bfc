import torch

from ._matmul import matmul


class Linear(torch.nn.Linear):
    """`torch.nn.Linear`, with its arguments, parameters and initial values, multiplying through raddle."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return matmul(input, self.weight.t(), bias=self.bias)
