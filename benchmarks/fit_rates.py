"""Fits the cost model to logs of `raddle tune --log`, taken on an H100 or an H200.

Logs in bf16 or f16 fit plain_rates.hpp, and those in accurate fp8 or packed formats fit rates.hpp.
"""

import argparse
import csv
import re
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
from held_out import is_held_out
from numpy.typing import NDArray
from scipy.optimize import least_squares

Array = NDArray[np.float64]

PLANNER = Path(__file__).parent.parent / "src/ops/gemm/planner"
FIELD = re.compile(r"(\w+) = ([\d.e+-]+)(?=[;,])")
DEFAULTS = {  # for empty cells, and for columns that an older log lacks
    "recipe": "none",
    "fast_accum": "false",
    "group_size": "0",
    "zero_points": "false",
    "batches": "1",
    "has_bias": "false",
}
SHAPE_COLUMNS = ("m", "n", "k", "a", "b", "dtype", *DEFAULTS)  # in the order that predict.cpp reads
CHOICE_COLUMNS = ("kernel", "split", "slices", "raster", "group")
SLOPE_STEP = 0.02


class Measurements:
    def __init__(self, logs: list[Path], predict: list[str]) -> None:
        # Times compare only within one log, since the clock differs from run to run.
        rows = [
            DEFAULTS | {name: cell for name, cell in row.items() if cell} | {"log": str(log)}
            for log in logs
            for row in csv.DictReader(log.read_text().splitlines())
        ]
        for row in rows:
            if "m" not in row:
                raise SystemExit(f"{row['log']} has no column m: only the logs of dense suites are fitted")
            if is_held_out(*(int(row[axis]) for axis in "mnk")):
                shape = "x".join(row[axis] for axis in "mnk")
                raise SystemExit(
                    f"{row['log']} has {shape}, a shape of the held-out suites: nothing is fitted on those"
                )
        self.rows = [row for row in rows if row["disposition"] == "passed"]
        kinds = {row["dtype"] in ("bf16", "f16") and row["b"] in ("row", "column") for row in self.rows}
        if len(kinds) != 1:
            raise SystemExit("the logs must be all of 16-bit GEMMs, or all of fp8 and packed ones")
        self.is_plain = kinds.pop()
        shapes = [" ".join(row[column] for column in (*SHAPE_COLUMNS, "log")) for row in self.rows]
        self.shapes, self.shape = np.unique(shapes, return_inverse=True)
        self.times = np.array([float(row["first_us"]) for row in self.rows])
        self.best = np.array([self.times[self.shape == shape].min() for shape in range(len(self.shapes))])
        # What matters is the order among a shape's fastest candidates.
        weights = (self.best[self.shape] / self.times) ** 5
        self.weights = weights / np.bincount(self.shape, weights)[self.shape]

        self.model = subprocess.Popen(predict, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        print(len(self.rows), file=self.model.stdin)
        for row in self.rows:
            print(*(row[column] for column in SHAPE_COLUMNS + CHOICE_COLUMNS), file=self.model.stdin)

    def predict(self, rates: Array) -> Array:
        print(*rates, file=self.model.stdin, flush=True)
        return np.array(self.model.stdout.readline().split(), dtype=float)

    def errors(self, rates: Array) -> Array:
        """Each candidate's beside its shape's mean, which no choice depends on; that mean; and each shape's regret."""
        predicted = np.log(self.predict(rates))
        error = predicted - np.log(self.times)
        mean = np.bincount(self.shape, self.weights * error)
        relative = error - mean[self.shape]
        softened = relative / (1 + (relative / 0.1) ** 2) ** 0.25
        return np.concatenate(
            [softened * np.sqrt(self.weights), 0.25 * mean, 0.7 * np.sqrt(self.regrets(predicted) + 1e-4)]
        )

    def regrets(self, predicted: Array) -> Array:
        """For each shape, the loss to expect if predictions that are within about 1.5% may come in either order."""
        least = np.full(len(self.shapes), np.inf)
        np.minimum.at(least, self.shape, predicted)
        odds = np.exp((least[self.shape] - predicted) / 0.015)
        return np.bincount(self.shape, odds * np.log(self.times / self.best[self.shape])) / np.bincount(
            self.shape, odds
        )

    def losses(self, rates: Array) -> Array:
        """For each shape, the time of the candidate that the model would pick over the best time."""
        predicted = self.predict(rates)
        picks = [np.where(self.shape == shape, predicted, np.inf).argmin() for shape in range(len(self.shapes))]
        return self.times[picks] / self.best


def fit(residuals: Callable[[Array], Array], start: Array) -> Array:
    """Takes and gives logarithms. The model has kinks, so slopes are taken over a wide step on both sides."""

    def slopes(move: Array) -> Array:
        steps = SLOPE_STEP * np.eye(len(start))
        rises = [residuals(start + move + step) - residuals(start + move - step) for step in steps]
        return np.stack(rises, axis=1) / (2 * SLOPE_STEP)

    found = least_squares(lambda move: residuals(start + move), np.zeros_like(start), slopes, (-3, 3), max_nfev=30)
    return start + np.asarray(found.x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path, nargs="+")
    parser.add_argument("--predict", default="build/bin/predict")
    parser.add_argument("--write", action="store_true", help="put the result in the header")
    parser.add_argument("--dram-gbps", default="0", help="the peak memory bandwidth, if the GPU was no H100")
    parser.add_argument("--only", default="", help="a regular expression: the other rates stay as they are")
    flags = parser.parse_args()

    data = Measurements(flags.logs, [flags.predict, flags.dram_gbps])
    header = PLANNER / ("plain_rates.hpp" if data.is_plain else "rates.hpp")
    source = header.read_text()
    own = dict(FIELD.findall(source))
    names, values = zip(*(dict(FIELD.findall((PLANNER / "rates.hpp").read_text())) | own).items(), strict=True)
    before = np.array(values, dtype=float)
    free = np.array([name in own and re.search(flags.only, name) is not None for name in names]) & (before > 0)
    start = np.log(before[free])

    def rates_with(logs: Array) -> Array:
        every = before.copy()
        every[free] = np.exp(logs)
        return every

    def residuals(logs: Array) -> Array:
        # A constant that the logs say nothing about stays where it was.
        return np.concatenate([data.errors(rates_with(logs)), 0.04 * (logs - start)])

    fitted = rates_with(fit(residuals, start))
    rounded = {name: f"{float(f'{value:.3g}'):g}" for name, value in zip(names, fitted, strict=True)}
    for name, value in own.items():
        print(f"{name:<20} {value:>8} -> {rounded[name]}")
    for label, rates in (("before", before), ("after", fitted)):
        losses = data.losses(rates)
        print(
            f"pick / best {label}: mean {losses.mean():.3f}, worst {losses.max():.3f} ({data.shapes[losses.argmax()]})"
        )
    if flags.write:
        header.write_text(FIELD.sub(lambda field: f"{field[1]} = {rounded[field[1]]}", source))


if __name__ == "__main__":
    main()
