"""The benchmarks' method and guards. Their speed figures need a GPU, and are not tested."""

import argparse
import collections
import csv
import importlib
import re
import sys
import types
from pathlib import Path

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
SUITES = BENCHMARKS / "suites"
HELD_OUT = SUITES / "held-out"


@pytest.fixture
def load(monkeypatch):
    """Imports a script. The scripts change settings of the whole process, which are put back afterwards."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    matmul = torch.backends.cuda.matmul
    reduces_in_bf16 = matmul.allow_bf16_reduced_precision_reduction
    with importlib.import_module("torch._dynamo").config.patch(recompile_limit=8, accumulated_recompile_limit=256):
        yield importlib.import_module
    matmul.allow_bf16_reduced_precision_reduction = reduces_in_bf16


@pytest.fixture
def main(load, monkeypatch):
    def run(script, *flags):
        monkeypatch.setattr(sys, "argv", [script, *map(str, flags)])
        return load(script).main()

    return run


def lines_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def shapes_in(folder):
    """Dense GEMMs, and the weights of experts, each with its transpose."""
    shapes = set()
    for line in (line for path in folder.glob("*.csv") for line in lines_of(path)):
        if "m" in line:
            shapes.add((frozenset([line["m"], line["n"]]), line["k"]))
        elif "group_sizes" in line:
            shapes.add(frozenset([line["n"], line["k"]]))
        else:
            shapes |= {frozenset([line["hidden"], str(times * int(line["width"]))]) for times in (1, 2)}
    return shapes


def test_held_out_suites_share_no_shape_with_the_others():
    drawn = {"models.csv"}  # its counterpart is drawn afresh for each fit
    assert {path.name for path in HELD_OUT.glob("*.csv")} == {path.name for path in SUITES.glob("*.csv")} | drawn
    assert len(shapes_in(HELD_OUT)) > 80
    assert not shapes_in(HELD_OUT) & shapes_in(SUITES)
    dense = lines_of(HELD_OUT / "dense.csv")
    assert {line["class"] for line in dense} == {line["class"] for line in lines_of(SUITES / "dense.csv")}
    assert sum(260 <= int(line["m"]) <= 420 for line in dense if line["class"] == "prefill") >= 6


@pytest.mark.parametrize("suite", ["dense", "fp8", "epilogue"])
def test_nothing_is_fitted_on_a_held_out_shape(suite, load, main, monkeypatch, capsys, tmp_path):
    m, n, k = (int(lines_of(HELD_OUT / f"{suite}.csv")[-1][axis]) for axis in "mnk")
    draws = iter([(m, n, k, "row", "row"), (n, m, k, "row", "column"), (m + 1, n, k, "row", "row")])
    monkeypatch.setattr(load("random_shapes"), "draw", lambda dice, formats: next(draws))
    main("random_shapes", "--seed=1", "--count=1")
    assert [line["m"] for line in csv.DictReader(capsys.readouterr().out.splitlines())] == [str(m + 1)]

    pytest.importorskip("scipy")
    (tmp_path / "log.csv").write_text(f"m,n,k,disposition\n8,8,8,passed\n{n},{m},{k},passed\n")
    with pytest.raises(SystemExit, match=f"{n}x{m}x{k}, a shape of the held-out suites"):
        main("fit_rates", tmp_path / "log.csv")


def test_a_foreign_kernel_precedes_each_call_and_its_time_is_subtracted(load):
    timer = load("timing").Timer("cpu")
    seen = []
    contender = timer.record(lambda: seen.append(int(timer.counter)), [(), ()], 4)
    assert seen == [1, 2, 3, 4]
    timer.foreign_seconds = 1
    timer.seconds_of_each = lambda windows: [12] * len(windows)
    assert timer.race({"one": contender}, 0) == {"one": 12 / 4 - 1}
    assert load("timing").Timer("cpu", back_to_back=True).counter is None


def test_the_baseline_is_the_fastest_peer_and_a_failed_one_counts(load):
    racing = load("racing")
    timer = load("timing").Timer("cpu")
    timer.race = lambda contenders, seconds: {"raddle": 2, "slow": 8, "fast": 1}
    side = racing.Side(lambda x: [x + 1], lambda results, x: torch.equal(results[0], x + 1), 1)
    peers = {"slow": side, "broken": side._replace(run=lambda x: 1 / 0), "fast": side}
    trial = racing.Trial("part", "row", lambda new: (new(2),), side, peers, "GB/s", 0, 4)
    flags = argparse.Namespace(device="cpu", kernels=[], seconds=0, window_ms=2, back_to_back=False)
    found = racing.time_trial(trial, ["raddle"], timer, flags, load("results").Results(None))
    assert list(found) == [("broken", None), ("raddle", 0.5)]


def fake_deep_gemm(dequantised):
    """Computes what DeepGEMM's calls do, and holds its callers to its layouts."""

    def values(operand):
        if not isinstance(operand, tuple):
            return operand
        assert operand[0].is_contiguous()
        return dequantised(*operand)

    def dense(a, b, d):
        d.copy_(values(a) @ values(b).T)

    def contiguous(a, b, d, groups):
        assert len(d) == len(groups)
        assert len(d) % 128 == 0
        for start in range(0, len(d), 128):
            d[start : start + 128] = values(a)[start : start + 128] @ values(b)[groups[start]].T

    def masked(a, b, d, sizes, expected):
        for group, size in enumerate(sizes):
            d[group, :size] = values(a)[group, :size] @ values(b)[group].T

    calls = {
        f"m_grouped_{kind}_gemm_nt_{call.__name__}": call for kind in ("fp8", "bf16") for call in (contiguous, masked)
    }
    return types.SimpleNamespace(fp8_gemm_nt=dense, get_mn_major_tma_aligned_tensor=lambda scale: scale, **calls)


