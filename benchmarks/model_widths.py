"""The widths of public transformers, and the weights that follow from them."""

import csv
from pathlib import Path
from typing import NamedTuple

WIDTHS = Path(__file__).parent / "suites" / "models" / "widths.csv"


class Weight(NamedTuple):
    name: str
    outputs: int
    inputs: int


class Model(NamedTuple):
    name: str
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    width: int  # of the MLP
    gated: bool
    vocabulary: int  # 0 without a head
    bias: bool  # whether the MLP's layers have one

    def weights(self) -> list[Weight]:
        """Those of one block, with the projections that share an input joined."""
        return [
            Weight(f"{self.name}-qkv", (self.heads + 2 * self.kv_heads) * self.head_size, self.hidden),
            Weight(f"{self.name}-out", self.hidden, self.heads * self.head_size),
            Weight(f"{self.name}-up", (2 if self.gated else 1) * self.width, self.hidden),
            Weight(f"{self.name}-down", self.hidden, self.width),
        ]

    def head(self) -> list[Weight]:
        """Padded to a multiple of 64, as trainers and servers do. Empty if the model has none."""
        return [Weight(f"{self.name}-head", -(-self.vocabulary // 64) * 64, self.hidden)] if self.vocabulary else []


def read_models() -> list[Model]:
    truth = {"true": True, "false": False}
    return [
        Model(
            name=line["name"],
            hidden=int(line["hidden"]),
            heads=int(line["heads"]),
            kv_heads=int(line["kv_heads"]),
            head_size=int(line["head_size"]),
            width=int(line["width"]),
            gated=truth[line["gated"]],
            vocabulary=int(line["vocabulary"] or 0),
            bias=truth[line["bias"]],
        )
        for line in csv.DictReader(WIDTHS.read_text().splitlines())
    ]
