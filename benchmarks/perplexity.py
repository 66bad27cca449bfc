"""Prints a pretrained model's perplexity in each packed format, beside that of the same weights expanded.

The expanded weights and the 16-bit ones run in the stock model, on PyTorch's own GEMMs. The default text needs no
download: it is the start of the language reference that comes with Python, in `pydoc_data.topics`. That changes between
Python's releases, so the output names a digest of the tokens.
"""

import argparse
import copy
import hashlib
import math
from pathlib import Path
from pydoc_data.topics import topics

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

import raddle.torch

FORMATS = ["int8", "fp8", "int4", "nf4", "nvfp4", "mxfp4"]


def windows_of(arguments: argparse.Namespace) -> Tensor:
    """Up to `--windows` rows of `--length` tokens, which do not overlap."""
    text = arguments.text.read_text("utf-8") if arguments.text else "\n".join(topics[name] for name in sorted(topics))
    ids = AutoTokenizer.from_pretrained(arguments.model)(" ".join(text.split()), verbose=False).input_ids
    count = min(arguments.windows, len(ids) // arguments.length)
    return torch.tensor(ids[: count * arguments.length]).view(count, arguments.length)


@torch.no_grad()
def perplexity(model: nn.Module, windows: Tensor) -> float:
    losses = []
    for ids in windows.to(model.device):
        logits = model(ids[None], use_cache=False).logits[0, :-1]
        losses.append(nn.functional.cross_entropy(logits.float(), ids[1:]).item())
    return math.exp(sum(losses) / len(losses))


@torch.no_grad()
def expand(packed: nn.Module, dense: nn.Module) -> float:
    """Gives `dense` the values of the packed weights. Returns the stored bits for each of those values."""
    state, bits, values = packed.state_dict(), 0, 0
    for name in [key.removesuffix(".codes") for key in state if key.endswith(".codes")]:
        owner, _, leaf = name.rpartition(".")
        values += dense.get_parameter(name).copy_(getattr(packed.get_submodule(owner), leaf)).numel()
        bits += 8 * sum(x.nbytes for key, x in state.items() if key.startswith(f"{name}."))
    return bits / values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    parser.add_argument("--text", type=Path, help="a file; each run of white space in it counts as one space")
    parser.add_argument("--formats", choices=FORMATS, nargs="+", default=FORMATS)
    parser.add_argument("--windows", type=int, default=8)
    parser.add_argument("--length", type=int, default=512, help="tokens in a window")
    parser.add_argument("--activations", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    if arguments.windows < 1 or arguments.length < 2:
        parser.error("--windows must be at least 1, and --length at least 2")
    if arguments.text and not arguments.text.is_file():
        parser.error(f"--text is {arguments.text}, but there is no such file")
    windows, dtype = windows_of(arguments), getattr(torch, arguments.activations)
    if len(windows) == 0:
        parser.error(f"the text does not fill a window of {arguments.length} tokens")

    digest = hashlib.sha256(str(windows.tolist()).encode()).hexdigest()[:12]
    print(f"{len(windows)} windows of {arguments.length} tokens, digest {digest}, {arguments.activations} activations")
    print("| Weights | Bits for each weight | Packed | Expanded |\n|---|--:|--:|--:|")
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=dtype).to(arguments.device)
    print(f"| 16-bit | 16 | | {perplexity(model, windows):.4f} |", flush=True)
    for format in arguments.formats:
        packed, dense = raddle.torch.accelerate(copy.deepcopy(model), weights=format), copy.deepcopy(model)
        bits = expand(packed, dense)
        row = f"| {format} | {bits:.2f} | {perplexity(packed, windows):.4f} | {perplexity(dense, windows):.4f} |"
        print(row, flush=True)


if __name__ == "__main__":
    main()
