"""Trains a small Qwen3-MoE model twice from one seed, with the stock experts and with raddle's, and plots both runs.

The text is made up: each token has a few likely successors. On the CPU, raddle's back end is for testing, not speed.
"""

import argparse
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import torch
from matplotlib.figure import Figure
from torch import Tensor
from transformers import AutoModelForCausalLM, Qwen3MoeConfig

import raddle.transformers  # noqa: F401

VOCABULARY, SUCCESSORS = 128, 4


class Size(NamedTuple):
    sequences: int
    length: int
    hidden: int
    width: int
    experts: int
    top_k: int
    learning_rate: float


SIZES = {"cpu": Size(4, 32, 32, 16, 4, 2, 1e-2), "cuda": Size(16, 512, 1024, 512, 32, 4, 3e-4)}


class History(NamedTuple):
    losses: list[float]
    milliseconds: list[float]


def make_text(steps: int, size: Size) -> Tensor:
    """[steps, sequences, length]."""
    successors = torch.randint(VOCABULARY, (VOCABULARY, SUCCESSORS))
    tokens = [torch.randint(VOCABULARY, (steps, size.sequences))]
    while len(tokens) < size.length:
        tokens.append(successors[tokens[-1], torch.randint_like(tokens[-1], SUCCESSORS)])
    return torch.stack(tokens, 2)


def train(implementation: str, text: Tensor, size: Size) -> History:
    config = Qwen3MoeConfig(
        vocab_size=VOCABULARY,
        hidden_size=size.hidden,
        moe_intermediate_size=size.width,
        num_experts=size.experts,
        num_experts_per_tok=size.top_k,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        use_cache=False,
    )
    torch.manual_seed(0)
    dtype = torch.bfloat16 if text.is_cuda else torch.float32
    with text.device:
        model = AutoModelForCausalLM.from_config(config, dtype=dtype, experts_implementation=implementation)
    optimizer = torch.optim.AdamW(model.parameters(), lr=size.learning_rate, fused=True)

    history = History([], [])
    for batch in text:
        start = time.perf_counter()
        loss = model(batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        history.losses.append(loss.item())  # which waits for the step to end
        history.milliseconds.append(1000 * (time.perf_counter() - start))
    return history


def plot(histories: dict[str, History], title: str, path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    figure.suptitle(title)
    losses, times = figure.subplots(1, 2)
    for (name, history), style in zip(histories.items(), ["-", "--"], strict=True):
        losses.plot(history.losses, style, label=name)
        times.plot(range(1, len(history.losses)), history.milliseconds[1:], style)  # the first step compiles kernels
    losses.set(xlabel="step", ylabel="loss")
    losses.legend(title="experts_implementation")
    times.set(xlabel="step", ylabel="ms a step", ylim=(0, None))
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=SIZES, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--steps", type=int, default=80)
    parser.add_argument("--output", type=Path, default="train_moe.png", help="the plot")
    arguments = parser.parse_args()
    if arguments.steps < 2:
        parser.error(f"--steps is {arguments.steps}, but it must be at least 2")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device is cuda, but there is no GPU")
    if arguments.output.suffix not in (".png", ".svg", ".pdf") or not arguments.output.parent.is_dir():
        parser.error(f"--output is {arguments.output}, but it must be a .png, .svg or .pdf in a folder that exists")

    size = SIZES[arguments.device]
    torch.set_num_threads(1)  # at this size, more would only wait for each other
    torch.manual_seed(0)
    text = make_text(arguments.steps, size).to(arguments.device)
    histories = {name: train(name, text, size) for name in ("grouped_mm", "raddle")}
    for name, (losses, milliseconds) in histories.items():
        print(f"{name:<10}  loss {losses[0]:.3f} -> {losses[-1]:.3f}, {statistics.median(milliseconds):.1f} ms a step")
    place = torch.cuda.get_device_name() if text.is_cuda else "the CPU, where raddle is for testing, not speed"
    plot(histories, f"A small Qwen3-MoE on {place}", arguments.output)
    print(f"wrote {arguments.output}")


if __name__ == "__main__":
    main()
