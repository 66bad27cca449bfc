"""Times raddle's grouped GEMMs in bf16, with weights stored as [G,N,K].

The peers are torch._grouped_mm and, in the forward pass, DeepGEMM if it is installed.
timing.py has the method. The exit status is 1 if raddle's result is wrong or a run fails.
"""

import argparse
import itertools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import racing
import rivals
import torch
from padding import round_up
from racing import New, Side, Trial
from timing import Operands
from torch import Tensor

import raddle.torch

PASSES = {"train": ["forward", "dgrad", "wgrad"], "decode": ["decode"]}


class Row(NamedTuple):
    name: str
    n: int
    k: int
    sizes: list[int]
    offsets: Tensor
    passes: list[str]

    @property
    def flops(self) -> int:
        return 2 * sum(self.sizes) * self.n * self.k

    @property
    def bytes(self) -> int:
        """What a forward pass must move, which leaves out the weights of empty groups."""
        return 2 * (sum(size > 0 for size in self.sizes) * self.n * self.k + sum(self.sizes) * (self.n + self.k))

    def factors(self, pass_name: str, new: New) -> Operands:
        """As torch._grouped_mm takes them."""
        tokens, groups = sum(self.sizes), len(self.sizes)
        if pass_name == "wgrad":
            return new(tokens, self.n).T, new(tokens, self.k)
        if pass_name == "dgrad":
            return new(tokens, self.n), new(groups, self.n, self.k)
        return new(tokens, self.k), new(groups, self.n, self.k).mT

    def reference(self, a: Tensor, b: Tensor) -> Tensor:
        if b.dim() == 2:
            return torch.stack([x @ y for x, y in zip(a.split(self.sizes, 1), b.split(self.sizes), strict=True)])
        return torch.cat([x @ w for x, w in zip(a.split(self.sizes), b, strict=True)])

    def side(self, product: Callable[[Tensor, Tensor, Tensor], Tensor], work: float) -> Side:
        def is_right(results: list[Tensor], *operands: Tensor) -> bool:
            # Both are rounded to bf16, and the sums of normal numbers are far above `atol`.
            return torch.allclose(results[0], self.reference(*operands), rtol=2**-6, atol=0.25)

        return Side(lambda *operands: [product(*operands, self.offsets)], is_right, work)

    def deep_gemm(self, ours: Side) -> dict[str, Side]:
        """Its masked layout is meant for decoding."""
        device = self.offsets.device.type
        capacity = round_up(max(self.sizes), 2 * rivals.TILE_ROWS)
        masked = rivals.deep_gemm_grouped(ours, self.sizes, device, capacity) if "decode" in self.passes else {}
        return rivals.deep_gemm_grouped(ours, self.sizes, device) | masked

    def trial(self, pass_name: str) -> Trial:
        work, unit = (self.bytes / 1e9, "GB/s") if pass_name == "decode" else (self.flops / 1e12, "TFLOP/s")
        ours = self.side(raddle.torch.grouped_mm, work)
        peers = {"_grouped_mm": self.side(torch._grouped_mm, work)}
        if pass_name in ("forward", "decode"):
            peers |= self.deep_gemm(ours)
        return Trial(
            pass_name, self.name, lambda new: self.factors(pass_name, new), ours, peers, unit, self.flops, self.bytes
        )


def row_of(line: dict[str, str], passes: list[str], device: str) -> Row:
    n, k, sizes = int(line["n"]), int(line["k"]), [int(size) for size in line["group_sizes"].split()]
    if device == "cpu":
        n, k, sizes = 24, 16, [min(size, 5) for size in sizes]
    offsets = torch.tensor(list(itertools.accumulate(sizes)), dtype=torch.int32, device=device)
    return Row(line["name"], n, k, sizes, offsets, passes)


def read_rows(suite: Path, device: str) -> list[Row]:
    return [row_of(line, PASSES[line["class"]], device) for line in racing.read_suite(suite)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    arguments = racing.parse(parser, "grouped.csv", "--passes", [*PASSES["train"], *PASSES["decode"]], 0.3)
    rows = read_rows(arguments.suite, arguments.device)
    return racing.run([row.trial(name) for row in rows for name in row.passes], arguments, parser)


if __name__ == "__main__":
    sys.exit(main())
