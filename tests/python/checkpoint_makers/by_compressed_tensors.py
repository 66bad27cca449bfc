"""compressed-tensors' int4, int8, mxfp4 and nvfp4."""

import torch
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32, unpack_from_int32
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config, preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from small_models import expect, model_of, projections, save, stored_tensors
from torch import nn
from transformers.quantizers.base import SequentialLlama4TextExperts


def write(root):
    checkpoint(root / "ct-int4", model_of("llama", torch.bfloat16), [integers(4, 128)], shards=3)
    checkpoint(root / "ct-int8-channel", model_of("phi3", intermediate_size=90), [integers(8, None, False)])
    checkpoint(root / "ct-int4-moe", model_of("qwen3_moe"), [integers(4, 32, False)])
    checkpoint(root / "ct-scattered", model_of("qwen2"), [integers(4, 32, False)], is_scattered=True)
    checkpoint(root / "ct-mxfp4", model_of("mixtral", torch.bfloat16), [preset("MXFP4A16")])
    checkpoint(root / "ct-nvfp4", model_of("qwen2_moe", torch.bfloat16), [preset("NVFP4")])
    groups = [
        integers(4, 64),
        integers(8, 32, targets=["re:.*(gate|q_b)_proj$", "lm_head"]),
        preset("NVFP4A16", targets=["model.layers.0.self_attn.q_b_proj"]),
    ]
    checkpoint(
        root / "ct-groups", model_of("deepseek_v3"), groups, ignore=["re:.*o_proj", "model.layers.0.mlp.up_proj"]
    )
    checkpoint(root / "ct-embedding", model_of("llama"), [integers(4, 64, targets=["Linear", "Embedding"])])
    checkpoint(root / "ct-some-experts", model_of("mixtral"), [integers(4, 64)], ignore=["lm_head", r"re:.*\.1\.w2"])
    model = model_of("llama4_text")
    model.model.layers[0].feed_forward.experts = SequentialLlama4TextExperts(model.config)
    checkpoint(root / "ct-listed-experts", model, [integers(4, 64)], ignore=["lm_head", r"re:.*\.1\.up_proj"])


def integers(bits, size, symmetric=True, targets=("Linear",)):
    weights = {"num_bits": bits, "group_size": size, "strategy": "group" if size else "channel", "symmetric": symmetric}
    return {"targets": list(targets), "weights": weights}


def preset(name, targets=("Linear",)):
    return preset_name_to_scheme(name, list(targets))


def layers_of(tensors):
    """A module for each matrix of the files, so the experts are linear layers, as llm-compressor makes them."""
    root = nn.Module()
    for prefix in [*projections(tensors), "lm_head", "model.embed_tokens"]:
        *path, name = prefix.split(".")
        parent = root
        for step in path:
            if not hasattr(parent, step):
                parent.add_module(step, nn.Module())
            parent = getattr(parent, step)
        layer = nn.Embedding(1, 1) if name == "embed_tokens" else nn.Linear(1, 1, bias=False)
        layer.weight = nn.Parameter(tensors.pop(f"{prefix}.weight"))
        parent.add_module(name, layer)
    return root


def calibrate(layer):
    settings = layer.quantization_scheme.weights
    groups = layer.weight.unflatten(1, (-1, settings.group_size or layer.weight.shape[1]))
    factor = None
    if hasattr(layer, "weight_global_scale"):
        factor = layer.weight_global_scale.copy_(generate_gparam(groups.min(), groups.max()))
    if hasattr(layer, "input_global_scale"):
        layer.input_global_scale.fill_(3)
    scales, zeros = calculate_qparams(groups.amin(2), groups.amax(2), settings, factor)
    layer.weight_scale.copy_(scales)
    if hasattr(layer, "weight_zero_point"):
        layer.weight_zero_point.copy_(zeros)


def checkpoint(folder, model, groups, ignore=("lm_head",), shards=1, is_scattered=False):
    rest = stored_tensors(model)
    layers = layers_of(rest)
    schemes = {f"group_{i}": group for i, group in enumerate(groups)}
    apply_quantization_config(layers, QuantizationConfig(config_groups=schemes, ignore=list(ignore)))
    quantised = {name: x for name, x in layers.named_modules() if hasattr(x, "quantization_scheme")}
    for layer in quantised.values():
        calibrate(layer)
    compressor = ModelCompressor.from_pretrained_model(layers)
    compressor.compress_model(layers)
    tensors = {name: x.clone() for name, x in layers.state_dict().items()}
    model.config.save_pretrained(folder)
    compressor.update_config(folder)
    config = (folder / "config.json").read_text()
    compressor.decompress_model(layers)
    expanded = {name: x for name, x in layers.state_dict().items() if name.endswith(".weight")}
    if is_scattered:
        config = config.replace('"num_bits"', '"actorder": "group", "num_bits"')
        for prefix in quantised:
            scatter(prefix, tensors, expanded)
    save(folder, model, rest | tensors, None, shards)
    (folder / "config.json").write_text(config)
    has_floats = any(x.quantization_scheme.weights.type == "float" for x in quantised.values())
    expect(folder, model, rest | expanded, torch.bfloat16 if has_floats else model.dtype)


def scatter(prefix, tensors, expanded):
    """Only older releases write weight_g_idx, so this shuffles the columns of a layer in groups of 32."""
    shape = expanded[f"{prefix}.weight"].shape
    order = torch.randperm(shape[1])
    codes = unpack_from_int32(tensors[f"{prefix}.weight_packed"], 4, shape)
    tensors[f"{prefix}.weight_packed"] = pack_to_int32(codes[:, order], 4)
    tensors[f"{prefix}.weight_g_idx"] = (order // 32).int()
    expanded[f"{prefix}.weight"] = expanded[f"{prefix}.weight"][:, order]
