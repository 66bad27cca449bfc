"""The layout in which packed weights are stored."""

import copy
import io
import pickle
from pathlib import Path

import pytest
import torch
from packed_model_cases import FORMATS, assert_same_bits
from safetensors.torch import load, load_file, save

from raddle.torch import pack_weight, quantize_weight
from raddle.torch._packed.layout import NF4
from raddle.torch._packed.stored import from_stored, stored_names, to_stored

DATA = Path(__file__).with_name("data")  # written once by the release that brought each version. Never write them again
PARTS = {"zeros": 1, "global_scale": 2, "group_index": 4}
E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]


def weights(device="cpu"):
    """Between them they have every optional part, and every type of scale."""
    found = {format: quantize_weight(torch.randn(3, 64), format) for format in FORMATS}
    found |= {f"{format}_experts": quantize_weight(torch.randn(2, 3, 32), format) for format in ("mxfp4", "nvfp4")}
    codes = torch.randint(16, (2, 3, 32), dtype=torch.uint8)
    scales, zeros, index = torch.rand(2, 3, 2).half(), codes[..., :2], torch.rand(2, 32).argsort() // 16
    found["scattered"] = pack_weight(codes, scales, format="int4", zeros=zeros, group_index=index)
    found["row_scales"] = pack_weight(codes, scales, format="nvfp4", global_scale=torch.rand(2, 3))
    found["odd"] = quantize_weight(torch.randn(3, 7), "nf4")
    found["blocks"] = pack_weight(torch.randn(2, 130).to(torch.float8_e4m3fn), torch.rand(1, 2), format="fp8")
    return {name: weight.to(device) for name, weight in found.items()}


def as_documented(tensors, name):
    """The values, from nothing but the manual's description of version 1."""
    version, number, present, *shape = tensors[name].tolist()
    assert version == 1
    assert present == sum(bit for part, bit in PARTS.items() if f"{name}.{part}" in tensors)
    format, (n, k) = FORMATS[number - 1], shape[-2:]
    codes, scales = tensors[f"{name}.codes"], tensors[f"{name}.scales"]
    if format not in ("int8", "fp8"):
        codes = torch.stack([codes % 16, codes // 16], -1).flatten(-2)[..., :k]
    scales = 2.0 ** (scales.double() - 127) if scales.dtype is torch.uint8 else scales.double()
    is_blocks = format == "fp8" and scales.shape[-2:] == (-(-n // 128), -(-k // 128))
    groups = tensors.get(f"{name}.group_index", torch.arange(k) // (128 if is_blocks else k // scales.shape[-1]))

    def spread(values):
        rows = values[..., torch.arange(n) // 128, :] if is_blocks else values
        return rows.gather(-1, groups.long().unsqueeze(-2).expand(shape))

    if format == "fp8":
        values = codes.view(torch.float8_e4m3fn).double()
    elif format in ("int4", "int8"):
        zeros = tensors.get(f"{name}.zeros")
        values = codes.double() - ((8 if format == "int4" else 128) if zeros is None else spread(zeros))
    else:
        values = torch.tensor(NF4 if format == "nf4" else E2M1 + [-x for x in E2M1], dtype=torch.float64)[codes.long()]
    return values * spread(scales) * tensors.get(f"{name}.global_scale", torch.ones(1)).unsqueeze(-1)


def test_a_file_keeps_every_bit_and_follows_the_manual(device):
    for name, weight in weights(device).items():
        stored = to_stored(weight, name)
        assert {key for key, x in stored.items() if not x.is_cpu} <= {name}
        tensors = load(save(stored))
        assert_same_bits(from_stored(tensors, name, device), weight)
        assert_same_bits(from_stored(stored, name), weight)
        torch.testing.assert_close(as_documented(tensors, name).float(), weight.dequantize(torch.float32).cpu())


def test_version_1_keeps_opening():
    tensors, pickled = load_file(DATA / "packed_v1.safetensors"), torch.load(DATA / "packed_v1.pt", weights_only=True)
    assert set(stored_names(tensors)) == set(weights())
    for name in stored_names(tensors):
        torch.testing.assert_close(
            from_stored(tensors, name).dequantize(torch.float32), as_documented(tensors, name).float()
        )
    assert_same_bits(pickled, from_stored(tensors, "scattered"))


@pytest.mark.parametrize(("format", "bits"), [("int4", 4.1875), ("mxfp4", 4.25), ("nvfp4", 4.5), ("int8", 8.125)])
def test_it_is_as_small_as_the_format(format, bits):
    stored = to_stored(quantize_weight(torch.randn(2, 64, 256), format))
    assert 0 < sum(x.nbytes for x in stored.values()) - 2 * 64 * 256 * bits / 8 <= 56


def test_every_format_survives_plain_pickle():
    for weight in weights("cpu").values():
        assert_same_bits(pickle.loads(pickle.dumps(weight)), weight)


def test_a_bare_weight_is_pickled_and_copied_through_it(device):
    weight, file = weights(device)["scattered"], io.BytesIO()
    torch.save({"weight": weight}, file)
    assert b"Layout" not in pickle.dumps(weight)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=True)["weight"]
    for other in (loaded, pickle.loads(pickle.dumps(weight)), copy.deepcopy(weight)):
        assert_same_bits(other, weight)
    assert_same_bits(torch.load(io.BytesIO(file.getvalue()), map_location="cpu")["weight"], weight.to("cpu"))


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("w", lambda x: None, "w is missing"),
        ("w", lambda x: x + torch.tensor([1, 0, 0, 0, 0]), "w is stored in version 2, but this raddle reads up to 1"),
        ("w", lambda x: x + torch.tensor([0, 6, 0, 0, 0]), "a header must hold a version, format, parts and shape"),
        ("w", lambda x: x - torch.tensor([0, 0, 1, 0, 0]), "w.zeros is there, but the header of w does not list it"),
        ("w", lambda x: x.half(), "header must be a vector of int64"),
        ("w.codes", lambda x: x[:, 1:], "w.codes is torch.uint8 of 3x31, but int4 of 3x64 must be uint8 of 3x32"),
        ("w.codes", lambda x: x.half(), "w.codes is torch.float16"),
        ("w.scales", lambda x: None, "w.scales is missing"),
        ("w.scales", lambda x: x[1:], "w: codes is 3x64 and scales is 2x1"),
        ("w.scales", lambda x: x * torch.nan, "w: scales holds NaN"),
        ("w.zeros", lambda x: None, "w.zeros is missing"),
    ],
)
def test_damage_is_named(key, change, message):
    tensors = to_stored(quantize_weight(torch.rand(3, 64), "int4"), "w")
    tensors = {name: x for name, x in (tensors | {key: change(tensors[key])}).items() if x is not None}
    with pytest.raises(ValueError, match=message):
        from_stored(tensors, "w")
