"""Small causal language models, and what the tests of `accelerate` compare and observe."""

import contextlib
import copy
import re

import torch
import transformers
from torch import nn
from torch.nn import functional
from transformers import AutoConfig, AutoModelForCausalLM

from raddle.torch import accelerate
from raddle.torch._accelerate import folding, mlp

VOCABULARY, HIDDEN = 101, 32
BOUND = 2e-5  # of float32 results, relative to their norm

# The first pattern that matches a setting's whole name gives its small value.
SIZES = {
    r".*vocab_size.*": VOCABULARY,
    r"hidden_size|d_model|n_embd|emb_dim|embed_dim|embedding_(size|dim)|word_embed_proj_dim|lru_width": HIDDEN,
    r"(moe|expert|shared_expert|moe_shared_expert)_(intermediate|ffn_hidden)_size|expert_dim": 16,
    r".*intermediate_size.*|.*ffn_(dim|hidden_size)|n_inner|d_inner|d_ff|dff|dim_ff": 48,
    r"num_(hidden_|decoder_)?layers|n_layers?|(de|en)coder_layers": 2,
    r".*attention_heads|n_heads?|num_heads|.*num_(key_value|kv|key|value)_heads|index_n_heads|mamba_(n|num)_heads": 4,
    r"qk_head_dim": 16,
    r".*head_dim|d_head|dim_head|kv_channels|rotary_dim|mamba_d_head": 8,
    r".*_lora_rank|hidden_size_per_layer_input|.*state_size|mamba_d_state": 16,
    r"mamba_d_ssm": 32,
    r"(moe_)?(num|n)_(local_|routed_)?experts": 4,
    r"num_experts_per_tok(en)?|moe_top_?k|moe_k|top_k_experts|num_selected_experts": 2,
    r"n_groups?|topk_group|mamba_n_groups|first_k_dense_replace": 1,
    r"max_position_embeddings|n_positions|max_seq_len": 64,
    r"(mamba_)?chunk_size": 8,
    r"num_kv_shared_layers|.*dropout(_prob|_rate)?|.*_pdrop|.*layerdrop|router_jitter_noise": 0,
    r"(pad|bos|eos|unk|sep|cls|decoder_start)_token_id": 1,
}
NEEDED = (
    r"num_key_value_heads|n_routed_experts|num_experts_per_tok|n_group|topk_group"  # even if they are None by default
)


