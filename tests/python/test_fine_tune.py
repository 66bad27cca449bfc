"""The fine-tuning example, and the pretrained model that it starts from."""

import importlib
import re
from pathlib import Path

import pytest
import torch
import transformers
from moe_cases import assert_near

import raddle.torch
from raddle.torch._accelerate import fp8

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")

ROOT = Path(__file__).parents[2]
PRETRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_a_pretrained_models_loss_and_gradients_are_stocks():
    """It downloads the model, and fails if it cannot. Stock runs in float64: in float32 its own error is larger."""
    model = transformers.AutoModelForCausalLM.from_pretrained(PRETRAINED, dtype=torch.float64)
    text = "The capital of France is Paris, and the capital of Italy is Rome."
    ids = transformers.AutoTokenizer.from_pretrained(PRETRAINED)(text, return_tensors="pt").input_ids

    def results(loss):
        names, parameters = zip(*model.named_parameters(), strict=True)
        return {"loss": loss.detach()} | dict(zip(names, torch.autograd.grad(loss, parameters), strict=True))

    want = results(torch.nn.functional.cross_entropy(model(ids).logits[0, :-1], ids[0, 1:]))
    report = raddle.torch.acceleration_report(raddle.torch.accelerate(model.float()))
    assert all(entry.is_accelerated for entry in report)
    assert {entry.kind for entry in report} == {"linear", "mlp", "norm", "loss"}
    assert_near(results(model(ids, labels=ids).loss), want, 2**-13)  # float32's rounding, through 30 layers
    assert want["loss"] < 3  # random weights have 10.8


@pytest.fixture
def example(monkeypatch, tmp_path, capsys):
    """Runs it on a tiny model in a folder, and returns each run's two losses and label."""
    letters = ["<unk>", *"abcdefghijklmnopqrstuvwxyz"]
    vocabulary = {letter: index for index, letter in enumerate(letters)}
    transformers.GPT2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained(tmp_path)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=32, **sizes)).save_pretrained(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")

    def run(*flags):
        given = f"--model={tmp_path}", f"--text={ROOT / 'LICENSE'}", f"--output={tmp_path / 'plot.svg'}"
        sizes = "--steps=2", "--batch=4", "--length=32", "--learning-rate=0.02", "--device=cpu"
        monkeypatch.setattr("sys.argv", ["fine_tune", *given, *sizes, *flags])
        importlib.import_module("fine_tune").main()
        lines = re.findall(r"^loss (\S+) -> (\S+), .* a step: (.*)", capsys.readouterr().out, re.MULTILINE)
        return {label: [float(first), float(last)] for first, last, label in lines}

    return run


def test_the_example_learns_alike_and_admits_that_no_layer_took_fp8(example, tmp_path):
    runs = example()
    stock, accelerated, (label, with_recipe) = runs.pop("stock"), runs.pop("accelerated"), *runs.items()
    assert stock[1] < stock[0] - 0.05
    assert accelerated == pytest.approx(stock, abs=0.01)
    assert with_recipe == accelerated
    assert "left every layer in bf16" in label
    assert label in (tmp_path / "plot.svg").read_text()


def test_the_example_counts_the_layers_that_took_fp8(example, monkeypatch):
    for name in ("MIN_TOKENS", "MIN_PRODUCTS", "MIN_EXTENT", "MIN_ELEMENTS"):
        monkeypatch.setattr(fp8, name, 32)
    runs = example("--recipe=row")
    assert runs["fp8 (row) in 5 layers"] == pytest.approx(runs["stock"], abs=0.05)


@pytest.mark.parametrize("flag", ["--text=nothing.txt", "--length=100000", "--steps=0", "--output=plot.txt"])
def test_the_example_refuses_bad_flags(example, flag):
    with pytest.raises(SystemExit, match="2"):
        example(flag)
