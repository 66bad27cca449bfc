"""Prints a suite of GEMMs drawn from the widths of public models, for `raddle bench` and `raddle tune`.

The same flags give the same suite. No shape comes twice, and none is a shape of the held-out suites. Fit on one draw,
and report on another that has its own --seed and leaves the first out with --exclude.
"""

import argparse
import csv
import itertools
import math
import random
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from held_out import is_held_out, key_of
from model_widths import Model, Weight, read_models

Key = tuple[int, int, int]

ORDERS = [(a, b) for a in ("row", "column") for b in ("row", "column")]
RANKS = (8, 16, 32, 64, 128)  # of a low-rank adapter
EXPERTS = (8, 16, 32, 64, 128, 256)
MOST_MISSES = 20_000  # draws in a row that give nothing new, before a class counts as used up


class Gemm(NamedTuple):
    name: str
    m: int
    n: int
    k: int
    a: str = "row"
    b: str = "column"
    batches: int = 1
    has_bias: bool = False

    def key(self) -> Key:
        return key_of(self.m, self.n, self.k)

    def flops(self) -> int:
        return 2 * self.batches * self.m * self.n * self.k

    def bytes(self) -> int:
        """Of A, B and D in 16 bits."""
        return 2 * self.batches * (self.m * self.k + self.k * self.n + self.m * self.n)

    def cells(self) -> list[object]:
        batch = f"x{self.batches}" if self.batches > 1 else ""
        name = f"{self.name}-{self.m}x{self.n}x{self.k}{batch}-{self.a[0]}{self.b[0]}"
        return [name, self.m, self.n, self.k, self.a, self.b, self.batches, str(self.has_bias).lower()]


def forward(weight: Weight, tokens: int, b: str = "column") -> Gemm:
    return Gemm(weight.name, tokens, weight.outputs, weight.inputs, "row", b)


def input_gradient(weight: Weight, tokens: int) -> Gemm:
    return Gemm(f"{weight.name}-dgrad", tokens, weight.inputs, weight.outputs, "row", "row")


def weight_gradient(weight: Weight, tokens: int) -> Gemm:
    return Gemm(f"{weight.name}-wgrad", weight.outputs, weight.inputs, tokens, "column", "row")


class Draws:
    """Has a method for each class. Every leading dimension is a multiple of 8, since a repack hides the kernel."""

    def __init__(self, seed: str, models: list[Model]) -> None:
        self.dice = random.Random(seed)
        self.models = models

    def count(self, least: int, most: int, multiple: int = 1) -> int:
        """Its logarithm is spread evenly."""
        size = math.exp(self.dice.uniform(math.log(least), math.log(most + multiple)))
        return min(int(size), most) // multiple * multiple

    def tokens(self, least: int, most: int) -> int:
        """Training pads half of its batches to a round number."""
        return self.count(least, most, self.dice.choice((1, 512)))

    def model(self, least: int = 0, most: float = math.inf) -> Model:
        return self.dice.choice([model for model in self.models if least <= model.hidden <= most])

    def weight(self, model: Model, *, or_head: bool = False) -> Weight:
        return self.dice.choice(model.weights() + (model.head() if or_head else []))

    def inference(self, weight: Weight, tokens: int) -> Gemm:
        """Most frameworks store a weight as [outputs, inputs], and some as its transpose."""
        return forward(weight, tokens, "row" if self.dice.random() < 0.25 else "column")

    def square(self) -> Gemm:
        side = self.model(2048).hidden if self.dice.random() < 0.25 else self.count(2048, 16384, 64)
        return Gemm("square", side, side, side, *self.dice.choice(ORDERS))

    def train(self) -> Gemm:
        weight, tokens = self.weight(self.model(1024), or_head=True), self.tokens(2048, 32768)
        return self.dice.choice(
            [forward(weight, tokens), input_gradient(weight, tokens), weight_gradient(weight, tokens)]
        )

    def prefill(self) -> Gemm:
        return self.inference(self.weight(self.model(2048)), self.count(129, 4096))

    def decode(self) -> Gemm:
        return self.inference(self.weight(self.model(1024), or_head=True), self.count(1, 128))

    def deep_k(self) -> Gemm:
        wide, narrow, tokens = self.model(4096), self.model(most=1280), self.tokens(8192, 65536)
        adapter = Weight(f"{wide.name}-adapter", wide.hidden, self.dice.choice(RANKS))
        router = Weight(f"{wide.name}-router", self.dice.choice(EXPERTS), wide.hidden)
        return self.dice.choice(
            [
                weight_gradient(self.weight(narrow), tokens),
                weight_gradient(adapter, tokens),
                forward(router, self.count(128, 4096)),
                input_gradient(self.dice.choice(wide.head()), self.count(16, 512)),
            ]
        )

    def small(self) -> Gemm:
        weight = self.weight(self.model(most=1280))
        a, b = self.dice.choice(ORDERS)
        tokens = self.count(64, 2048, 8 if a == "column" else 1)
        return Gemm(weight.name, tokens, weight.outputs, weight.inputs, a, b)

    def batched(self) -> Gemm:
        """The products of attention, with a matrix for each head of each sequence."""
        model = self.model()
        keys, size, batches = self.count(128, 4096, 8), model.head_size, model.heads * self.count(1, 8)
        queries = keys if self.dice.random() < 0.5 else self.count(16, keys)
        return self.dice.choice(
            [
                Gemm(f"{model.name}-scores", queries, keys, size, "row", "column", batches),
                Gemm(f"{model.name}-values", queries, size, keys, "row", "row", batches),
                Gemm(f"{model.name}-values-grad", keys, size, queries, "column", "row", batches),
            ]
        )

    def skinny(self) -> Gemm:
        """Many rows, and an N or a K of at most 256."""
        model, rank, tokens = self.model(), self.dice.choice(RANKS), self.tokens(4096, 131072)
        head = Weight(f"{model.name}-per-head", rank, model.head_size)
        return self.dice.choice(
            [
                self.inference(Weight(f"{model.name}-adapter-down", rank, model.hidden), tokens),
                self.inference(Weight(f"{model.name}-adapter-up", model.hidden, rank), tokens),
                self.inference(head, tokens * model.heads),
            ]
        )

    def bias(self) -> Gemm:
        model = self.dice.choice([model for model in self.models if model.bias])
        tokens = self.count(1, 256) if self.dice.random() < 0.25 else self.count(256, 16384)
        return self.inference(self.weight(model), tokens)._replace(has_bias=True)


