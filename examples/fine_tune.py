"""Fine-tunes a pretrained language model with Trainer in three ways, and plots the three loss curves.

The runs are stock, accelerated, and accelerated with an fp8 recipe. They start from the same weights and see the same
batches. On the CPU, raddle's back end is for testing, not speed.
"""

import argparse
import re
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

import raddle.torch

MANUAL = sorted((Path(__file__).parents[1] / "docs").glob("*.md"))
STOCK, ACCELERATED, FP8 = "stock", "accelerated", "fp8"


class History(TrainerCallback):
    """Each step's loss and time."""

    def __init__(self) -> None:
        self.losses: list[float] = []
        self.milliseconds: list[float] = []
        self.start = 0.0

    def on_step_begin(self, *_: object, **__: object) -> None:
        self.start = time.perf_counter()

    def on_log(self, *_: object, logs: dict[str, Any], **__: object) -> None:
        if "loss" in logs:  # Trainer has waited for the step to end
            self.losses.append(float(logs["loss"]))
            self.milliseconds.append(1000 * (time.perf_counter() - self.start))


def examples_of(arguments: argparse.Namespace) -> list[dict[str, Tensor]]:
    """The text, cut into sequences of one length."""
    text = "\n\n".join(path.read_text("utf-8") for path in arguments.text)
    ids = torch.tensor(AutoTokenizer.from_pretrained(arguments.model)(text, verbose=False).input_ids, dtype=torch.long)
    return [{"input_ids": x, "labels": x} for x in ids.split(arguments.length) if len(x) == arguments.length]


def train(way: str, examples: list[dict[str, Tensor]], arguments: argparse.Namespace) -> tuple[str, History]:
    """Returns the run's label too."""
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).to(arguments.device)
    if way != STOCK:
        raddle.torch.accelerate(model, recipe=arguments.recipe if way == FP8 else None)

    history = History()
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(
            folder,
            max_steps=arguments.steps,
            per_device_train_batch_size=arguments.batch,
            learning_rate=arguments.learning_rate,
            bf16=True,  # by autocast, so the optimiser keeps float32 weights
            use_cpu=arguments.device == "cpu",
            dataloader_drop_last=True,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = Trainer(model, settings, train_dataset=examples, callbacks=[history])
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return fp8_label(model, arguments) if way == FP8 else way, history


def fp8_label(model: torch.nn.Module, arguments: argparse.Namespace) -> str:
    """A recipe applies only to the layers that it makes faster, and a small model may have none."""
    report = raddle.torch.acceleration_report(model)
    tokens, count = arguments.batch * arguments.length, 0
    for entry in report:
        if found := re.search(r"fp8 .*from (\d+) tokens", entry.detail):
            share = 1.0
            if entry.kind == "experts":
                share = model.config.num_experts_per_tok / model.get_submodule(entry.name).num_experts
            count += share * tokens >= int(found[1])
    outcome = f"in {count} layers" if count else "left every layer in bf16, as this size would not gain"
    return f"{FP8} ({arguments.recipe}) {outcome}"


def plot(histories: dict[str, History], title: str, path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for (label, history), style in zip(histories.items(), ["-", "--", ":"], strict=True):
        axes.plot(range(1, len(history.losses) + 1), history.losses, style, label=label)
    axes.set(title=title, xlabel="step", ylabel="loss")
    axes.legend()
    figure.savefig(path, dpi=120)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"it is {text}, but it must be at least 1")
    return int(text)


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    parser.add_argument("--text", type=Path, nargs="+", default=MANUAL, help="files; by default raddle's manual")
    parser.add_argument("--recipe", choices=["tensor", "row", "block"], default="block")
    parser.add_argument("--steps", type=positive, default=40)
    parser.add_argument("--batch", type=positive, default=8, help="sequences in a step")
    parser.add_argument("--length", type=positive, default=1024, help="tokens in a sequence")
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--output", type=Path, default="fine_tune.png", help="the plot")
    arguments = parser.parse_args()
    if missing := [str(path) for path in arguments.text if not path.is_file()]:
        parser.error(f"--text has {', '.join(missing)}, but there is no such file")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no GPU for --device=cuda")
    if arguments.output.suffix not in (".png", ".svg", ".pdf") or not arguments.output.parent.is_dir():
        parser.error(f"--output is {arguments.output}, but it must be a .png, .svg or .pdf in a folder that exists")
    return arguments


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    arguments = parse(parser)
    examples = examples_of(arguments)
    if len(examples) < arguments.batch:
        parser.error(
            f"the text fills {len(examples)} sequences of {arguments.length}, but --batch is {arguments.batch}"
        )

    histories = {}
    for way in (STOCK, ACCELERATED, FP8):
        label, history = train(way, examples, arguments)
        histories[label], losses, step = history, history.losses, statistics.median(history.milliseconds)
        print(f"loss {losses[0]:.3f} -> {losses[-1]:.3f}, {step:.1f} ms a step: {label}", flush=True)
    plot(histories, Path(arguments.model).name, arguments.output)
    print(f"wrote {arguments.output}")


if __name__ == "__main__":
    main()