@pytest.mark.parametrize(
    ("script", "flags", "contenders"),
    [
        ("grouped", ["--rows=kimi"], {"_grouped_mm", "deep_gemm", "deep_gemm_masked"}),
        (
            "fp8",
            ["--rows=kimi,-m88,1x128-both,transpose-e4m3", f"--grouped-suite={HELD_OUT}/grouped.csv"],
            {"_scaled_mm", "deep_gemm", "deep_gemm_masked", "bf16", "eager", "compiled", "clone"},
        ),
        ("moe", ["--rows=phi", "--passes=train"], {"eager", "compiled"}),
    ],
)
def test_every_contender_computes_the_same(script, flags, contenders, load, main, monkeypatch, tmp_path):
    monkeypatch.setattr(load("rivals"), "deep_gemm_on", lambda _: fake_deep_gemm(load("fp8_torch").dequantised))
    shared = f"--suite={HELD_OUT}/{script}.csv", "--device=cpu", "--seconds=0", f"--output={tmp_path}/out.csv"
    assert main(f"{script}_torch", *flags, *shared) == 0
    lines = lines_of(tmp_path / "out.csv")
    assert {line["contender"] for line in lines} == {"raddle", *contenders}
    assert {line["right"] for line in lines} == {"true"}


RIVAL_FLAGS = "--device=cpu", "--seconds=0"


def test_the_rivals_suites_cover_each_part_and_class(load, monkeypatch):
    race = load("race_rivals")
    monkeypatch.setattr(sys, "argv", ["race_rivals", *RIVAL_FLAGS])
    arguments = race.parse(argparse.ArgumentParser())
    found = {part: collections.Counter(x.row_class for x in race.trials_of(part, arguments)) for part in race.PARTS}
    assert found["dense"] == {"small-m": 20, "large-m": 10}
    assert found["grouped"] == {"large": 4, "ragged": 2, "masked": 6}
    assert found["forward"] == found["forward-fp8"] == {"one": 1, "many": 4, "others": 4}
    assert found["train"] == found["train-fp8"] == {"many": 2, "others": 1}


def test_a_row_without_rivals_has_raddles_verified_time(main, tmp_path, capsys):
    rows = "--rows=m64-576x,masked-g4-m256-7168,mixtral-t1,olmoe-t8192"
    assert main("race_rivals", rows, *RIVAL_FLAGS, f"--output={tmp_path}/out.csv") == 0
    lines, printed = lines_of(tmp_path / "out.csv"), capsys.readouterr().out
    assert [line["part"] for line in lines] == ["dense", "grouped", "forward", "forward-fp8", "train", "train-fp8"]
    assert all((line["contender"], line["right"]) == ("raddle", "true") for line in lines)
    assert all(float(line["time_us"]) > 0 and line["name"] in printed for line in lines)


