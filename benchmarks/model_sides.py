"""The models of whole_models.py, and the ways of running one. All sides of a model share its weights."""

import copy
import itertools
from collections.abc import Callable

import racing
import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedConfig, Qwen3Config, Qwen3MoeConfig

import raddle.torch

STOCK, ACCELERATED, RECIPES = "stock", "accelerated", ("tensor", "row", "block")

_SIZES = "num_hidden_layers hidden_size intermediate_size num_attention_heads num_key_value_heads head_dim vocab_size"
MODELS = {
    "llama3-8b": (LlamaConfig, (4, 4096, 14336, 32, 8, 128, 128256), {}),
    "qwen3-0.6b": (Qwen3Config, (28, 1024, 3072, 16, 8, 128, 151936), {"tie_word_embeddings": True}),
    "qwen3-30b": (
        Qwen3MoeConfig,
        (4, 2048, 6144, 32, 4, 128, 151936),
        {"moe_intermediate_size": 768, "num_experts": 128, "num_experts_per_tok": 8, "norm_topk_prob": True},
    ),
}
_TINY_SIZES = 2, 32, 64, 2, 1, 16, 101
_TINY_EXPERTS = {"moe_intermediate_size": 16, "num_experts": 4, "num_experts_per_tok": 2}

Loss = Callable[[Tensor], Tensor]  # of a batch of token ids


def config_of(name: str, device: str, layers: int | None) -> PreTrainedConfig:
    kind, sizes, others = MODELS[name]
    settings = dict(zip(_SIZES.split(), _TINY_SIZES if device == "cpu" else sizes, strict=True)) | others
    if device == "cpu" and kind is Qwen3MoeConfig:
        settings |= _TINY_EXPERTS
    return kind(**settings | ({"num_hidden_layers": layers} if layers else {}), use_cache=False)


def random_model(config: PreTrainedConfig, device: str) -> nn.Module:
    """With the fastest attention and experts that transformers has by itself."""
    experts = {"experts_implementation": "grouped_mm"} if isinstance(config, Qwen3MoeConfig) else {}
    torch.manual_seed(0)
    with torch.device(device):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, attn_implementation="sdpa", **experts)


def variant(model: nn.Module, kind: str) -> nn.Module:
    """New modules on the same weights."""
    twin = copy.deepcopy(model, {id(x): x for x in itertools.chain(model.parameters(), model.buffers())})
    return twin if kind == STOCK else raddle.torch.accelerate(twin, recipe=kind if kind in RECIPES else None)


def eager_loss(model: nn.Module) -> Loss:
    return lambda ids: model(ids, labels=ids).loss


def compiled_loss(model: nn.Module, kind: str, device: str) -> Loss:
    """Compiles each layer, and the last norm, the head and the loss together."""
    body, tail = variant(model, kind).model, variant(model, kind)
    body.norm = nn.Identity()
    for layer in body.layers:
        layer.forward = racing.compiled(layer.forward, device)
    tail.model.layers = nn.ModuleList()
    head = racing.compiled(lambda hidden, ids: tail(inputs_embeds=hidden, labels=ids).loss, device)
    return lambda ids: head(body(ids).last_hidden_state, ids)


def loss_of(model: nn.Module, side: str, device: str) -> Loss:
    kind, mode = side.split("-")
    return compiled_loss(model, kind, device) if mode == "compiled" else eager_loss(variant(model, kind))


def in_float32(model: nn.Module) -> nn.Module:
    """A copy, whose activations fit the memory."""
    twin = copy.deepcopy(model).float()
    twin.gradient_checkpointing_enable()
    return twin


class Decoder:
    """Each call decodes the prompt's last token again, after the others, and returns its logits."""

    def __init__(self, model: nn.Module, prompt: Tensor) -> None:
        self.model, self.token = model.eval(), prompt[:, -1:]
        with torch.no_grad():
            self.cache = model(prompt[:, :-1], use_cache=True, logits_to_keep=1).past_key_values

    @torch.no_grad()
    def __call__(self) -> Tensor:
        logits = self.model(self.token, past_key_values=self.cache, use_cache=True).logits
        self.cache.crop(-1)
        return logits
