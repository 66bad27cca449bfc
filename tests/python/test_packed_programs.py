"""The example that trains LoRA over gpt-oss's shape, and the benchmark of perplexity."""

import importlib
import re
from pathlib import Path

import pytest
import transformers
from accelerate_cases import language_model

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch", "ignore::UserWarning")

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(monkeypatch, capsys):
    def output_of(path, *flags):
        monkeypatch.syspath_prepend((ROOT / path).parent)
        monkeypatch.setattr("sys.argv", [path, *flags])
        importlib.import_module(Path(path).stem).main()
        return capsys.readouterr().out

    return output_of


def test_the_example_learns(run, device):
    flags = "--shape=small", f"--device={device}", "--steps=3", "--length=16", "--learning-rate=0.01"
    output = run("examples/lora_gpt_oss.py", *flags)
    first, _, last = map(float, re.findall(r"loss (\S+),", output))
    assert last < first - 0.1
    assert re.search(r"experts \(2\) +experts +moe_experts with clamped_swiglu; mxfp4 weights", output)
    assert re.search(r"\d tokens a second\npeak memory: \d", output)


@pytest.mark.parametrize("flags", [["--shape=120b"], ["--shape=small", "--steps=1"]])
def test_the_example_refuses_bad_flags(run, flags):
    with pytest.raises(SystemExit, match="2"):
        run("examples/lora_gpt_oss.py", "--device=cpu", *flags)


def test_packed_and_expanded_weights_have_one_perplexity(run, tmp_path):
    vocabulary = {letter: index for index, letter in enumerate(["<unk>", *"abcdefghijklmnopqrstuvwxyz"])}
    transformers.GPT2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained(tmp_path)
    language_model().save_pretrained(tmp_path)
    flags = f"--model={tmp_path}", f"--text={ROOT / 'LICENSE'}", "--windows=2", "--length=16"
    output = run("benchmarks/perplexity.py", *flags, "--formats", "mxfp4")
    plain, packed, expanded = map(float, re.findall(r"\d+\.\d{4}", output))
    assert packed == pytest.approx(expanded, rel=1e-5)
    assert packed != pytest.approx(plain, rel=1e-3)
