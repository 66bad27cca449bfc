"""Races packed weights against the same weights in bf16, and against Humming if that is installed.

The parts and their peers:
  linear    `linear`, beside cuBLAS and, in int4 and mxfp4, Humming
  gradient  the gradient of its input, beside cuBLAS
  experts   the forward pass of MXFP4 experts, beside raddle in bf16 and Humming

A further line gives each side's time over bf16's. timing.py has the method.
The exit status is 1 if raddle's result is wrong or a run fails.
"""

import argparse
import functools
import sys

import expert_rivals
import experts
import racing
import rivals
import torch
from humming_rival import Coding, HummingGemm
from race_rivals import plain_layer
from racing import Side, Trial
from timing import Operands
from torch import Tensor

import raddle.torch
from raddle.torch import PackedWeight

PARTS = ["linear", "gradient", "experts"]
ERROR = 2**-8  # allowed, as a share of a result's norm
HUMMING = {
    "int4": {"b_dtype": "uint4", "weight_scale_group_size": 128},
    "mxfp4": {"b_dtype": "float4e2m1", "bs_dtype": "float8e8m0", "weight_scale_group_size": 32},
}


def quantized(weight: Tensor, format: str) -> PackedWeight:
    """int4 has no zero points here, as in most checkpoints."""
    if format != "int4":
        return raddle.torch.quantize_weight(weight, format)
    groups = weight.unflatten(-1, (-1, 128))
    scales = (groups.abs().amax(-1, keepdim=True) / 7).clamp(min=1e-8)
    codes = ((groups / scales).round().clamp(-8, 7) + 8).to(torch.uint8)
    return raddle.torch.pack_weight(codes.flatten(-2), scales.squeeze(-1), format=format)


def humming_coding(format: str) -> Coding:
    """Padded as vLLM pads it."""

    def tensors(weight: Tensor) -> Operands:
        codes, scales, *_ = quantized(weight, format).unpack()
        return codes[..., ::2] | codes[..., 1::2] << 4, scales

    return Coding(HUMMING[format], tensors, multiples=(256, 128))


def linear_trial(part: str, line: dict[str, str], device: str) -> Trial:
    m, n, k = (int(line[name]) if device == "cuda" else min(int(line[name]), 128) for name in "mnk")
    format, is_gradient = line["format"], part == "gradient"

    def packed(rows: Tensor, weight: Tensor) -> tuple[Tensor, PackedWeight]:
        return rows, quantized(weight, format)

    def expanded(rows: Tensor, weight: Tensor) -> Operands:
        matrix = quantized(weight, format).dequantize()
        return rows, matrix if is_gradient else matrix.T

    def is_right(results: list[Tensor], *operands: Tensor, error: float = ERROR) -> bool:
        return racing.are_near(results, [torch.mm(*(x.float() for x in expanded(*operands)))], error)

    def gradient(dy: Tensor, weight: PackedWeight) -> list[Tensor]:
        """As autograd calls it, without a forward pass before it."""
        return [torch.ops.raddle._packed_linear(dy, weight._data, None, weight._layout, True, False, 0, "", False)]

    ours = Side(
        gradient if is_gradient else lambda *x: [raddle.torch.linear(*x)], is_right, 2 * m * n * k / 1e12, packed
    )
    peers = {"bf16": ours._replace(run=lambda *x: [torch.mm(*x)], prepare=expanded)}
    if not is_gradient and format in HUMMING and rivals.installed("humming", device):
        gemm = functools.cache(lambda: HummingGemm(humming_coding(format), m, n, k, device))
        peers["humming"] = ours._replace(
            run=lambda x, *weight: [gemm()(x, weight)],
            is_right=functools.partial(is_right, error=2 * ERROR),  # it adds the slices of a split in bf16
            prepare=lambda x, weight: (x, *gemm().packed(weight)),
        )
    return Trial(
        part,
        line["name"],
        lambda new: (new(m, n if is_gradient else k), new(n, k)),
        ours,
        peers,
        "TFLOP/s",
        2 * m * n * k,
        n * k // 2 + 2 * m * (n + k),
        takes_kernels=not is_gradient,
        yardstick="bf16",
    )


def experts_trial(part: str, line: dict[str, str], device: str) -> Trial:
    row = experts.row_of(line, device)

    def packed(*matrices: Tensor) -> tuple[PackedWeight, ...]:
        return tuple(quantized(matrix, "mxfp4") for matrix in matrices)

    def expanded(*matrices: Tensor) -> Operands:
        return tuple(weight.dequantize() for weight in packed(*matrices))

    side = row.side("forward", raddle.torch.moe_experts, lambda *x: plain_layer(*x[:3], *expanded(*x[3:])))
    peers = {"bf16": side._replace(prepare_shared=expanded)}
    peers |= expert_rivals.humming(side, row, device, humming_coding("mxfp4"))
    trial = row.trial("forward", side._replace(prepare_shared=packed), peers)
    return trial._replace(part=part, bytes=trial.bytes // 4, yardstick="bf16")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--experts-suite", type=racing.suite_path, default=str(racing.SUITES / "rivals/packed-experts.csv")
    )
    arguments = racing.parse(parser, "rivals/packed.csv", "--parts", PARTS, 0.3)
    trials = [
        make(line["part"], line, arguments.device)._replace(row_class=line["class"])
        for make, suite in ((linear_trial, arguments.suite), (experts_trial, arguments.experts_suite))
        for line in racing.read_suite(suite)
    ]
    return racing.run(trials, arguments, parser)


if __name__ == "__main__":
    sys.exit(main())
