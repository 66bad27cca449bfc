"""Packed models, beside dense ones that hold the same values."""

import copy

import torch
from accelerate_cases import language_model
from torch import nn

from raddle.torch import accelerate
from raddle.torch._packed.modules import matrices_of, packed_of

FORMATS = ["int4", "int8", "fp8", "mxfp4", "nvfp4", "nf4"]
NAMES = ("weight", "gate_up_proj", "up_proj", "down_proj")


def packed_weights(model):
    """By their keys in a 16-bit model."""
    pairs = (
        (f"{path}.{name}".lstrip("."), packed_of(each, name)) for path, each in model.named_modules() for name in NAMES
    )
    return {path: weight for path, weight in pairs if weight is not None}


def expanded_into(dense, packed):
    """`dense` has the structure that `packed` had. The weights that it is given are frozen."""
    for path, weight in packed_weights(packed).items():
        owner, _, name = path.rpartition(".")
        module = dense.get_submodule(owner)
        getattr(module, name).requires_grad_(False)
        matrices_of(module, name).copy_(weight.dequantize(torch.float32))
    return dense


def packed_twins(model="llama", format="int4", device="cpu", **settings):
    """A stock model with the expanded values, and the packed one."""
    dense = (language_model(model, **settings) if isinstance(model, str) else model).to(device)
    for name, parameter in dense.named_parameters():
        if name.endswith("bias"):
            nn.init.normal_(parameter, std=0.2)
    packed = accelerate(copy.deepcopy(dense), weights=format)
    return expanded_into(dense, packed), packed


def assert_same_bits(got, want):
    """Of two packed weights, or all those of two models."""
    got, want = (packed_weights(each) if isinstance(each, nn.Module) else {"": each} for each in (got, want))
    assert want
    assert {name: x._layout for name, x in got.items()} == {name: x._layout for name, x in want.items()}
    assert all(x.shape == want[name].shape and torch.equal(x._data, want[name]._data) for name, x in got.items())
