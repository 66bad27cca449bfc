"""Times raddle's fp8 products, transposes and quantisers. Factors are e4m3 and results bf16.

In the modes tensor, tensor-fast, row and block the peer is torch._scaled_mm, with the copies that it needs. In the mode
copy it is a plain copy of the source, and the ratio is of bytes a second. In the mode grouped it is raddle's own bf16
forward pass. racing.py has the method. The exit status is 1 if raddle's result is wrong or a run fails.
"""

import argparse
import functools
import math
import sys

import grouped_torch
import racing
import torch
from racing import New, Operands, Side, Trial
from torch import Tensor

import raddle.torch

E4M3 = torch.float8_e4m3fn
PRODUCTS = ["tensor", "tensor-fast", "row", "block"]
BLOCKS = {"1x128": (1, 128), "128x128": (128, 128), "row": (1, -1), "tensor": (-1, -1)}


def blocks(extent: int) -> int:
    return -(-extent // 128)


def scales(new: New, recipe: str, m: int, n: int, k: int, *batch: int) -> Operands:
    """In the orders that torch._scaled_mm demands. Only B's are batched."""
    new = functools.partial(new, dtype=torch.float32)
    if recipe == "block":
        return new(blocks(k), m).T, new(*batch, blocks(n), blocks(k)).mT
    return (new(m, 1), new(1, n)) if recipe == "row" else (new(1, 1), new(1, 1))


def dequantised(data: Tensor, scale: Tensor, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    scale = scale.to(dtype)
    for axis in (-2, -1):
        if scale.shape[axis] not in (1, data.shape[axis]):
            scale = scale.repeat_interleave(128, axis).narrow(axis, 0, data.shape[axis])
    return data.to(dtype).mul_(scale)


def is_near(got: Tensor, want: Tensor) -> bool:
    """Fast accumulation is off by up to 2.2% of a typical sum at K = 16384, in PyTorch too, whatever the scales."""
    typical = float(torch.linalg.vector_norm(want, dtype=torch.float32)) / math.sqrt(want.numel())
    return torch.allclose(got, want, rtol=2**-5, atol=0.025 * typical)


def product_trial(line: dict[str, str], mode: str, device: str) -> Trial:
    m, n, k = (int(line[axis]) for axis in "mnk")
    if device == "cpu":
        m, n, k = min(m, 5), 16, 144
    recipe, fast = mode.removesuffix("-fast"), mode.endswith("-fast")

    def operands(new: New) -> Operands:
        a = new(m, k, dtype=E4M3) if line["a"] == "row" else new(k, m, dtype=E4M3).T
        b = new(k, n, dtype=E4M3) if line["b"] == "row" else new(n, k, dtype=E4M3).T
        return a, b, *scales(new, recipe, m, n, k)

    def ours(*operands: Tensor) -> list[Tensor]:
        return [raddle.torch.scaled_matmul(*operands, recipe=recipe, fast_accum=fast)]

    def theirs(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor) -> list[Tensor]:
        a, b = a.contiguous(), b.T.contiguous().T
        if recipe == "block" and m % 4:  # cuBLASLt takes block scales only for a multiple of 4 rows
            rows = (0, -m % 4)
            a = torch.nn.functional.pad(a.view(torch.uint8), (0, 0, *rows)).view(E4M3)
            scale_a = torch.nn.functional.pad(scale_a.T, rows).contiguous().T
        if device == "cpu" and recipe != "tensor":  # which is all that PyTorch has there
            return [(dequantised(a, scale_a) @ dequantised(b, scale_b))[:m]]
        return [torch._scaled_mm(a, b, scale_a, scale_b, out_dtype=torch.bfloat16, use_fast_accum=fast)[:m]]

    def is_right(results: list[Tensor], a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor) -> bool:
        return is_near(results[0], dequantised(a, scale_a) @ dequantised(b, scale_b))

    sides = (Side(run, is_right, 2 * m * n * k / 1e12) for run in (ours, theirs))
    return Trial(mode, line["name"], operands, *sides, "TFLOP/s", m * n * k, (m + n) * k + 2 * m * n)


def copy_trials(device: str) -> list[Trial]:
    shape = (12288, 4096) if device == "cuda" else (136, 144)
    count = math.prod(shape)

    def is_same(x: Tensor, y: Tensor) -> bool:
        return torch.equal(x.view(torch.uint8), y.contiguous().view(torch.uint8))

    def trial(name: str, dtype: torch.dtype, ours: Side) -> Trial:
        moved = 2 * count * dtype.itemsize
        plain = Side(lambda x: [x.clone()], lambda results, x: is_same(results[0], x), moved / 1e9)
        return Trial("copy", name, lambda new: (new(*shape, dtype=dtype),), ours, plain, "GB/s", 0, moved, False)

    def transpose(dtype: torch.dtype) -> Side:
        moved = 2 * count * dtype.itemsize
        return Side(lambda x: [raddle.torch.transpose(x)], lambda results, x: is_same(results[0], x.T), moved / 1e9)

    def quantiser(block: tuple[int, int], forms: list[bool]) -> Side:
        """Its work is the least that it could move, without the scales."""

        def run(x: Tensor) -> list[Tensor]:
            if len(forms) == 1:
                return list(raddle.torch.quantize(x, block, transposed=forms[0]))
            return [tensor for form in raddle.torch.quantize_both(x, block) for tensor in form]

        def is_right(results: list[Tensor], x: Tensor) -> bool:
            got = [dequantised(*pair, torch.float32) for pair in zip(results[::2], results[1::2], strict=True)]
            wants = [(x.T if transposed else x).float() for transposed in forms]
            return all(torch.allclose(*pair, rtol=0.063, atol=1e-4) for pair in zip(got, wants, strict=True))

        return Side(run, is_right, (2 + len(forms)) * count / 1e9)

    types = {"e4m3": E4M3, "bf16": torch.bfloat16}
    ways = {"": [False], "-transposed": [True], "-both": [False, True]}
    return [trial(f"transpose-{name}", dtype, transpose(dtype)) for name, dtype in types.items()] + [
        trial(f"quantize-{name}{way}", torch.bfloat16, quantiser(block, forms))
        for name, block in BLOCKS.items()
        for way, forms in ways.items()
    ]


def grouped_trial(row: grouped_torch.Row) -> Trial:
    def operands(new: New) -> Operands:
        factors = row.factors("forward", functools.partial(new, dtype=E4M3))
        block_scales = scales(new, "block", sum(row.sizes), row.n, row.k, len(row.sizes))
        return *factors, *block_scales, *row.factors("forward", new)

    def run(*operands: Tensor) -> list[Tensor]:
        return [raddle.torch.scaled_grouped_matmul(*operands[:4], offsets=row.offsets, recipe="block")]

    def is_right(results: list[Tensor], x: Tensor, w: Tensor, scale_x: Tensor, scale_w: Tensor, *_: Tensor) -> bool:
        return is_near(results[0], row.reference(dequantised(x, scale_x), dequantised(w.mT, scale_w.mT).mT))

    sides = Side(run, is_right, row.flops / 1e12), row.side(raddle.torch.grouped_mm, row.flops / 1e12)
    return Trial("grouped", row.name, operands, *sides, "TFLOP/s", row.flops, row.bytes // 2, peer_is_raddle=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--grouped-suite", type=racing.suite_path, default=str(racing.SUITES / "grouped.csv"))
    arguments = racing.parse(parser, "fp8.csv", "--modes", [*PRODUCTS, "copy", "grouped"], 0.15)
    device = arguments.device
    trials = [product_trial(line, mode, device) for mode in PRODUCTS for line in racing.read_suite(arguments.suite)]
    groups = [row for row in grouped_torch.read_rows(arguments.grouped_suite, device) if "forward" in row.passes]
    return racing.run([*trials, *copy_trials(device), *map(grouped_trial, groups)], arguments, parser)


if __name__ == "__main__":
    sys.exit(main())
