"""The CSV file of a benchmark's --output, with a line for each contender in each trial."""

import argparse
import csv
import os
from pathlib import Path

COLUMNS = ["part", "class", "name", "side", "contender", "time_us", "rate", "unit", "right", "window_ms", "foreign_us"]
COLUMNS += ["peak_mib"]


def output_path(text: str) -> Path:
    """Only earlier results are ever replaced, so no path leads to the loss of a suite or a tuning file."""
    path = Path(text)
    if path.is_dir() or not os.access(path if path.exists() else path.resolve().parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"cannot write {text}")
    if path.resolve() == Path(os.environ.get("RADDLE_TUNING_FILE") or "raddle-tuning.json").resolve():
        raise argparse.ArgumentTypeError(f"{text} is the tuning file")
    if path.is_file():
        header = ",".join(COLUMNS).encode()
        with path.open("rb") as file:
            if file.read(len(header)) not in (b"", header):
                raise argparse.ArgumentTypeError(f"{text} exists, and holds something other than earlier results")
    return path


class Results:
    """Leaves the file as it is until there is a result, and then writes each line at once."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.started = False

    def write(self, *cells: object) -> None:
        if self.path is None:
            return
        with self.path.open("a" if self.started else "w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([cells] if self.started else [COLUMNS, cells])
        self.started = True
