"""Times a transformers experts layer in bf16 with raddle's implementation.

The peers are the stock grouped_mm implementation, eager and under torch.compile, and in the forward pass vLLM's fused
experts if vLLM is installed. The pass train is forward plus backward, with all gradients. All are checked against the
eager implementation. timing.py has the method. The exit status is 1 if raddle's result is wrong or a run fails.
"""

import argparse
import sys

import expert_rivals
import experts
import racing
import torch
from experts import PRODUCTS, Forward, with_leaves
from racing import New, Trial
from timing import Operands
from torch import Tensor, nn
from transformers import Qwen3MoeConfig
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts

import raddle.transformers  # noqa: F401

OURS, STOCK = "raddle", "grouped_mm"


class Row(experts.Row):
    def operands(self, new: New) -> Operands:
        return *self.batch(new), *self.matrices(new)

    def layer(self, implementation: str) -> nn.Module:
        shape = {"hidden_size": self.hidden, "moe_intermediate_size": self.width, "num_experts": self.experts}
        with torch.device("meta"):
            return Qwen3MoeExperts(Qwen3MoeConfig(**shape, experts_implementation=implementation))

    def forwards(self, device: str) -> dict[str, Forward]:
        """raddle's, and then its peers'."""
        stock = forward_of(self.layer(STOCK))
        return {OURS: forward_of(self.layer(OURS)), "eager": stock, "compiled": racing.compiled(stock, device)}

    def beside_stock(self, part: str, device: str) -> Trial:
        reference = forward_of(self.layer("eager"))
        sides = {name: self.side(part, each, reference) for name, each in self.forwards(device).items()}
        ours = sides.pop(OURS)
        return self.trial(part, ours, sides | (expert_rivals.vllm(ours, device) if part == "forward" else {}))


def forward_of(layer: nn.Module) -> Forward:
    def forward(x: Tensor, ids: Tensor, weights: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
        return torch.func.functional_call(layer, {"gate_up_proj": gate_up, "down_proj": down}, (x, ids, weights))

    return forward


def kept_bytes(forward: Forward, operands: Operands) -> int:
    """Of all that autograd saves but the two matrices."""
    storages = {}

    def note(x: Tensor) -> Tensor:
        storages[x.untyped_storage().data_ptr()] = x.untyped_storage().nbytes()
        return x.detach()

    with torch.autograd.set_multithreading_enabled(False), torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
        with_leaves(forward, *operands)
    matrices = [x.untyped_storage().data_ptr() for x in operands[-2:]]
    return sum(size for address, size in storages.items() if address not in matrices)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    arguments = racing.parse(parser, "moe.csv", "--passes", list(PRODUCTS), 0.6)
    rows = [Row(*experts.row_of(line, arguments.device)) for line in racing.read_suite(arguments.suite)]
    rows = [row for row in rows if racing.is_chosen(row.name, arguments)]
    trials = [row.beside_stock(part, arguments.device) for part in PRODUCTS for row in rows]
    status = racing.run(trials, arguments, parser)
    if arguments.warm:
        return status

    lines = [f"\n{'MiB kept for backward':<26} {'raddle':>9} {'eager':>9} {'compiled':>9}"]
    for row in rows:
        operands = row.operands(racing.random_operand(arguments.device))
        forwards = row.forwards(arguments.device)
        lines.append(
            f"{row.name:<26}" + "".join(f" {kept_bytes(each, operands) / 2**20:9.2f}" for each in forwards.values())
        )
    print(*lines, sep="\n")
    return status


if __name__ == "__main__":
    sys.exit(main())
