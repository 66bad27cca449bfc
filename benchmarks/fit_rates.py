"""Fits the planner's rates.hpp to logs of `raddle tune --log`, taken in bf16, f16, fp8 or packed formats on an H100."""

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

RATES = Path(__file__).parent.parent / "src/ops/gemm/planner/rates.hpp"
FIELD = re.compile(r"(?<=double )(\w+) = ([^;]+)")
PLAIN = {  # for empty cells, and for columns that an older log lacks
    "recipe": "none",
    "fast_accum": "false",
    "group_size": "0",
    "zero_points": "false",
    "batches": "1",
    "has_bias": "false",
}
SHAPE_COLUMNS = ("m", "n", "k", "a", "b", "dtype", *PLAIN)  # in the order that predict.cpp reads
CHOICE_COLUMNS = ("kernel", "split", "slices", "raster", "group")
SLOPE_STEP = 0.02


class Measurements:
    def __init__(self, logs: list[Path], predict: str) -> None:
        # Times compare only within one log, since the clock differs from run to run.
        rows = [
            PLAIN | {name: cell for name, cell in row.items() if cell} | {"log": str(log)}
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
        shapes = [" ".join(row[column] for column in (*SHAPE_COLUMNS, "log")) for row in self.rows]
        self.shapes, self.shape = np.unique(shapes, return_inverse=True)
        self.times = np.array([float(row["first_us"]) for row in self.rows])
        self.best = np.array([self.times[self.shape == shape].min() for shape in range(len(self.shapes))])
        # What matters is the order among a shape's fastest candidates.
        weights = (self.best[self.shape] / self.times) ** 5
        self.weights = weights / np.bincount(self.shape, weights)[self.shape]

        self.model = subprocess.Popen([predict], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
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
    parser.add_argument("--write", action="store_true", help="put the result in rates.hpp")
    parser.add_argument("--only", default="", help="a regular expression: the other rates stay as they are")
    flags = parser.parse_args()

    source = RATES.read_text()
    names, values = zip(*FIELD.findall(source), strict=True)
    start = np.log(np.array(values, dtype=float))
    data = Measurements(flags.logs, flags.predict)

    free = np.array([re.search(flags.only, name) is not None for name in names])

    def rates_with(logs: Array) -> Array:
        every = start.copy()
        every[free] = logs
        return np.exp(every)

    def residuals(logs: Array) -> Array:
        # A constant that the logs say nothing about stays where it was.
        return np.concatenate([data.errors(rates_with(logs)), 0.04 * (logs - start[free])])

    fitted = rates_with(fit(residuals, start[free]))
    rounded = {name: f"{float(f'{value:.3g}'):g}" for name, value in zip(names, fitted, strict=True)}
    for name, before in zip(names, values, strict=True):
        print(f"{name:<20} {before:>8} -> {rounded[name]}")
    for label, rates in (("before", np.exp(start)), ("after", fitted)):
        losses = data.losses(rates)
        print(
            f"pick / best {label}: mean {losses.mean():.3f}, worst {losses.max():.3f} ({data.shapes[losses.argmax()]})"
        )
    if flags.write:
        RATES.write_text(FIELD.sub(lambda field: f"{field[1]} = {rounded[field[1]]}", source))


if __name__ == "__main__":
    main()
