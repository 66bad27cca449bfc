"""16-bit checkpoints, fine-grained fp8, and gpt-oss's MXFP4, whose codes come from Model Optimizer."""

from types import SimpleNamespace

import torch
from modelopt.torch.quantization.qtensor import MXFP4QTensor
from small_models import expect, model_of, projections, save, stored_tensors
from torch.nn import functional
from transformers import FineGrainedFP8Config, Mxfp4Config
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors


def write(root):
    plain(root / "plain", model_of("llama", torch.bfloat16, tie_word_embeddings=True))
    plain(root / "plain-moe", model_of("mixtral", torch.float16))
    gpt_oss(root / "gpt-oss")
    fp8(root / "fp8", model_of("qwen3_moe", num_experts=4, moe_intermediate_size=128))
    fp8(root / "fp8-short-blocks", model_of("deepseek_v3", hidden_size=192, moe_intermediate_size=160), shards=3)
    fp8(root / "fp8-32x32", model_of("mixtral"), weight_block_size=(32, 32), scale_fmt="ue8m0")
    fp8(root / "fp8-fp4-experts", model_of("deepseek_v4", expert_dtype="fp4"), "scale", scale_fmt="ue8m0")


def plain(folder, model):
    model.save_pretrained(folder, max_shard_size="300KB")
    expect(folder, model, stored_tensors(model), torch.float32)


def mxfp4(weight):
    quantised, scales = MXFP4QTensor.quantize(weight.contiguous(), 32)
    return quantised._quantized_data.view(*weight.shape[:-1], -1), scales.view(*weight.shape[:-1], -1)


def gpt_oss(folder):
    model = model_of("gpt_oss", torch.bfloat16)
    expanded = stored_tensors(model)
    tensors = dict(expanded)
    for name in [x for x in expanded if x.endswith("_proj")]:
        codes, scales = mxfp4(tensors.pop(name).mT)
        tensors[f"{name}_blocks"], tensors[f"{name}_scales"] = codes.unflatten(2, (-1, 16)), scales
        expanded[name] = convert_moe_packed_tensors(tensors[f"{name}_blocks"], scales)
    save(folder, model, tensors, Mxfp4Config(["model.layers.*.self_attn", "lm_head"]).to_dict(), shards=2)
    expect(folder, model, expanded, torch.float32)


def fp8(folder, model, scale_name="weight_scale_inv", shards=1, **settings):
    config = FineGrainedFP8Config(modules_to_not_convert=["lm_head"], **settings)
    quantizer, (rows, columns) = SimpleNamespace(quantization_config=config), config.weight_block_size
    expanded = stored_tensors(model)
    tensors = dict(expanded)
    for prefix in projections(expanded):
        weight = expanded[f"{prefix}.weight"]
        n, k = weight.shape
        if ".experts." in prefix and getattr(model.config, "expert_dtype", None) == "fp4":
            codes, scales = mxfp4(weight)
            stored = codes = codes.view(torch.int8)
            scales = scales.view(torch.float8_e8m0fnu)
        else:  # transformers takes only whole blocks
            whole = functional.pad(weight, (0, -k % columns, 0, -n % rows))
            codes, scales = Fp8Quantize(quantizer).convert({"weight": whole}).values()
            stored = codes[:n, :k]
        tensors[f"{prefix}.weight"], tensors[f"{prefix}.{scale_name}"] = stored, scales
        expanded[f"{prefix}.weight"] = Fp8Dequantize(quantizer)._dequantize_one(codes, scales, torch.float32)[:n, :k]
    save(folder, model, tensors, config.to_dict(), shards)
    expect(folder, model, expanded, torch.float32)