@pytest.mark.parametrize("part", ["forward-fp8", "train"])
def test_a_wrong_layer_fails_without_rivals_too(part, load, main, monkeypatch, capsys):
    race = load("race_rivals")
    monkeypatch.setattr(
        race.raddle.torch,
        "moe_experts",
        lambda x, ids, *others, recipe, **scales: race.plain_layer(x, ids.flip(1), *others, *scales.values()),
    )
    assert main("race_rivals", f"--parts={part}", "--rows=qwen3-30b-t8192", *RIVAL_FLAGS) == 1
    assert "raddle WRONG RESULT" in capsys.readouterr().out


def test_deep_gemm_races_in_each_layout(load, main, monkeypatch, tmp_path):
    monkeypatch.setattr(load("rivals"), "deep_gemm_on", lambda _: fake_deep_gemm(load("fp8_torch").dequantised))
    rows = "--rows=m64-576x,large-g4-m8192-7168,masked-g4-m256-7168"
    assert main("race_rivals", rows, *RIVAL_FLAGS, f"--output={tmp_path}/out.csv") == 0
    peers = [line for line in lines_of(tmp_path / "out.csv") if line["side"] == "peer"]
    assert [line["contender"] for line in peers] == ["deep_gemm", "deep_gemm", "deep_gemm_masked"]
    assert {line["right"] for line in peers} == {"true"}


def test_a_rivals_failure_takes_one_line_and_the_run_goes_on(load, main, monkeypatch, tmp_path, capsys):
    (tmp_path / "broken_rival.py").write_text("raise OSError('no\\nlibrary')")
    monkeypatch.syspath_prepend(tmp_path)
    assert load("rivals").installed.__wrapped__("broken_rival", "cuda") is None
    assert capsys.readouterr().out == "broken_rival FAILED to import, so it is no peer: OSError: no library\n"

    def refuse(*_, **__):
        raise RuntimeError("no\nkernel")

    vllm = types.SimpleNamespace(fused_experts=refuse)
    monkeypatch.setattr(load("rivals"), "installed", lambda name, _: vllm if name.startswith("vllm") else None)
    flags = "--parts=forward", "--rows=mixtral", f"--output={tmp_path}/out.csv"
    assert main("race_rivals", *flags, *RIVAL_FLAGS) == 1
    assert capsys.readouterr().out.count("vllm FAILED: RuntimeError: no kernel\n") == 2
    assert [(line["contender"], line["right"]) for line in lines_of(tmp_path / "out.csv")] == [("raddle", "true")] * 2


def test_few_tokens_reach_other_experts_in_each_call_and_share_their_weights(load):
    racing, timer, seen = load("racing"), load("timing").Timer("cpu"), []
    timer.counts = lambda flops, moved: (2, 8)

    def forward(x, ids, weights, gate_up, down):
        seen.append((ids.flatten().tolist(), gate_up.data_ptr()))
        return x.clone()

    row = load("experts").Row("row", tokens=1, hidden=8, width=8, experts=32, top_k=4)
    trial = row.trial("forward", row.side("forward", forward, lambda x, *_: x), {})
    flags = argparse.Namespace(device="cpu", kernels=[], seconds=0, window_ms=2, back_to_back=False)
    assert not list(racing.time_trial(trial, ["raddle"], timer, flags, load("results").Results(None)))
    assert sorted(expert for ids, _ in seen[:8] for expert in ids) == list(range(32))
    assert len({address for _, address in seen}) == 1


def test_packed_weights_are_verified_beside_bf16(load, main, monkeypatch, tmp_path, capsys):
    flags = "packed_torch", "--rows=-m1-8192x,m4096-8192x,20b-t16", *RIVAL_FLAGS
    assert main(*flags, f"--output={tmp_path}/out.csv") == 0
    lines = lines_of(tmp_path / "out.csv")
    assert collections.Counter(x["part"] for x in lines) == {"linear": 14, "gradient": 2, "experts": 2}
    assert {(x["contender"], x["right"]) for x in lines} == {("bf16", "true"), ("raddle", "true")}
    monkeypatch.setattr(load("packed_torch").raddle.torch, "linear", lambda x, w: 1.01 * x @ w.dequantize().T)
    assert main(*flags, "--parts=linear") == 1
    assert capsys.readouterr().out.count("raddle WRONG RESULT") == 7


