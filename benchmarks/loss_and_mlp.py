"""Times both passes of `linear_cross_entropy` and of `gated_mlp` in bf16, with each side's peak memory.

The yardstick "bare" is their three or six GEMMs alone, by torch.mm. The other peers are torch.compile, and Liger if it
is installed. The parts mlp-tensor, mlp-row and mlp-block multiply in fp8, beside raddle's bf16. Results and gradients
are checked against eager PyTorch, and the peak includes them. timing.py has the method.
The exit status is 1 if raddle's result is wrong or a run fails.
"""

import argparse
import functools
import sys
from collections.abc import Callable
from typing import NamedTuple

import racing
import rivals
import torch
from racing import BF16_ERROR, FP8_ERROR, New, Side, Trial
from timing import Operands
from torch import Tensor
from torch.nn import functional

import raddle.torch

RECIPES = {f"mlp-{recipe}": recipe for recipe in ("tensor", "row", "block")}
BARE = "bare"
LIGER = "liger_kernel.transformers.functional"
LIGER_CHUNKS = (1, 4, 16)  # its chunk_mem_const, which trades memory for speed

Forward = Callable[..., Tensor]


class Row(NamedTuple):
    name: str
    tokens: int
    hidden: int
    width: int
    vocabulary: int


def row_of(line: dict[str, str], device: str) -> Row:
    row = Row(line["name"], *(int(line[field]) for field in Row._fields[1:]))
    return row._replace(tokens=48, hidden=32, width=64, vocabulary=101) if device == "cpu" else row


def both_passes(forward: Forward, gradient: Tensor, *inputs: Tensor) -> list[Tensor]:
    """The result, and the gradient of each float input."""
    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    # Autograd's own thread would compile all rows' kernels one after another.
    with torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
        result = forward(*leaves)
        return [result.detach(), *torch.autograd.grad(result, [x for x in leaves if x.requires_grad], gradient)]


def side_of(forward: Forward, reference: Forward, flops: int, error: float = BF16_ERROR) -> Side:
    def is_right(results: list[Tensor], *operands: Tensor) -> bool:
        return racing.are_near(results, both_passes(reference, *operands), error)

    return Side(functools.partial(both_passes, forward), is_right, flops / 1e12)


def are_finite(results: list[Tensor], *_: Tensor) -> bool:
    return all(x.isfinite().all() for x in results)


def trial_of(part: str, row: Row, operands: Callable[[New], Operands], ours: Side, peers: dict[str, Side]) -> Trial:
    moved = 2 * row.hidden * (row.tokens + (row.vocabulary if part == "loss" else 3 * row.width))
    flops = ours.work * 1e12
    return Trial(part, row.name, operands, ours, peers, "TFLOP/s", flops, moved, reports_peak=True, yardstick=BARE)


def plain_loss(x: Tensor, weight: Tensor, target: Tensor) -> Tensor:
    return functional.cross_entropy(functional.linear(x, weight).float(), target)


def bare_loss(_: Tensor, x: Tensor, weight: Tensor, target: Tensor) -> list[Tensor]:
    logits = torch.mm(x, weight.T)
    return [torch.mm(logits, weight), torch.mm(logits.T, x)]


def loss_trial(row: Row, device: str) -> Trial:
    def operands(new: New) -> Operands:
        x, weight = new(row.tokens, row.hidden), new(row.vocabulary, row.hidden) / row.hidden**0.5
        return torch.ones((), device=x.device), x, weight, torch.randint(row.vocabulary, (row.tokens,), device=x.device)

    flops = 6 * row.tokens * row.hidden * row.vocabulary
    side = functools.partial(side_of, reference=plain_loss, flops=flops)
    peers = {BARE: Side(bare_loss, are_finite, flops / 1e12), "compiled": side(racing.compiled(plain_loss, device))}
    if liger := rivals.installed(LIGER, device):
        for chunk in LIGER_CHUNKS:
            loss = functools.partial(liger.liger_fused_linear_cross_entropy, chunk_mem_const=chunk)
            peers[f"liger-{chunk}"] = side(loss)._replace(can_be_captured=False)
    return trial_of("loss", row, operands, side(raddle.torch.linear_cross_entropy), peers)


def swiglu(g: Tensor, u: Tensor) -> Tensor:
    return functional.silu(g) * u


def plain_mlp(x: Tensor, gate: Tensor, up: Tensor, down: Tensor, activation: Forward = swiglu) -> Tensor:
    return functional.linear(activation(functional.linear(x, gate), functional.linear(x, up)), down)


def bare_mlp(dy: Tensor, x: Tensor, gate_up: Tensor, down: Tensor) -> list[Tensor]:
    """A matrix of the right shape stands for the activation, and for its gradient."""
    both, hidden = torch.mm(x, gate_up.T), torch.mm(dy, down)
    return [torch.mm(hidden, down.T), torch.mm(dy.T, hidden), torch.mm(both, gate_up), torch.mm(both.T, x)]


def mlp_trial(part: str, row: Row, device: str) -> Trial:
    def operands(new: New) -> Operands:
        shapes = (row.width, row.hidden), (row.width, row.hidden), (row.hidden, row.width)
        return new(row.tokens, row.hidden), new(row.tokens, row.hidden), *[new(n, k) / k**0.5 for n, k in shapes]

    def joined(dy: Tensor, x: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Operands:
        return dy, x, torch.cat([gate, up]), down

    flops = 18 * row.tokens * row.hidden * row.width
    side = functools.partial(side_of, reference=plain_mlp, flops=flops)
    peers = {BARE: Side(bare_mlp, are_finite, flops / 1e12, joined)}
    ours = side(raddle.torch.gated_mlp)
    if part in RECIPES:
        in_fp8 = side(functools.partial(raddle.torch.gated_mlp, recipe=RECIPES[part]), error=FP8_ERROR)
        return trial_of(part, row, operands, in_fp8, peers | {"bf16": ours})._replace(peer_is_raddle=True)
    peers["compiled"] = side(racing.compiled(plain_mlp, device))
    if liger := rivals.installed(LIGER, device):
        peers["liger"] = side(functools.partial(plain_mlp, activation=liger.liger_swiglu))
    return trial_of(part, row, operands, ours, peers)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments = racing.parse(parser, "models/layers.csv", "--parts", ["loss", "mlp", *RECIPES], 0.6)
    rows = [row_of(line, arguments.device) for line in racing.read_suite(arguments.suite)]
    trials = [
        loss_trial(row, arguments.device) if part == "loss" else mlp_trial(part, row, arguments.device)
        for part in arguments.parts
        for row in rows
    ]
    return racing.run(trials, arguments, parser)


if __name__ == "__main__":
    sys.exit(main())
