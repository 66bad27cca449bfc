"""Times both passes of a transformers experts layer in bf16, with peft's LoRA on both of its matrices.

The yardstick "all-weights" is raddle training the matrices themselves. The peer "stock" is peft on transformers'
grouped_mm experts. The adapters are float32, as peft makes them. Results and gradients are checked against peft on the
stock experts. timing.py has the method. The exit status is 1 if raddle's result is wrong or a run fails.
"""

import argparse
import functools
import sys

import experts
import moe_torch
import peft
import racing
import torch
from moe_torch import OURS, STOCK
from racing import BF16_ERROR, New, Side, Trial
from timing import Operands
from torch import Tensor, nn

MATRICES = ["gate_up_proj", "down_proj"]
ALL_WEIGHTS = "all-weights"


class Row(moe_torch.Row):
    def factors(self, new: New, rank: int) -> Operands:
        """A and B of each matrix, as peft stores them."""
        ranks = rank * self.experts
        pairs = [(new(ranks, k) / k**0.5, new(n, ranks) / (4 * rank**0.5)) for n, k in self.matrix_shapes]
        return tuple(factor.float() for pair in pairs for factor in pair)

    def adapted(self, implementation: str, rank: int, gate_up: Tensor, down: Tensor, *factors: Tensor) -> nn.Module:
        model = nn.ModuleDict({"experts": self.layer(implementation)})
        model.experts.gate_up_proj, model.experts.down_proj = nn.Parameter(gate_up), nn.Parameter(down)
        config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=[], target_parameters=MATRICES)
        peft.inject_adapter_in_model(config, model)
        for wrapper in model.modules():
            if hasattr(wrapper, "parameter_name"):
                first = 2 * MATRICES.index(wrapper.parameter_name)
                wrapper.lora_A.default.weight, wrapper.lora_B.default.weight = map(nn.Parameter, factors[first:][:2])
        return model.experts

    def with_lora(self, rank: int) -> Trial:
        def is_right(results: list[Tensor], *operands: Tensor) -> bool:
            expected = both_passes(*operands[:4], self.adapted(STOCK, rank, *operands[4:]))
            return racing.are_near(results, expected, BF16_ERROR)

        def side(implementation: str) -> Side:
            adapted = functools.partial(self.adapted, implementation, rank)
            return Side(both_passes, is_right, self.flops("train") / 1e12, prepare_shared=lambda *x: (adapted(*x),))

        ours, stock = (moe_torch.forward_of(self.layer(name)) for name in (OURS, STOCK))
        whole = self.side("train", ours, stock)
        whole = whole._replace(
            prepare_shared=lambda *shared: shared[:2],
            is_right=lambda results, *operands, check=whole.is_right: check(results, *operands[:6]),
        )
        return self.trial("train", side(OURS), {ALL_WEIGHTS: whole, "stock": side(STOCK)})._replace(
            shared=lambda new: (*self.matrices(new), *self.factors(new, rank)), reports_peak=True, yardstick=ALL_WEIGHTS
        )


def both_passes(x: Tensor, ids: Tensor, weights: Tensor, dy: Tensor, layer: nn.Module) -> list[Tensor]:
    """The result, and the gradients of x, the routing weights and the adapters."""
    leaves = [x.detach().requires_grad_(), weights.detach().requires_grad_()]
    leaves += [each for each in layer.parameters() if each.requires_grad]
    with torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
        y = layer(leaves[0], ids, leaves[1])
        return [y.detach(), *torch.autograd.grad(y, leaves, dy)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rank", type=int, default=16)
    arguments = racing.parse(parser, "moe.csv", "--passes", ["train"], 0.6)
    if arguments.rank < 1:
        parser.error(f"--rank is {arguments.rank}, but it must be at least 1")
    rows = [Row(*experts.row_of(line, arguments.device)) for line in racing.read_suite(arguments.suite)]
    return racing.run([row.with_lora(arguments.rank) for row in rows], arguments, parser)


if __name__ == "__main__":
    sys.exit(main())