def test_lora_is_timed_over_training_all_weights(main, tmp_path, capsys):
    assert main("lora_experts", "--rows=qwen3", *RIVAL_FLAGS, f"--output={tmp_path}/out.csv", "--profile") == 0
    lines, printed = lines_of(tmp_path / "out.csv"), capsys.readouterr().out
    assert {x["contender"]: x["right"] for x in lines} == dict.fromkeys(["all-weights", "stock", "raddle"], "true")
    times = {line["contender"]: float(line["time_us"]) for line in lines}
    (ratio,) = re.findall(r"time over all-weights .* raddle (\S+)", printed)
    assert float(ratio) == pytest.approx(times["raddle"] / times["all-weights"], abs=1e-3, rel=1e-4)
    assert "\ntrain qwen3-30b: " in printed


def test_sides_chooses_the_peers_and_warming_times_nothing(main, tmp_path, capsys):
    flags = "lora_experts", "--rows=qwen3", *RIVAL_FLAGS, f"--output={tmp_path}/out.csv"
    assert main(*flags, "--warm") == 0
    assert not (tmp_path / "out.csv").exists()
    assert main(*flags, "--sides=") == 0
    assert [line["contender"] for line in lines_of(tmp_path / "out.csv")] == ["all-weights", "raddle"]
    with pytest.raises(SystemExit, match="2"):
        main(*flags, "--sides=other")
    assert "--sides has other, but these rows have only all-weights, stock" in capsys.readouterr().err


def test_the_loss_and_the_mlp_are_right_beside_their_bare_gemms(load, main, monkeypatch, tmp_path):
    script = load("loss_and_mlp")
    liger = types.SimpleNamespace(
        liger_swiglu=script.swiglu,
        liger_fused_linear_cross_entropy=lambda *given, chunk_mem_const: script.plain_loss(*given),
    )
    monkeypatch.setattr(load("rivals"), "installed", lambda *_: liger)
    assert main("loss_and_mlp", "--rows=gpt2", *RIVAL_FLAGS, f"--output={tmp_path}/out.csv") == 0
    found = collections.defaultdict(list)
    for line in lines_of(tmp_path / "out.csv"):
        assert line["right"] == "true"
        found[line["part"]].append(line["contender"])
    assert found.pop("loss") == ["bare", "compiled", "liger-1", "liger-4", "liger-16", "raddle"]
    assert found.pop("mlp") == ["bare", "compiled", "liger", "raddle"]
    assert found == {part: ["bare", "bf16", "raddle"] for part in ("mlp-tensor", "mlp-row", "mlp-block")}


@pytest.mark.parametrize("part", ["loss", "mlp"])
def test_the_bare_gemms_do_the_layers_work(part, load):
    script = load("loss_and_mlp")
    row = script.Row("", tokens=8, hidden=16, width=24, vocabulary=40)
    trial = script.loss_trial(row, "cpu") if part == "loss" else script.mlp_trial(part, row, "cpu")
    operands, bare = trial.operands(load("racing").random_operand("cpu")), trial.peers["bare"]
    with FlopCounterMode(display=False) as counter:
        bare.run(*bare.prepare(*operands))
    assert counter.get_total_flops() == 2 * 8 * 16 * 3 * (40 if part == "loss" else 3 * 24)


def test_a_wrong_gradient_of_the_loss_fails(load, main, monkeypatch, capsys):
    script = load("loss_and_mlp")
    monkeypatch.setattr(
        script.raddle.torch, "linear_cross_entropy", lambda x, w, y: script.plain_loss(x, 2 * w - w.detach(), y)
    )
    assert main("loss_and_mlp", "--rows=gpt2", "--parts=loss", "--sides=", *RIVAL_FLAGS) == 1
    assert "raddle WRONG RESULT" in capsys.readouterr().out


def test_whole_models_are_right_on_each_side(main, capsys):
    sides = ["stock-eager", "accelerated-eager", "accelerated-compiled", "block-eager"]
    flags = "--models=qwen3-30b", "--layers=1", f"--sides={','.join(sides)}", "--profile=accelerated-eager", "--top=99"
    assert main("whole_models", *flags, *RIVAL_FLAGS) == 0
    printed = capsys.readouterr().out
    timed = re.findall(r"^qwen3-30b +(\w+) +(\w+-\w+) +(\S+) +nan +(\S+) +(\S+)", printed, re.MULTILINE)
    assert [(part, side) for part, side, *_ in timed] == [
        *[("train", side) for side in sides],
        *[("decode", side) for side in sides if "eager" in side],
    ]
    assert all(0 < float(error) < 0.05 for *_, error, _ in timed)
    assert float(timed[1][-1]) == pytest.approx(float(timed[0][2]) / float(timed[1][2]), rel=0.02, abs=1e-3)
    assert "graph breaks" not in printed
    assert "RaddleMoe" in printed


