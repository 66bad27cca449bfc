"""How long a process waits for kernels. Each measurement runs in a new process with an empty kernel cache.

Run it on an installed wheel: a build folder has no shipped kernels.
"""

import argparse
import concurrent.futures
import functools
import multiprocessing
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

import raddle.torch

EXPERTS, TOP_K = 16, 4


class Layers(nn.Module):
    """A linear layer with a bias, one without, and experts."""

    def __init__(self, hidden: int, device: str, dtype: torch.dtype) -> None:
        super().__init__()
        self.up = raddle.torch.Linear(hidden, 3 * hidden, device=device, dtype=dtype)
        self.down = raddle.torch.Linear(3 * hidden, hidden, bias=False, device=device, dtype=dtype)
        self.gate_up = nn.Parameter(torch.zeros(EXPERTS, hidden // 2, hidden, device=device, dtype=dtype))
        self.experts_down = nn.Parameter(torch.zeros(EXPERTS, hidden, hidden // 4, device=device, dtype=dtype))

    def inputs(self, tokens: int) -> tuple[Tensor, Tensor, Tensor]:
        like = self.up.weight
        x = torch.randn(tokens, like.shape[1], device=like.device, dtype=like.dtype, requires_grad=True)
        weights, ids = torch.rand(tokens, EXPERTS, device=like.device).topk(TOP_K)
        return x, ids, weights

    def forward(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        return raddle.torch.moe_experts(self.down(self.up(x)), ids, weights, self.gate_up, self.experts_down)


def seconds(call: Callable[[], object], device: str) -> float:
    module = torch.get_device_module(device)
    module.synchronize()
    start = time.perf_counter()
    call()
    module.synchronize()
    return time.perf_counter() - start


def stall(call: Callable[[], object], device: str) -> float:
    """How much longer a call takes than its repeat."""
    return max(seconds(call, device) - seconds(call, device), 0)


def cached() -> set[Path]:
    return set(Path(os.environ["RADDLE_CACHE_DIR"]).glob("*.kernel"))


def first_step(flags: argparse.Namespace) -> str:
    layers = Layers(flags.hidden, flags.device, torch.bfloat16)
    inputs = layers.inputs(flags.tokens)
    gradient = torch.ones_like(inputs[0])
    (inputs[0] + gradient).sum(0).backward(gradient[0])  # starts autograd's threads, and loads PyTorch's own kernels
    return f"{stall(lambda: layers(*inputs).backward(gradient), flags.device):.2f} s, {len(cached())} compiled"


def serving(dtype: torch.dtype, flags: argparse.Namespace) -> str:
    layers, draw = Layers(flags.hidden, flags.device, dtype), random.Random(0)
    with torch.no_grad():
        requests = (layers.inputs(draw.randint(1, flags.tokens)) for _ in range(flags.requests))
        stalls = [stall(functools.partial(layers, *request), flags.device) for request in requests]
    return (
        f"first {stalls[0] * 1e3:.0f} ms, worst of the rest {max(stalls[1:]) * 1e3:.0f} ms, "
        f"total {sum(stalls):.2f} s, {len(cached())} compiled"
    )


def language_model(dtype: torch.dtype, warms: bool, flags: argparse.Namespace) -> str:
    """Trains and generates with one dense layer and one of experts."""
    import transformers

    sizes = {"hidden_size": flags.hidden, "intermediate_size": 2 * flags.hidden, "vocab_size": 8 * flags.hidden}
    experts = {"moe_intermediate_size": flags.hidden // 4, "num_experts": EXPERTS, "num_experts_per_tok": TOP_K}
    config = transformers.Qwen3MoeConfig(num_hidden_layers=2, mlp_only_layers=[0], head_dim=32, **sizes, **experts)
    with torch.device(flags.device):
        model = raddle.torch.accelerate(transformers.AutoModelForCausalLM.from_config(config, dtype=dtype))
    warming = seconds(lambda: raddle.torch.warm(model), flags.device) if warms else 0
    before, draw = cached(), random.Random(0)
    for _ in range(max(flags.requests // 10, 1)):
        ids = torch.randint(config.vocab_size, (1, draw.randint(1, flags.tokens)), device=flags.device)
        model(input_ids=ids, labels=ids).loss.backward()
        model.generate(ids, max_new_tokens=2, do_sample=False, pad_token_id=0)
    return f"{len(cached() - before)} compiled" + (f"; warm built {len(before)} in {warming:.1f} s" if warms else "")


MEASUREMENTS = {
    "step": ("bf16, first training step over the second", first_step),
    "bf16": ("bf16, stalls over random token counts", functools.partial(serving, torch.bfloat16)),
    "f16": ("f16, stalls over random token counts", functools.partial(serving, torch.float16)),
    "model": ("an accelerated bf16 model", functools.partial(language_model, torch.bfloat16, False)),
    "warm": ("an accelerated f16 model, after warm", functools.partial(language_model, torch.float16, True)),
}


def measure(name: str, cache: str, flags: argparse.Namespace) -> str:
    os.environ["RADDLE_CACHE_DIR"] = cache
    return MEASUREMENTS[name][1](flags)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, default=list(MEASUREMENTS))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only checks the script")
    parser.add_argument("--hidden", type=int, default=4096)
    parser.add_argument("--tokens", type=int, default=4096, help="of the training step, and the most of a request")
    parser.add_argument("--requests", type=int, default=200)
    flags = parser.parse_args()
    if flags.requests < 2:
        parser.error("--requests must be at least 2")
    for name in flags.only:
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache,
            concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            print(f"{MEASUREMENTS[name][0]}: {process.submit(measure, name, cache, flags).result()}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