CLASSES: dict[str, Callable[[Draws], Gemm]] = {
    "square": Draws.square,
    "train": Draws.train,
    "prefill": Draws.prefill,
    "decode": Draws.decode,
    "deep-k": Draws.deep_k,
    "small": Draws.small,
    "batched": Draws.batched,
    "skinny": Draws.skinny,
    "bias": Draws.bias,
}


def new_gemms(name: str, draws: Draws, fits: Callable[[Gemm], bool], taken: set[Key]) -> Iterator[Gemm]:
    """Adds each to `taken`, and ends when the class has no more."""
    misses = 0
    while misses < MOST_MISSES:
        gemm = CLASSES[name](draws)
        if gemm.key() in taken or not fits(gemm) or is_held_out(gemm.m, gemm.n, gemm.k):
            misses += 1
        else:
            misses = 0
            taken.add(gemm.key())
            yield gemm


def shapes_of(suite: Path) -> set[Key]:
    try:
        lines = csv.DictReader(suite.read_text(encoding="utf-8-sig").lower().splitlines())
        if not {"m", "n", "k"} <= set(lines.fieldnames or ()):
            raise ValueError("its first line must name the columns m, n and k, between commas")
        return {key_of(*(int(line[axis] or "") for axis in "mnk")) for line in lines}
    except (OSError, ValueError, csv.Error) as error:
        raise SystemExit(f"--exclude cannot read {suite}: {error}") from None


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 up, but is '{text}'")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--per-class", type=positive, default=24, help="how many rows each class has (24)")
    parser.add_argument("--classes", nargs="+", choices=CLASSES, default=list(CLASSES))
    parser.add_argument("--most-gflop", type=positive, default=6000, help="the limit on a row's work (6000)")
    parser.add_argument("--most-mb", type=positive, default=4000, help="the limit on a row's 16-bit operands (4000)")
    parser.add_argument("--exclude", type=Path, nargs="+", default=[], help="suites or logs whose shapes are left out")
    flags = parser.parse_args()

    def fits(gemm: Gemm) -> bool:
        return bool(gemm.flops() <= flags.most_gflop * 10**9 and gemm.bytes() <= flags.most_mb * 10**6)

    models = read_models()
    taken = {key for suite in flags.exclude for key in shapes_of(suite)}
    rows: list[list[object]] = [["class", *Gemm._fields]]
    for name in dict.fromkeys(flags.classes):
        draws = Draws(f"{flags.seed} {name}", models)
        gemms = list(itertools.islice(new_gemms(name, draws, fits, taken), flags.per_class))
        if len(gemms) < flags.per_class:
            raise SystemExit(
                f"the class {name} has only {len(gemms)} new shapes within the limits: "
                "lower --per-class, or raise --most-gflop or --most-mb"
            )
        rows += [[name, *gemm.cells()] for gemm in gemms]
    csv.writer(sys.stdout, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    main()
