"""Times transformers' models in bf16 with random weights: stock, accelerated, and accelerated with an fp8 recipe.

A training step is the forward and backward pass with the loss, on 2 x 4096 tokens, without an optimiser. A compiled
side has torch.compile on each layer, and on the last norm, the head and the loss together. Decoding is one eager token
after a short prompt. The sides take turns in one process, and the host's time counts. The peak includes the weights.

Each side's error is that of all its gradients, or of the token's logits, against the stock model in float32. The exit
status is 1 if a side is wrong or fails.

--warm builds one layer, so that the sides can be compiled in several processes at once before they are timed.
"""

import argparse
import functools
import gc
import math
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import model_sides
import racing
import torch
from model_sides import ACCELERATED, MODELS, RECIPES, STOCK, Decoder, Loss
from profiling import print_top_kernels
from timing import Contender, Timer
from torch import Tensor, nn
from torch._dynamo.utils import counters

SIDES = [f"{kind}-{mode}" for kind in (STOCK, ACCELERATED, *RECIPES) for mode in ("eager", "compiled")]
EAGER, COMPILED = SIDES[:2]
BATCHES = {"cuda": (2, 4096), "cpu": (2, 16)}
PROMPT = 128
WINDOW_SECONDS = 0.25  # so that each side runs at the clock that its own power allows
BF16_MARGIN = 1.5  # times stock's error, which swings as rounding changes the routing
FP8_ERROR = 0.5  # of the norm; a result of zeros has 1
TOKEN_ERROR = 0.3  # likewise; one token's error jumps if rounding sends it to another expert

Step = Callable[[], list[Tensor]]


class Work(NamedTuple):
    sides: list[str]
    step_of: Callable[[str], Step]
    reference: Step  # in float32
    allowed_error: float = 0.0  # however small stock's is


def gradients(loss: Loss, model: nn.Module, ids: Tensor) -> list[Tensor]:
    loss(ids).backward()
    found = [x.grad for x in model.parameters()]
    model.zero_grad()
    return found


def training(model: nn.Module, ids: Tensor, sides: list[str]) -> Work:
    def reference() -> list[Tensor]:
        wide = model_sides.in_float32(model)
        return gradients(model_sides.eager_loss(wide), wide, ids)

    def step_of(side: str) -> Step:
        return functools.partial(gradients, model_sides.loss_of(model, side, ids.device.type), model, ids)

    return Work(sides, step_of, reference)


def decoding(model: nn.Module, ids: Tensor, sides: list[str]) -> Work:
    def step_of(side: str) -> Step:
        decode = Decoder(model_sides.variant(model, side.partition("-")[0]), ids[:1, :PROMPT])
        return lambda: [decode()]

    eager = [side for side in sides if side.endswith("eager")]
    return Work(eager, step_of, lambda: [Decoder(model_sides.in_float32(model), ids[:1, :PROMPT])()], TOKEN_ERROR)


PARTS = {"train": training, "decode": decoding}


def error_of(results: list[Tensor], expected: list[Tensor]) -> float:
    differences = [(got - want).norm() for got, want in zip(results, expected, strict=True)]
    return float(torch.stack(differences).norm() / torch.stack([x.norm() for x in expected]).norm())


def checked_steps(work: Work, label: str) -> tuple[dict[str, Step], dict[str, float]]:
    """The steps that run, and their errors. Stock's eager error is always among them."""
    steps, errors, expected = {}, {}, work.reference()
    for side in dict.fromkeys([EAGER, *work.sides]):
        counters.clear()
        try:
            step = work.step_of(side)
            errors[side] = error_of(step(), expected)
        except Exception as error:
            print(f"{label} {side} FAILED: {racing.in_one_line(error)}", flush=True)
            continue
        if breaks := counters["graph_break"]:
            print(f"{label} {side} has {breaks.total()} graph breaks: {' '.join(next(iter(breaks)).split())[:300]}")
        if side in work.sides:
            steps[side] = step
    return steps, errors


def peak_gib(step: Step) -> float:
    torch.cuda.reset_peak_memory_stats()
    step()
    return torch.cuda.max_memory_allocated() / 2**30


def alone(step: Step, on_gpu: bool) -> Contender:
    """The host waits after each step, so that no side starts with its launches queued behind another's."""

    def replay() -> None:
        step()
        if on_gpu:
            torch.cuda.synchronize()

    return Contender(replay, 1, {})


