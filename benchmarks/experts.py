"""What the benchmarks of an experts layer share: its shape, its operands and its two passes."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from racing import BF16_ERROR, New, Side, Trial, are_near
from timing import Operands
from torch import Tensor

PRODUCTS = {"train": 9, "forward": 3}  # of T k H I multiplications each

Forward = Callable[..., Tensor]  # takes x, the ids, their weights, both matrices and any scales of those


class Row(NamedTuple):
    name: str
    tokens: int
    hidden: int
    width: int
    experts: int
    top_k: int

    def batch(self, new: New, turn: int = 0) -> Operands:
        """x, the ids, their weights and the result's gradient. Routing is even but for chance.

        If the tokens reach few experts, those are renumbered so that successive turns share none.
        """
        _, tokens, hidden, _, experts, top_k = self
        logits, ids = (new(tokens, experts).float() + new(tokens, experts) / 256).topk(top_k)  # bf16 alone has ties
        if 2 * ids.numel() <= experts:
            ranks = ids.new_zeros(experts).index_fill(0, ids.flatten(), 1).cumsum(0) - 1
            ids = (ranks[ids] + turn * ids.numel()) % experts
        return new(tokens, hidden), ids, logits.softmax(1).bfloat16(), new(tokens, hidden)

    @property
    def matrix_shapes(self) -> list[tuple[int, int]]:
        return [(2 * self.width, self.hidden), (self.hidden, self.width)]

    def matrices(self, new: New) -> Operands:
        return tuple(new(self.experts, n, k) / k**0.5 for n, k in self.matrix_shapes)

    def fp8_matrices(self, new: New) -> Operands:
        """Both, and then their scales for each 128x128, which are powers of two."""
        values = [new(self.experts, n, k, dtype=torch.float8_e4m3fn) for n, k in self.matrix_shapes]
        scales = [
            new(self.experts, -(-n // 128), -(-k // 128), dtype=torch.float32) / 2 ** round(math.log2(k) / 2)
            for n, k in self.matrix_shapes
        ]
        return *values, *scales

    def flops(self, pass_name: str) -> int:
        return 2 * PRODUCTS[pass_name] * self.tokens * self.top_k * self.hidden * self.width

    def side(self, pass_name: str, forward: Forward, reference: Forward, error: float = BF16_ERROR) -> Side:
        def is_right(results: list[Tensor], *operands: Tensor) -> bool:
            return are_near(results, run(pass_name, reference, *operands), error)

        return Side(functools.partial(run, pass_name, forward), is_right, self.flops(pass_name) / 1e12)

    def trial(self, pass_name: str, ours: Side, peers: dict[str, Side], fp8_weights: bool = False) -> Trial:
        turns = itertools.count()
        touched = 3 * min(self.experts, self.tokens * self.top_k) * self.hidden * self.width
        return Trial(
            pass_name,
            self.name,
            lambda new: self.batch(new, next(turns)),
            ours,
            peers,
            "TFLOP/s",
            self.flops(pass_name),
            touched if fp8_weights else 2 * touched,
            shared=self.fp8_matrices if fp8_weights else self.matrices,
        )


def row_of(line: dict[str, str], device: str) -> Row:
    row = Row(line["name"], *(int(line[field]) for field in Row._fields[1:]))
    if device == "cpu":
        return row._replace(tokens=min(row.tokens, 32), hidden=32, width=16, experts=min(row.experts, 2 * row.top_k))
    return row


def with_leaves(forward: Forward, *operands: Tensor) -> tuple[Tensor, list[Tensor]]:
    """The result, and the leaves that it depends on."""
    x, ids, weights, _, *matrices = operands
    leaves = [each.detach().requires_grad_() for each in (x, weights, *matrices)]
    return forward(leaves[0], ids, *leaves[1:]), leaves


def run(pass_name: str, forward: Forward, *operands: Tensor) -> list[Tensor]:
    """Takes a batch and then the matrices. In training, the gradients of x, the weights and the matrices follow y."""
    x, ids, weights, dy, *matrices = operands
    if pass_name == "forward":
        with torch.no_grad():
            return [forward(x, ids, weights, *matrices)]
    # Autograd's own thread would compile all rows' kernels one after another.
    with torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
        y, leaves = with_leaves(forward, *operands)
        return [y.detach(), *torch.autograd.grad(y, leaves, dy)]
