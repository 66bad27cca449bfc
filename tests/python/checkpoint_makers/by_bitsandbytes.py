"""Whole NF4 checkpoints, quantised as transformers loads a model."""

import tempfile

import bitsandbytes
import torch
from small_models import TOKENS, expect, model_of
from transformers import BitsAndBytesConfig


def write(root):
    nf4(root / "nf4", model_of("llama", tie_word_embeddings=True), llm_int8_skip_modules=["lm_head", "o_proj"])
    nf4(root / "nf4-double", model_of("qwen2_moe"), bnb_4bit_use_double_quant=True, bnb_4bit_quant_storage="bfloat16")
    nf4(
        root / "nf4-across-rows", model_of("phi3", hidden_size=96, intermediate_size=80), bnb_4bit_use_double_quant=True
    )


def nf4(folder, dense, **settings):
    config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", **settings)
    with tempfile.TemporaryDirectory() as source:
        dense.save_pretrained(source)
        model = type(dense).from_pretrained(source, quantization_config=config, device_map="cpu")
        model.save_pretrained(folder)
        expanded = dense.state_dict()
        for name, module in model.named_modules():
            if isinstance(module, bitsandbytes.nn.Linear4bit):
                weight = module.weight
                expanded[f"{name}.weight"] = bitsandbytes.functional.dequantize_4bit(weight.data, weight.quant_state)
        expect(folder, dense, expanded, torch.float32, model.train()(TOKENS).logits)  # inference would round to bf16