# What the patterns get wrong.
EXCEPTIONS = {
    "bamba": {"mamba_d_head": 16},
    "dbrx": {
        "attn_config": {"kv_n_heads": 4, "rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"hidden_size": HIDDEN, "ffn_hidden_size": HIDDEN, "moe_num_experts": 4},
    },
    "dots1": {"n_shared_experts": 1},
    "granitemoehybrid": {"mamba_d_head": 16, "layer_types": ["mamba", "attention"]},
    "hunyuan_v1_dense": {"head_dim": 8},
    "hunyuan_v1_moe": {"head_dim": 8},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "mamba2": {"head_dim": 16},
    "mimo_v2_flash": {"head_dim": 24, "num_key_value_heads": 2},
    "ministral": {"head_dim": 8},
    "reformer": {"is_decoder": True, "axial_pos_embds": False, "attn_layers": ["local"] * 2},
    "xmod": {"default_language": "en_XX"},
    "zamba": {"num_hidden_layers": 3, "layers_block_type": ["mamba", "hybrid", "hybrid"]},
    "zaya": {"num_experts_per_tok": 1},
}


def shrunk(config):
    """The settings of a default configuration that make it small."""
    settings, depth = {}, getattr(config, "num_hidden_layers", None)
    for name, value in config.to_dict().items():
        small = next((small for pattern, small in SIZES.items() if re.fullmatch(pattern, name)), None)
        if isinstance(
            getattr(config, name, None) if name in config.sub_configs else None, transformers.PreTrainedConfig
        ):
            inner = getattr(config, name)
            settings[name] = inner.to_dict() | shrunk(inner)
        elif name == "per_layer_config":
            settings[name] = {}
        elif small is not None and value is None and re.fullmatch(NEEDED, name):
            settings[name] = small
        elif small is not None and type(value) in (int, float):
            settings[name] = type(value)(small)
        elif isinstance(value, list) and len(value) == depth:  # one layer of each of the first two kinds
            settings[name] = [value[0], next((each for each in value if each != value[0]), value[0])]
            settings[name] = settings[name] if small is None else [small] * 2
    return settings


def language_model(model_type="llama", **settings):
    defaults = AutoConfig.for_model(model_type)
    config = AutoConfig.for_model(model_type, **shrunk(defaults) | EXCEPTIONS.get(model_type, {}) | settings)
    with torch.device("meta"):
        size = sum(x.numel() for x in AutoModelForCausalLM.from_config(config).parameters())
    assert size < 1e7, f"it has {size} parameters"
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    with torch.no_grad():  # large enough that caps and gates matter
        for name, parameter in model.named_parameters():
            if parameter.dim() > 1 and parameter.is_floating_point() and "log" not in name:
                parameter.normal_(std=0.15)
    return model.train()


def twins(model, **keywords):
    """The model, and an accelerated copy."""
    return model, accelerate(copy.deepcopy(model), **keywords)


def batch(sequences=2, length=7, device="cpu"):
    ids = torch.randint(3, VOCABULARY, (sequences, length), device=device)
    return {"input_ids": ids, "labels": ids.masked_fill(torch.arange(length, device=device) == 2, -100)}


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return {"loss": loss.detach()} | {name: x.grad for name, x in model.named_parameters() if x.grad is not None}


def assert_alike(got, want, bound=BOUND):
    """A gradient that should cancel to zero is judged on the scale of the others."""
    if isinstance(want, torch.Tensor):
        got, want = {"": got}, {"": want}
    assert {name: (x.shape, x.dtype) for name, x in got.items()} == {n: (x.shape, x.dtype) for n, x in want.items()}
    got, want = ({name: x.detach() for name, x in each.items()} for each in (got, want))
    floor = 1e-2 * max(x.double().norm() for x in want.values())
    errors = {name: float((got[name] - x).norm() / max(x.norm(), floor)) for name, x in want.items()}
    wrong = {name: error for name, error in errors.items() if not error < bound}
    assert not wrong, wrong


@contextlib.contextmanager
def eager_calls():
    """Yields the keywords of each call, under "mlp", "loss", and "logits" for each time that those are computed."""
    calls = {"mlp": [], "loss": [], "logits": []}
    places = {"mlp": (mlp, "gated_mlp"), "loss": (folding, "linear_cross_entropy"), "logits": (folding, "computed")}
    originals = {kind: getattr(*place) for kind, place in places.items()}

    def noting(kind):
        def call(*arguments, **keywords):
            calls[kind].append(keywords)
            return originals[kind](*arguments, **keywords)

        return call

    for kind, place in places.items():
        setattr(*place, noting(kind))
    try:
        yield calls
    finally:
        for kind, place in places.items():
            setattr(*place, originals[kind])


def counts(calls):
    return tuple(len(calls[kind]) for kind in ("mlp", "loss", "logits"))


def holds_logits(backend):
    """Whether a graph that `AotEagerAndRecordGraphs` saw has a tensor with a row of the vocabulary for each token."""
    values = [node.meta.get("val") for graph in backend.fw_graphs + backend.bw_graphs for node in graph.graph.nodes]
    shapes = [x.shape for x in values if isinstance(x, torch.Tensor) and x.dim() > 1]
    return any(str(shape[-1]) == str(VOCABULARY) and str(shape[-2]) != str(HIDDEN) for shape in shapes)


class MLP(nn.Module):
    def __init__(self, hidden=HIDDEN, width=48):
        super().__init__()
        self.w2 = nn.Linear(width, hidden, bias=False)  # in an order, and under names, that say nothing
        self.w3 = nn.Linear(hidden, width, bias=False)
        self.w1 = nn.Linear(hidden, width, bias=False)
        self.act = nn.SiLU()

    def forward(self, x):
        return self.w2(self.act(self.w1(x)) * self.w3(x))


class Plain(nn.Module):
    """Returns its logits, or what `loss` makes of them and the targets, and the logits."""

    def __init__(self, loss=None, bias=False):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, HIDDEN)
        self.mlp = MLP()
        self.head = nn.Linear(HIDDEN, VOCABULARY, bias=bias)
        self.loss = loss

    def forward(self, input_ids, labels=None):
        x = self.embedding(input_ids)
        logits = self.head(3 * (x + self.mlp(x)))
        return logits if self.loss is None else (self.loss(logits, labels), logits)


def cross_entropy(logits, labels, **keywords):
    return functional.cross_entropy(logits.view(-1, logits.size(-1)), labels.reshape(-1), **keywords)
