"""Small random models, and what every maker's checkpoints share."""

import json
import re
import tempfile

import torch
import transformers
from safetensors.torch import load_file, save_file

TOKENS = torch.arange(48).view(2, 24) * 7 % 93 + 3

_SIZES = {
    "vocab_size": 96,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "initializer_range": 0.08,
    "tie_word_embeddings": False,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_ROUTED = {"num_experts_per_tok": 2, "moe_intermediate_size": 128}
_OWN = {
    "llama": {"num_hidden_layers": 2},
    "gpt2": {"tie_word_embeddings": True},
    "mixtral": {"num_local_experts": 4, "intermediate_size": 128},
    "granitemoe": {"num_local_experts": 4, "intermediate_size": 128},
    "llama4_text": {"num_local_experts": 2, "intermediate_size": 128, "intermediate_size_mlp": 128, "head_dim": 32},
    "qwen2_moe": _ROUTED | {"num_experts": 4, "shared_expert_intermediate_size": 128},
    "qwen3_moe": _ROUTED | {"num_experts": 12, "moe_intermediate_size": 64},
    "gpt_oss": {
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "head_dim": 32,
        "hidden_size": 96,
        "intermediate_size": 96,
    },
    "deepseek_v3": _ROUTED
    | {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "num_hidden_layers": 2, "first_k_dense_replace": 1}
    | {"num_key_value_heads": 4, "q_lora_rank": 64, "kv_lora_rank": 128, "v_head_dim": 32}
    | {"qk_rope_head_dim": 16, "qk_nope_head_dim": 16},
    "deepseek_v4": _ROUTED
    | {"n_routed_experts": 4, "num_key_value_heads": 1, "head_dim": 64, "q_lora_rank": 128, "o_groups": 2}
    | {"o_lora_rank": 64, "mlp_layer_types": ["moe"], "layer_types": ["sliding_attention"]},
}


def model_of(kind, dtype=torch.float32, **changes):
    """Its matrices differ in size of values, so that their global scales do, and its biases are not zero."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **_SIZES | _OWN.get(kind, {}) | changes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.normal_(std=0.1)
        elif parameter.dim() > 1:
            parameter.mul_(0.5 + torch.rand(*parameter.shape[:-2], 1, 1))
    return model.to(dtype)


def stored_tensors(model):
    """Under the names that checkpoints use, with the experts apart."""
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        return {name: x.clone() for name, x in load_file(f"{folder}/model.safetensors").items()}


def restacked(tensors, model):
    """For the classes whose experts transformers reads only stacked."""
    if model.config.model_type not in ("granitemoe", "llama4_text"):
        return tensors
    for path in [name.removesuffix(".0.up_proj.weight") for name in tensors if name.endswith(".0.up_proj.weight")]:
        for whole, parts in {"gate_up": ["gate", "up"], "down": ["down"]}.items():
            numbers = range(model.config.num_local_experts)
            stack = torch.stack(
                [torch.cat([tensors.pop(f"{path}.{e}.{x}_proj.weight") for x in parts]) for e in numbers]
            )
            tensors[f"{path}.{whole}_proj"] = stack.mT if model.config.model_type == "llama4_text" else stack
    return tensors


def projections(tensors):
    """The prefixes of the layers that makers quantise."""
    pattern = r"(.*(_proj|_mqa|\.w[123]|\.wq_[ab]|\.wkv|\.wo_[ab]|\.c_attn|\.c_fc))\.weight"
    return [found[1] for name in tensors if (found := re.fullmatch(pattern, name))]


def save(folder, model, tensors, settings, shards=1):
    model.config.save_pretrained(folder)
    if settings is not None:
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}, indent=2))
    files = (
        [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)] if shards > 1 else ["model.safetensors"]
    )
    places = {name: files[i % shards] for i, name in enumerate(sorted(tensors))}  # a layer's tensors part company
    for file in files:
        save_file({name: x.contiguous() for name, x in tensors.items() if places[name] == file}, folder / file)
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))


def expect(folder, model, expanded, rounding, logits=None):
    """`rounding` is the type in which the maker expands. `logits` are those of the maker's own model, if it has one."""
    state = {name: x.float() if x.is_floating_point() else x for name, x in restacked(expanded, model).items()}
    reference, found = type(model).from_pretrained(
        None, config=model.config, state_dict=state, dtype=torch.float32, output_loading_info=True
    )
    assert not any(found.values()), found
    logits = reference(TOKENS).logits if logits is None else logits.float()
    contents = {"weights": reference.state_dict(), "tokens": TOKENS, "logits": logits, "eps": torch.finfo(rounding).eps}
    torch.save(contents, folder / "expected.pt")