def test_a_model_with_a_wrong_gradient_fails(load, main, monkeypatch, capsys):
    def spoil(model, recipe):
        model.model.norm.register_forward_hook(lambda module, _, y: 1.1 * y - 0.1 * y.detach())
        return model

    monkeypatch.setattr(load("model_sides").raddle.torch, "accelerate", spoil)
    flags = "--models=llama3-8b,qwen3-0.6b", "--parts=train", "--sides=accelerated-eager", *RIVAL_FLAGS
    assert main("whole_models", *flags, "--warm") == 0
    assert main("whole_models", *flags) == 1
    assert capsys.readouterr().out.count("WRONG RESULT") == 2


def test_the_whole_models_have_the_real_ones_sizes(load):
    sides = load("model_sides")
    layers = {"llama3-8b": 32, "qwen3-0.6b": None, "qwen3-30b": 48}
    models = {name: sides.random_model(sides.config_of(name, "cuda", count), "meta") for name, count in layers.items()}
    billions = {name: round(model.num_parameters() / 1e9, 1) for name, model in models.items()}
    assert billions == {"llama3-8b": 8.0, "qwen3-0.6b": 0.6, "qwen3-30b": 30.5}


def test_an_output_replaces_only_earlier_results(main, monkeypatch, tmp_path):
    suite, tuning, out = tmp_path / "suite.csv", tmp_path / "tuned.json", tmp_path / "out.csv"
    suite.write_text("class,name,n,k,group_sizes\ndecode,row,8,8,1 2\n")
    tuning.write_text('{"format": "raddle-tuning", "version": 1, "entries": []}')
    (tmp_path / "link").symlink_to(suite)
    monkeypatch.setenv("RADDLE_TUNING_FILE", str(tmp_path / "later.json"))
    flags = f"--suite={suite}", "--device=cpu", "--seconds=0"
    for _ in range(2):
        assert main("grouped_torch", *flags, f"--output={out}") == 0
        assert len(lines_of(out)) == 2

    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    refused = [[f"--output={tmp_path / name}"] for name in ("suite.csv", "link", "tuned.json", "later.json")]
    for more in [*refused, [f"--output={out}", "--rows=nothing"]]:
        with pytest.raises(SystemExit, match="2"):
            main("grouped_torch", *flags, *more)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_chart_finds_its_figures_in_the_page(load):
    pytest.importorskip("matplotlib")
    page = (BENCHMARKS.parent / "docs" / "benchmarks.md").read_text()
    tables = load("chart").tables_of(page)
    assert "Llama-3-8B, compiled" in [name for name, _, _ in load("chart").models_of(page)]
    assert "square" in [name for name, _, _ in tables["Dense, beside cuBLASLt"]]
    assert all(0 < worst <= mean for rows in tables.values() for _, mean, worst in rows)


def test_the_tutorial_benchmark_checks_what_it_times(load, main, monkeypatch, capsys):
    flags = "--device=cpu", "--steps=swizzled", "--seconds=0", "--size", 64, 64, 64
    assert main("tutorial", *flags) == 0
    monkeypatch.setitem(load("tutorial").STEPS, "swizzled", lambda launch, a, b, d: d.zero_())
    assert main("tutorial", *flags) == 1
    assert capsys.readouterr().out.count("WRONG") == 1


def test_cold_start_counts_the_kernels_that_a_process_compiles(load, tmp_path, monkeypatch):
    script = load("cold_start")
    flags = argparse.Namespace(device="cpu", hidden=32, tokens=8, requests=2)
    monkeypatch.setenv("RADDLE_CACHE_DIR", str(tmp_path))
    (tmp_path / "one.kernel").touch()
    lines = {name: script.measure(name, str(tmp_path), flags) for name in ("step", "f16", "model")}
    assert [line.split(", ")[-1] for line in lines.values()] == ["1 compiled", "1 compiled", "0 compiled"]
