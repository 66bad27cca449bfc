"""Whole NVFP4 checkpoints from NVIDIA's Model Optimizer."""

import copy

import torch
from modelopt.torch import quantization
from modelopt.torch.export import export_hf_checkpoint
from modelopt.torch.quantization.qtensor import NVFP4QTensor
from safetensors.torch import load_file
from small_models import TOKENS, expect, model_of


def write(root):
    nvfp4(root / "modelopt", model_of("llama", torch.bfloat16), quantization.W4A16_NVFP4_CFG)
    nvfp4(root / "modelopt-moe", model_of("qwen3_moe", torch.bfloat16, num_experts=4), quantization.NVFP4_DEFAULT_CFG)
    for kind in ("gpt_oss", "granitemoe", "llama4_text"):
        nvfp4(root / f"modelopt-{kind}", model_of(kind, torch.bfloat16), quantization.W4A16_NVFP4_CFG)


def nvfp4(folder, dense, recipe):
    dense.config.architectures = [type(dense).__name__]
    model = quantization.quantize(copy.deepcopy(dense), recipe, lambda model: model(TOKENS))
    for module in model.modules():  # the export runs the model, and it can simulate 4 bits only on a GPU
        if isinstance(module, quantization.nn.TensorQuantizer):
            module.disable_quant()
    export_hf_checkpoint(model, export_dir=folder)
    tensors = load_file(folder / "model.safetensors")
    expanded = {name: x for name, x in tensors.items() if "_scale" not in name}
    for name, codes in expanded.items():
        if codes.dtype is torch.uint8:
            if codes.dim() == 3:
                scales, factor = tensors[f"{name}_weight_scale"], tensors[f"{name}_weight_scale_2"]
                expanded[name] = torch.stack([expand(x.T, y.T, factor).T for x, y in zip(codes, scales, strict=True)])
            else:
                expanded[name] = expand(codes, tensors[f"{name}_scale"], tensors[f"{name}_scale_2"])
    expect(folder, dense, expanded, torch.float32)


def expand(codes, scales, factor):
    weight = NVFP4QTensor(torch.Size((len(codes), 2 * codes.shape[1])), torch.float32, codes.contiguous())
    return weight.dequantize(torch.float32, block_sizes={-1: 16}, scale=scales.contiguous(), double_scale=factor)
