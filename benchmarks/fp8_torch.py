"""Times raddle's fp8 GEMMs, transposes and quantisers. Factors are e4m3 and results bf16.

The modes and their peers:
  tensor, tensor-fast, row  torch._scaled_mm, with the copies that it needs
  block                     that, and DeepGEMM if it is installed
  grouped                   raddle's own bf16 forward pass
  deep-gemm                 the same block-scaled grouped GEMMs, beside DeepGEMM if it is installed
  quantize                  the transposes and quantisers in PyTorch, eager and under torch.compile
  copy                      the same, beside a plain copy of the source; the ratio is of bytes a second

timing.py has the method. The exit status is 1 if raddle's result is wrong or a run fails.
"""

import argparse
import functools
import math
import sys

import grouped_torch
import racing
import rivals
import torch
from racing import New, Side, Trial
from timing import Operands, Run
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

    side = Side(ours, is_right, 2 * m * n * k / 1e12)
    peers = {"_scaled_mm": side._replace(run=theirs)} | (
        rivals.deep_gemm_dense(side, device) if mode == "block" else {}
    )
    moved = (m + n) * k + 2 * m * n
    return Trial(mode, line["name"], operands, side, peers, "TFLOP/s", m * n * k, moved, line.get("class", ""))


def quantised(x: Tensor, block: tuple[int, int]) -> list[Tensor]:
    """In plain PyTorch, for an x of whole blocks."""
    rows, columns = (extent if side == -1 else side for side, extent in zip(block, x.shape, strict=True))
    tiles = x.contiguous().view(x.shape[0] // rows, rows, x.shape[1] // columns, columns)
    scale = tiles.abs().amax((1, 3), keepdim=True).float().clamp(min=1e-30) / torch.finfo(E4M3).max
    return [(tiles / scale).to(E4M3).view(x.shape), scale.squeeze(1, 3)]


def copy_trials(device: str) -> list[Trial]:
    shape = (12288, 4096) if device == "cuda" else (128, 256)
    count = math.prod(shape)

    def is_same(x: Tensor, y: Tensor) -> bool:
        return torch.equal(x.view(torch.uint8), y.contiguous().view(torch.uint8))

    def trials(name: str, dtype: torch.dtype, ours: Side, theirs: Run) -> list[Trial]:
        moved = 2 * count * dtype.itemsize
        plain = Side(lambda x: [x.clone()], lambda results, x: is_same(results[0], x), moved / 1e9)
        parts = {"copy": {"clone": plain}, "quantize": racing.eager_and_compiled(ours._replace(run=theirs), device)}
        return [
            Trial(
                part, name, lambda new: (new(*shape, dtype=dtype),), ours, peers, "GB/s", 0, moved, takes_kernels=False
            )
            for part, peers in parts.items()
        ]

    def transpose(dtype: torch.dtype) -> tuple[Side, Run]:
        moved = 2 * count * dtype.itemsize
        ours = Side(lambda x: [raddle.torch.transpose(x)], lambda results, x: is_same(results[0], x.T), moved / 1e9)
        return ours, lambda x: [x.T.contiguous()]

    def quantiser(block: tuple[int, int], forms: list[bool]) -> tuple[Side, Run]:
        """Its work is the least that it could move, without the scales."""

        def run(x: Tensor) -> list[Tensor]:
            if len(forms) == 1:
                return list(raddle.torch.quantize(x, block, transposed=forms[0]))
            return [tensor for form in raddle.torch.quantize_both(x, block) for tensor in form]

        def is_right(results: list[Tensor], x: Tensor) -> bool:
            got = [dequantised(*pair, torch.float32) for pair in zip(results[::2], results[1::2], strict=True)]
            wants = [(x.T if transposed else x).float() for transposed in forms]
            return all(torch.allclose(*pair, rtol=0.063, atol=1e-4) for pair in zip(got, wants, strict=True))

        def theirs(x: Tensor) -> list[Tensor]:
            return [tensor for transposed in forms for tensor in quantised(x.T if transposed else x, block)]

        return Side(run, is_right, (2 + len(forms)) * count / 1e9), theirs

    types = {"e4m3": E4M3, "bf16": torch.bfloat16}
    ways = {"": [False], "-transposed": [True], "-both": [False, True]}
    found = [trials(f"transpose-{name}", dtype, *transpose(dtype)) for name, dtype in types.items()] + [
        trials(f"quantize-{name}{way}", torch.bfloat16, *quantiser(block, forms))
        for name, block in BLOCKS.items()
        for way, forms in ways.items()
    ]
    return [trial for of_one_part in zip(*found, strict=True) for trial in of_one_part]


def grouped_trial(row: grouped_torch.Row) -> Trial:
    """Beside raddle's own bf16."""

    def operands(new: New) -> Operands:
        factors = row.factors("forward", functools.partial(new, dtype=E4M3))
        return *factors, *scales(new, "block", sum(row.sizes), row.n, row.k, len(row.sizes))

    def run(*operands: Tensor) -> list[Tensor]:
        return [raddle.torch.scaled_grouped_matmul(*operands, offsets=row.offsets, recipe="block")]

    def in_bf16(x: Tensor, w: Tensor, scale_x: Tensor, scale_w: Tensor) -> Operands:
        return dequantised(x, scale_x), dequantised(w.mT, scale_w.mT).mT

    def is_right(results: list[Tensor], *operands: Tensor) -> bool:
        return is_near(results[0], row.reference(*in_bf16(*operands)))

    ours = Side(run, is_right, row.flops / 1e12)
    bf16 = ours._replace(run=row.side(raddle.torch.grouped_mm, ours.work).run, prepare=in_bf16)
    row_class = "decode" if "decode" in row.passes else "train"
    trial = Trial("grouped", row.name, operands, ours, {"bf16": bf16}, "TFLOP/s", row.flops, row.bytes // 2, row_class)
    return trial._replace(peer_is_raddle=True)


def grouped_trials(row: grouped_torch.Row) -> list[Trial]:
    trial = grouped_trial(row)
    peers = row.deep_gemm(trial.ours)
    return [trial, trial._replace(part="deep-gemm", peers=peers, peer_is_raddle=False)] if peers else [trial]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--grouped-suite", type=racing.suite_path, default=str(racing.SUITES / "grouped.csv"))
    arguments = racing.parse(parser, "fp8.csv", "--modes", [*PRODUCTS, "grouped", "deep-gemm", "quantize", "copy"], 0.3)
    device = arguments.device
    trials = [product_trial(line, mode, device) for mode in PRODUCTS for line in racing.read_suite(arguments.suite)]
    trials += [
        trial for row in grouped_torch.read_rows(arguments.grouped_suite, device) for trial in grouped_trials(row)
    ]
    return racing.run(trials + copy_trials(device), arguments, parser)


if __name__ == "__main__":
    sys.exit(main())
