"""The generator of suites from models' widths, and the way of its columns to the fit."""

import collections
import csv
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
CLASSES = ["square", "train", "prefill", "decode", "deep-k", "small", "batched", "skinny", "bias"]


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module


@pytest.fixture
def draw(load, monkeypatch, capsys):
    def run(*flags):
        monkeypatch.setattr(sys, "argv", ["model_shapes", *flags])
        load("model_shapes").main()
        return capsys.readouterr().out

    return run


def rows_of(text):
    return [
        {name: int(cell) if cell.isdigit() else cell for name, cell in line.items()}
        for line in csv.DictReader(text.splitlines())
    ]


def keys_of(text):
    return [(frozenset([row["m"], row["n"]]), row["k"]) for row in rows_of(text)]


def test_the_seed_decides_the_suite_in_any_process(draw):
    command = [sys.executable, BENCHMARKS / "model_shapes.py", "--seed=1"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == draw("--seed=1")
    assert len(set(keys_of(draw("--seed=1"))) & set(keys_of(draw("--seed=2")))) < 20


def test_each_class_has_its_kind_of_rows(draw):
    rows = rows_of(draw("--seed=3"))
    assert collections.Counter(row["class"] for row in rows) == dict.fromkeys(CLASSES, 24)
    rules = {
        "square": lambda m, n, k: m == n == k >= 2048,
        "train": lambda m, n, k: min(m, n, k) >= 1024,
        "prefill": lambda m, n, k: 128 < m <= 4096,
        "decode": lambda m, n, k: 1 <= m <= 128,
        "deep-k": lambda m, n, k: k >= max(4096, 4 * min(m, n)),
        "small": lambda m, n, k: m <= 2048 and min(n, k) <= 1280,
        "batched": lambda m, n, k: min(n, k) <= 256,
        "skinny": lambda m, n, k: m >= 4096 and min(n, k) <= 256,
        "bias": lambda m, n, k: m <= 16384,
    }
    for row in rows:
        m, n, k = row["m"], row["n"], row["k"]
        assert rules[row["class"]](m, n, k), row
        assert (row["batches"] > 1) == (row["class"] == "batched")
        assert (row["has_bias"] == "true") == (row["class"] == "bias")
        assert (k if row["a"] == "row" else m) % 8 == (n if row["b"] == "row" else k) % 8 == n % 8 == 0, row
    assert len({(row["a"], row["b"]) for row in rows}) == 4
    assert any(row["m"] % 2 for row in rows if row["class"] == "prefill")
    assert any("-head" in row["name"] for row in rows)


def test_a_models_weights_are_its_real_ones(load):
    model = next(model for model in load("model_widths").read_models() if model.name == "llama3-8b")
    shapes = [(weight.outputs, weight.inputs) for weight in model.weights() + model.head()]
    assert shapes == [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336), (128256, 4096)]


def test_no_shape_is_held_out_repeated_or_excluded(draw, load, tmp_path):
    # So many squares would include held-out ones.
    first = draw("--seed=1", "--classes=square", "--per-class=160")
    assert len(set(keys_of(first))) == 160
    assert not any(load("held_out").is_held_out(row["m"], row["n"], row["k"]) for row in rows_of(first))
    (tmp_path / "fit.csv").write_text(first)
    second = draw("--seed=2", "--classes=square", "--per-class=3", f"--exclude={tmp_path}/fit.csv")
    assert not set(keys_of(first)) & set(keys_of(second))


def test_the_program_runs_a_draw_within_the_limits(draw, tmp_path):
    suite = draw("--seed=1", "--per-class=1", "--most-gflop=1", "--most-mb=8", "--classes", *CLASSES[5:])
    for row in rows_of(suite):
        m, n, k = row["m"], row["n"], row["k"]
        assert 2 * row["batches"] * m * n * k <= 1e9
        assert 2 * row["batches"] * (m * k + k * n + m * n) <= 8e6
    (tmp_path / "suite.csv").write_text(suite)
    command = [sys.executable, "-m", "raddle", "bench", "suite.csv", "--device=cpu", "--output=out.csv"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr == ""
    for given, result in zip(rows_of(suite), rows_of((tmp_path / "out.csv").read_text()), strict=True):
        assert given | {"disposition": "passed"} == {name: result[name] for name in [*given, "disposition"]}


def test_bad_flags_get_a_message(draw, tmp_path, capsys):
    with pytest.raises(SystemExit, match="the class square has only 0 new shapes"):
        draw("--seed=1", "--most-gflop=1")
    (tmp_path / "groups.csv").write_text("n,k,group_sizes\n8,8,1 2\n")
    with pytest.raises(SystemExit, match=r"groups\.csv: its first line must name the columns m, n and k"):
        draw("--seed=1", f"--exclude={tmp_path}/groups.csv")
    with pytest.raises(SystemExit, match="2"):
        draw("--seed=1", "--per-class=0")
    printed = capsys.readouterr()
    assert (printed.out, "from 1 up" in printed.err) == ("", True)


def test_the_fit_tells_batches_and_biases_apart_and_refuses_groups(load, tmp_path):
    pytest.importorskip("scipy")
    columns = "m,n,k,a,b,dtype,kernel,split,slices,raster,group,first_us,disposition"
    cells = "8,16,24,row,column,bf16,kernel,none,1,along_m,1,2.5,passed"
    (tmp_path / "old.csv").write_text(f"{columns}\n{cells}\n")
    (tmp_path / "new.csv").write_text(f"{columns},batches,has_bias\n{cells},3,false\n{cells},1,true\n")
    measurements = load("fit_rates").Measurements
    data = measurements([tmp_path / "old.csv", tmp_path / "new.csv"], ["cat"])
    sent = data.model.communicate()[0].splitlines()
    assert len(data.shapes) == 3
    assert [line.split()[10:13] for line in sent[1:]] == [
        ["1", "false", "kernel"],
        ["3", "false", "kernel"],
        ["1", "true", "kernel"],
    ]
    (tmp_path / "groups.csv").write_text("tokens,n,k,disposition\n8,8,8,passed\n")
    with pytest.raises(SystemExit, match="only the logs of dense suites"):
        measurements([tmp_path / "groups.csv"], ["cat"])
