"""Trains LoRA adapters over a model with gpt-oss-120b's shape and random MXFP4 experts, on one 80 GB GPU.

It reports tokens a second and peak memory. Nothing is downloaded. docs/quantized.md adds up the memory that it
needs. On the CPU, raddle's back end is for testing, not speed, so take --shape=small there.
"""

import argparse
import os
import resource
import statistics
import time

import peft
import torch
from torch import nn
from transformers import AutoModelForCausalLM, GptOssConfig

import raddle.torch

FIELDS = ["num_hidden_layers", "num_local_experts", "hidden_size", "intermediate_size", "num_attention_heads"]
FIELDS += ["num_key_value_heads", "vocab_size"]
SHAPES = {
    "120b": (36, 128, 2880, 2880, 64, 8, 201088),
    "20b": (24, 32, 2880, 2880, 64, 8, 201088),
    "small": (2, 8, 64, 64, 2, 1, 128),
}


def randomise(module: nn.Module, device: str) -> None:
    """Gives memory and values to a module that is on the meta device."""
    for name, parameter in module.to_empty(device=device).requires_grad_(False).named_parameters():
        if name.endswith("weight") and parameter.dim() == 1:  # of a norm
            parameter.fill_(1)
        else:
            parameter.normal_(std=0.02)


def build(shape: str, device: str) -> nn.Module:
    """The 16-bit experts of all layers would take 229 GB, so each layer's are packed before the next gets memory."""
    config = GptOssConfig(**dict(zip(FIELDS, SHAPES[shape], strict=True)), head_dim=64, num_experts_per_tok=4)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, attn_implementation="eager")
    for layer in model.model.layers:
        randomise(layer, device)
        raddle.torch.accelerate(layer.mlp.experts, weights="mxfp4")  # as in gpt-oss, the rest stays 16-bit
    for module in (model.model.embed_tokens, model.model.norm, model.lm_head):
        randomise(module, device)
    model.model.rotary_emb = type(model.model.rotary_emb)(config).to(device)
    return raddle.torch.accelerate(model)


def with_adapters(model: nn.Module, rank: int) -> nn.Module:
    model.gradient_checkpointing_enable({"use_reentrant": False})
    config = peft.LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules=["q_proj", "k_proj", "v_proj", "o_proj"],
        target_parameters=["experts.gate_up_proj", "experts.down_proj"],
    )
    return peft.get_peft_model(model, config).train()


def train(model: nn.Module, arguments: argparse.Namespace) -> list[float]:
    """Returns each step's seconds. Every step sees the same random tokens, so the loss should fall."""
    adapters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    print(f"{sum(parameter.numel() for parameter in adapters):,} trained parameters")
    optimiser = torch.optim.AdamW(adapters, arguments.learning_rate, fused=True)  # which needs no temporary copies
    ids = torch.randint(model.config.vocab_size, (arguments.batch, arguments.length), device=arguments.device)
    seconds = []
    for step in range(1, arguments.steps + 1):
        start = time.perf_counter()
        loss = model(ids, labels=ids, use_cache=False).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        value = loss.item()  # waits for the step to end
        seconds.append(time.perf_counter() - start)
        print(f"step {step}: loss {value:.4f}, {seconds[-1]:.2f} s", flush=True)
    return seconds


def peak_memory(device: str) -> str:
    if device == "cpu":
        return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.1f} GB resident"
    allocated, reserved = torch.cuda.max_memory_allocated() / 1e9, torch.cuda.max_memory_reserved() / 1e9
    return f"{allocated:.1f} GB allocated and {reserved:.1f} GB reserved on {torch.cuda.get_device_name()}"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=list(SHAPES), default="120b")
    parser.add_argument("--rank", type=int, default=8)
    parser.add_argument("--steps", type=int, default=8, help="the first compiles the kernels, and is not counted")
    parser.add_argument("--batch", type=int, default=2, help="sequences in a step")
    parser.add_argument("--length", type=int, default=1024, help="tokens in a sequence")
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    arguments = parser.parse_args()
    for name, least in (("rank", 1), ("steps", 2), ("batch", 1), ("length", 2)):
        if getattr(arguments, name) < least:
            parser.error(f"--{name} is {getattr(arguments, name)}, but it must be at least {least}")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no GPU; try --device=cpu --shape=small")
    if arguments.device == "cpu" and arguments.shape != "small":
        parser.error(f"--shape={arguments.shape} needs a GPU; try --shape=small")
    return arguments


def main() -> None:
    arguments = parse()
    torch.manual_seed(0)
    model = build(arguments.shape, arguments.device)
    print(f"the model takes {model.get_memory_footprint() / 1e9:.1f} GB")
    print(raddle.torch.acceleration_report(model))
    seconds = train(with_adapters(model, arguments.rank), arguments)
    print(f"{arguments.batch * arguments.length / statistics.median(seconds[1:]):.0f} tokens a second")
    print(f"peak memory: {peak_memory(arguments.device)}")


if __name__ == "__main__":
    # The freed 16-bit experts would otherwise leave holes between the packed ones.
    os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    main()
