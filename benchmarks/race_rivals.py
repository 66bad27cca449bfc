"""Races raddle against those of DeepGEMM, vLLM, Humming and SonicMoE that are installed.

The parts and their rivals:
  dense        block-scaled fp8 GEMMs, beside DeepGEMM
  grouped      the same in groups; a row with a capacity is in the masked form
  forward      an experts layer in bf16, beside vLLM
  forward-fp8  the same with block-scaled fp8 weights, beside vLLM and Humming
  train        both passes of the layer in bf16, beside SonicMoE, with each side's peak memory
  train-fp8    the same with raddle multiplying in fp8, and so quantising its bf16 weights in each step

A row with no rival still has raddle's time. timing.py has the method.
The exit status is 1 if raddle's result is wrong or a run fails.
"""

import argparse
import functools
import sys

import expert_rivals
import experts
import fp8_torch
import grouped_torch
import racing
import rivals
import torch
from padding import Padding
from racing import Side, Trial
from timing import Operands
from torch import Tensor

import raddle.torch

PARTS = ["dense", "grouped", "forward", "forward-fp8", "train", "train-fp8"]


def dense_trial(line: dict[str, str], device: str) -> Trial:
    trial = fp8_torch.product_trial(line, "block", device)
    return trial._replace(peers=rivals.deep_gemm_dense(trial.ours, device))


def masked_side(packed: Side, sizes: list[int], capacity: int) -> Side:
    """raddle's masked call, for the operands of its packed one. Like DeepGEMM, it leaves the other rows unwritten."""
    padding = Padding(sizes, [capacity] * len(sizes))

    def prepare(x: Tensor, w: Tensor, scale_x: Tensor, scale_w: Tensor) -> Operands:
        counts = torch.tensor(sizes, dtype=torch.int32, device=x.device)
        return padding.stacked(x), w, padding.stacked(scale_x).mT.contiguous().mT, scale_w, counts

    def run(x: Tensor, w: Tensor, *others: Tensor) -> list[Tensor]:
        out = rivals.new_result(x, w.shape[2])
        return [raddle.torch.scaled_masked_grouped_matmul(x, w, *others, recipe="block", out=out)]

    def is_right(results: list[Tensor], *operands: Tensor) -> bool:
        return packed.is_right([padding.unpadded(results[0])], *operands)

    return Side(run, is_right, packed.work, prepare)


def grouped_trial(line: dict[str, str], device: str) -> Trial:
    row = grouped_torch.row_of(line, ["forward"], device)
    trial = fp8_torch.grouped_trial(row)
    capacity = int(line["capacity"] or 0)
    ours = masked_side(trial.ours, row.sizes, capacity) if capacity else trial.ours
    return trial._replace(ours=ours, peers=rivals.deep_gemm_grouped(trial.ours, row.sizes, device, capacity))


def plain_layer(x: Tensor, ids: Tensor, weights: Tensor, gate_up: Tensor, down: Tensor, *scales: Tensor) -> Tensor:
    """The reference, an expert at a time."""
    if scales:
        gate_up, down = map(fp8_torch.dequantised, (gate_up, down), scales)
    order, sizes = ids.flatten().argsort(), ids.flatten().bincount(minlength=len(down)).tolist()
    outputs = []
    for rows, first, second in zip(x.float()[order // ids.shape[1]].split(sizes), gate_up, down, strict=True):
        gate, up = (rows.to(x.dtype) @ first.T).float().chunk(2, 1)
        outputs.append((torch.nn.functional.silu(gate) * up).to(x.dtype) @ second.T)
    pairs = torch.cat(outputs)[order.argsort()].unflatten(0, ids.shape)
    return (pairs * weights.float()[..., None]).sum(1).to(x.dtype)


def layer_trial(part: str, line: dict[str, str], device: str) -> Trial:
    row = experts.row_of(line, device)
    pass_name, in_fp8 = part.removesuffix("-fp8"), part.endswith("-fp8")

    def forward(x: Tensor, ids: Tensor, weights: Tensor, gate_up: Tensor, down: Tensor, *scales: Tensor) -> Tensor:
        named = dict(zip(("gate_up_scale", "down_scale"), scales, strict=False))
        return raddle.torch.moe_experts(x, ids, weights, gate_up, down, recipe="block" if in_fp8 else None, **named)

    in_bf16 = row.side(pass_name, forward, plain_layer)
    ours = row.side(pass_name, forward, plain_layer, racing.FP8_ERROR) if in_fp8 else in_bf16
    if pass_name == "train":
        return row.trial(pass_name, ours, expert_rivals.sonic_moe(in_bf16, device))._replace(reports_peak=True)
    peers = expert_rivals.vllm(ours, device) | (expert_rivals.humming(ours, row, device) if in_fp8 else {})
    return row.trial(pass_name, ours, peers, fp8_weights=in_fp8)


def trials_of(part: str, arguments: argparse.Namespace) -> list[Trial]:
    """Of the chosen rows alone, since importing a rival takes seconds."""
    if part == "dense":
        make, lines = dense_trial, racing.read_suite(arguments.suite)
    elif part == "grouped":
        make, lines = grouped_trial, racing.read_suite(arguments.grouped_suite)
    else:
        make = functools.partial(layer_trial, part)
        lines = [line for line in racing.read_suite(arguments.experts_suite) if part.startswith(line["pass"])]
    return [
        make(line, arguments.device)._replace(part=part, row_class=line["class"])
        for line in lines
        if racing.is_chosen(line["name"], arguments)
    ]


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    for name in ("grouped", "experts"):
        parser.add_argument(
            f"--{name}-suite", type=racing.suite_path, default=str(racing.SUITES / f"rivals/{name}.csv")
        )
    return racing.parse(parser, "rivals/dense.csv", "--parts", PARTS, 0.3)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments = parse(parser)
    return racing.run([trial for part in arguments.parts for trial in trials_of(part, arguments)], arguments, parser)


if __name__ == "__main__":
    sys.exit(main())
