"""The checkpoints that `make checkpoints` has their makers write, and ways to edit and to check them."""

import contextlib
import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from packed_model_cases import packed_weights
from safetensors.torch import load_file, save_file

import raddle.transformers

ROOT = Path(os.environ.get("RADDLE_TEST_CHECKPOINTS", Path(__file__).parents[2] / "build/checkpoints"))

needs_checkpoints = pytest.mark.skipif(
    "RADDLE_TEST_CHECKPOINTS" not in os.environ and not ROOT.is_dir(), reason="needs `make checkpoints`"
)


def load(folder, **keywords):
    return raddle.transformers.from_pretrained(folder, **{"dtype": torch.float32} | keywords)


def assert_matches(model, case):
    """Each weight is the maker's, but for the maker's own rounding, and the logits are as near as that allows."""
    expected = torch.load(ROOT / case / "expected.pt")
    packed, eps = packed_weights(model), expected["eps"]
    for key, wanted in expected["weights"].items():
        found = packed[key].dequantize(torch.float32) if key in packed else model.get_parameter_or_buffer(key)
        found = found.mT if key in packed and model.config.model_type == "gpt_oss" and found.dim() == 3 else found
        torch.testing.assert_close(found.cpu(), wanted, rtol=2 * eps, atol=0, msg=lambda x, key=key: f"{key}: {x}")
    with torch.no_grad():
        logits = model(expected["tokens"].to(model.device)).logits.cpu()
    errors = (logits - expected["logits"]).norm(dim=-1) / expected["logits"].norm(dim=-1)
    assert errors.max() < max(2 * eps, 1e-5)


class Copy:
    """Of a checkpoint, in one file."""

    def __init__(self, case, folder):
        self.folder = shutil.copytree(ROOT / case, folder / case, ignore=shutil.ignore_patterns("model*", "*.pt"))
        files = sorted((ROOT / case).glob("*.safetensors"))
        save_file({name: x for file in files for name, x in load_file(file).items()}, self.folder / "model.safetensors")

    @contextlib.contextmanager
    def json(self, file="config.json"):
        contents = json.loads((self.folder / file).read_text())
        yield contents
        (self.folder / file).write_text(json.dumps(contents))

    @contextlib.contextmanager
    def tensors(self):
        contents = {name: x.clone() for name, x in load_file(self.folder / "model.safetensors").items()}
        yield contents
        save_file({name: x.contiguous() for name, x in contents.items()}, self.folder / "model.safetensors")

    def set(self, path, value):
        """Changes a setting, such as "config_groups.group_0.format", and leaves config.json as their only file."""
        for file in self.folder.glob("*quant*.json"):
            file.unlink()
        with self.json() as config:
            *parents, key = path.split(".")
            settings = config["quantization_config"]
            for parent in parents:
                settings = settings[parent]
            settings[key] = value