def race(work: Work, label: str, timer: Timer, seconds: float) -> int:
    """Prints a line for each side, and returns how many were wrong or failed."""
    steps, errors = checked_steps(work, label)
    gc.collect()
    peaks = {side: peak_gib(step) if timer.on_gpu else math.nan for side, step in steps.items()}
    times = timer.race({side: alone(step, timer.on_gpu) for side, step in steps.items()}, seconds) if steps else {}
    right, bf16_error = 0, max(work.allowed_error, BF16_MARGIN * errors.get(EAGER, 0))
    for side, taken in times.items():
        kind, mode = side.split("-")
        is_right = errors[side] <= (FP8_ERROR if kind in RECIPES else bf16_error)
        right += is_right
        others = EAGER, COMPILED, f"{ACCELERATED}-{mode}"
        speed_ups = " ".join(f"{times[other] / taken:11.3f}" if other in times else " " * 11 for other in others)
        figures = f"{taken * 1000:8.2f} {peaks[side]:6.2f} {errors[side]:7.4f} {speed_ups}"
        print(f"{label} {side:<20} {figures}{'' if is_right else ' WRONG RESULT'}", flush=True)
    return len(work.sides) - right


def for_each_work(arguments: argparse.Namespace, sides: list[str], action: Callable[[Work, str], int]) -> int:
    """Returns the sum of the action's results. One model exists at a time."""
    total = 0
    for name in arguments.models:
        config = model_sides.config_of(name, arguments.device, 1 if arguments.warm else arguments.layers)
        model = model_sides.random_model(config, arguments.device)
        ids = torch.randint(config.vocab_size, BATCHES[arguments.device], device=arguments.device)
        for part in arguments.parts:
            if (work := PARTS[part](model, ids, sides)).sides:
                total += action(work, f"{name:<10} {part:<6}")
        del model, work
        torch.compiler.reset()
        gc.collect()
    return total


def warm(work: Work, label: str) -> int:
    for side in work.sides:
        work.step_of(side)()
        torch.cuda.empty_cache()  # for the other processes
        print(f"{label} {side} is warm", flush=True)
    return 0


def profile(work: Work, label: str, count: int, on_gpu: bool) -> int:
    for side in work.sides:
        print_top_kernels(f"{label} {side}", work.step_of(side), count, on_gpu)
    return 0


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    racing.add_choice(parser, "--models", list(MODELS))
    racing.add_choice(parser, "--parts", list(PARTS))
    usual = [side for side in SIDES if side.startswith((STOCK, ACCELERATED, "block"))]
    racing.add_choice(parser, "--sides", SIDES, default=usual)
    racing.add_choice(parser, "--profile", SIDES, default=[], help="SIDE,...: also print these sides' top kernels")
    parser.add_argument("--top", type=int, default=25, help="how many kernels --profile prints")
    parser.add_argument("--layers", type=int, help="instead of the model's 4 or 28")
    parser.add_argument("--seconds", type=float, default=1.0, help="for one race, which has at least three rounds")
    arguments = racing.parse_with_device(parser)
    if not arguments.parts or (arguments.layers is not None and arguments.layers < 1):
        parser.error("there must be at least one part and one layer")
    return arguments


def main() -> int:
    arguments, start = parse(), time.perf_counter()
    if arguments.warm:
        return for_each_work(arguments, arguments.sides, warm)
    timer = Timer(arguments.device, window_seconds=WINDOW_SECONDS, back_to_back=True)
    print(f"PyTorch {torch.__version__}, {torch.cuda.get_device_name() if timer.on_gpu else 'CPU'}")
    print(f"{'':63}speed-up over\n{'model':<10} {'part':<6} {'side':<20} {'ms':>8} {'GiB':>6} {'error':>7}", end=" ")
    print(f"{'stock eager':>11} {'compiled':>11} {ACCELERATED:>11}", flush=True)
    failures = for_each_work(
        arguments, arguments.sides, functools.partial(race, timer=timer, seconds=arguments.seconds)
    )
    print(f"{failures} wrong or failed, in {time.perf_counter() - start:.1f} s", flush=True)
    if arguments.profile:  # last, since launches stay slower once the profiler has run
        for_each_work(
            arguments, arguments.profile, functools.partial(profile, count=arguments.top, on_gpu=timer.on_gpu)
        )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
