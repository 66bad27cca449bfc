"""GPTQ and AWQ, from GPTQModel's own layers and settings."""

import importlib.util
import json
import re
import sys
from types import SimpleNamespace

import torch
from small_models import expect, model_of, projections, save, stored_tensors
from torch import nn

# The package's top imports every model that it knows, with many more dependencies, so only the layers are imported.
# Its regular expressions come from a package that has no wheel, and those of the standard library serve as well.
sys.modules["pcre"] = SimpleNamespace(**vars(re), Flag=SimpleNamespace(**vars(re), CASELESS=re.IGNORECASE))
for package in ("gptqmodel", "gptqmodel.models"):
    sys.modules[package] = importlib.util.module_from_spec(importlib.util.find_spec(package))
sys.modules["gptqmodel"].DEBUG_ON = False

from gptqmodel.nn_modules.qlinear.torch import TorchLinear  # noqa: E402
from gptqmodel.nn_modules.qlinear.torch_awq import AwqTorchLinear  # noqa: E402
from gptqmodel.quantization import AWQConfig, GPTQConfig, Quantizer  # noqa: E402
from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module  # noqa: E402


def write(root):
    half = torch.float16
    dynamic = {r"-:.*\.0\.mlp": {}, r"+:.*[qv]_proj": {"bits": 8, "group_size": 32, "sym": False}, ".*v_": {"bits": 4}}
    checkpoint(root / "gptq", model_of("llama", half), dynamic=dynamic, desc_act=False, shards=2)
    checkpoint(root / "gptq-zeros", model_of("qwen2", half), sym=False, group_size=32, desc_act=True, lm_head=True)
    checkpoint(root / "gptq-v2-8", model_of("phi3", half), bits=8, sym=False, group_size=-1, format="gptq_v2")
    checkpoint(root / "gptq-v1-8", model_of("qwen2", half), bits=8, sym=False, group_size=64)
    checkpoint(root / "gptq-moe", model_of("mixtral", half), sym=False, group_size=32, desc_act=True)
    checkpoint(root / "gptq-short-group", model_of("qwen3_moe", half, hidden_size=160, num_experts=4), desc_act=True)
    checkpoint(root / "gptq-conv1d", model_of("gpt2", half), group_size=64)
    checkpoint(root / "awq", model_of("qwen2", half), AWQConfig, sym=False)
    checkpoint(root / "awq-moe", model_of("deepseek_v3", half), AWQConfig, sym=False, group_size=32, shards=2)


def checkpoint(folder, model, kind=GPTQConfig, shards=1, **settings):
    config = kind(offload_to_disk=False, **settings)
    expanded = stored_tensors(model)
    tensors = dict(expanded)
    is_transposed = model.config.model_type == "gpt2"
    for prefix in projections(expanded) + ["lm_head"] * config.lm_head:
        if config.dynamic_get(prefix) is False:
            continue
        weight = tensors.pop(f"{prefix}.weight")
        layer = quantised(prefix, (weight.T if is_transposed else weight).float(), config)
        outputs = layer(torch.eye(layer.in_features, dtype=torch.float16))
        expanded[f"{prefix}.weight"] = outputs if is_transposed else outputs.T
        if config.format == "gptq":
            convert_gptq_v2_to_v1_format_module(layer, config)
        tensors |= layer.state_dict(prefix=f"{prefix}.")
    save(folder, model, tensors, config.to_dict(), shards)
    (folder / "quantize_config.json").write_text(json.dumps(config.to_dict(), indent=2))
    expect(folder, model, expanded, torch.float16)


def quantised(prefix, weight, config):
    n, k = weight.shape
    bits, size, sym = [config.dynamic_get(prefix, key, getattr(config, key)) for key in ("bits", "group_size", "sym")]
    # Layers with the same input get the same order, as they do from their Hessian.
    seed = sum(re.sub(r"(gate|up)_proj|w[13]", "", prefix).encode())
    order = torch.randperm(k, generator=torch.Generator().manual_seed(seed)) if config.desc_act else torch.arange(k)
    index = (order // (k if size == -1 else size)).int()
    if not sym:
        weight[1::5] = weight[1::5].abs() / 2  # zero points of 0, which borrow in the first version
    quantizer = Quantizer(GPTQConfig(bits=bits, sym=sym, offload_to_disk=False))
    quantizer.configure(perchannel=True)
    scales, zeros = [], []
    for group in index.unique():
        quantizer.find_params(weight[:, index == group], weight=True)
        scales.append(quantizer.scale)
        zeros.append(quantizer.zero)
    source = nn.Linear(k, n, bias=False)
    source.weight.copy_(weight)
    is_awq = isinstance(config, AWQConfig)
    layer = (AwqTorchLinear if is_awq else TorchLinear)(bits, size, sym, bool(config.desc_act), k, n)
    (layer.pack if is_awq else layer.pack_original)(source, torch.cat(scales, 1), torch.cat(zeros, 1), index)
    layer.optimize = lambda *_, **__: None  # which would compile it
    layer.post_init()
    return layer.eval()
