"""The layout in which a packed weight is stored: plain row-major tensors, which no kernel's order decides.

This is stored data, which docs/quantized.md specifies. Every later release must read each version that was written.
A weight called `name` is the tensor `name`, which is its header, and the tensors `name.codes`, `name.scales` and so on.
The header never has the weight's shape, so a loader that expects the values themselves fails.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..._broadcast import text
from .layout import Format, code_bits
from .pack import pack_weight
from .weight import PackedWeight

VERSION = 1
PARTS = ("codes", "scales", "zeros", "global_scale", "group_index")

_FORMATS: dict[int, Format] = {1: "int4", 2: "int8", 3: "fp8", 4: "mxfp4", 5: "nvfp4", 6: "nf4"}
_NUMBERS = {format: number for number, format in _FORMATS.items()}

Device = torch.device | str | int


def keys_of(name: str) -> list[str]:
    """All that a weight may have. The first three are always there."""
    return [name, *[f"{name}.{part}" for part in PARTS]]


def stored_names(keys: Mapping[str, Any] | list[str]) -> list[str]:
    """The names of the packed weights among the keys of a state dict."""
    return [key.removesuffix(".codes") for key in keys if key.endswith(".codes")]


def to_stored(weight: PackedWeight, name: str = "weight") -> dict[str, Tensor]:
    """The header is on the weight's device. The rest is on the CPU, so a model's state takes no GPU memory."""
    codes, scales, zeros, global_scale, group_index = weight.unpack()
    if code_bits(weight.format) == 4:
        codes = functional.pad(codes, (0, 1)) if codes.shape[-1] % 2 else codes
        codes = (codes[..., 1::2] << 4).bitwise_or_(codes[..., ::2])
    if scales.dtype is torch.float8_e8m0fnu:  # which not every reader of safetensors knows
        scales = scales.view(torch.uint8)
    if global_scale is not None and not global_scale.is_meta:
        bits = global_scale.view(torch.int32)
        global_scale = global_scale[..., :1] if bool((bits == bits[..., :1]).all()) else global_scale
    is_meta = weight.device.type == "meta"
    present = sum(1 << bit for bit, x in enumerate((zeros, global_scale, group_index)) if x is not None)
    fields = [VERSION, _NUMBERS[weight.format], present, *weight.shape]
    header = torch.tensor(fields, dtype=torch.int64, device="cpu" if is_meta else weight.device)
    place = "meta" if is_meta else "cpu"
    parts = zip(keys_of(name)[1:], (codes, scales, zeros, global_scale, group_index), strict=True)
    copies = {key: x.to(place, copy=True, memory_format=torch.contiguous_format) for key, x in parts if x is not None}
    return {name: header} | copies


def _read_header(header: object, name: str) -> tuple[Format, int, torch.Size]:
    """The format, a bit for each optional part that is present, and the shape."""
    if not (isinstance(header, Tensor) and header.dtype is torch.int64 and header.dim() == 1 and len(header) > 0):
        found = f"{header.dtype} of {text(header.shape)}" if isinstance(header, Tensor) else type(header).__name__
        raise ValueError(f"{name} is {found}, but a packed weight's header must be a vector of int64")
    if header.is_meta:
        raise ValueError(f"{name} is on the meta device, so it holds no packed weight")
    version, *fields = header.tolist()
    if version > VERSION:
        raise ValueError(f"{name} is stored in version {version}, but this raddle reads up to {VERSION}; upgrade it")
    if version < 1 or len(fields) not in (4, 5) or fields[0] not in _FORMATS or fields[1] > 7 or min(fields) < 0:
        raise ValueError(f"{name} is {header.tolist()}, but a header must hold a version, format, parts and shape")
    return _FORMATS[fields[0]], fields[1], torch.Size(fields[2:])


def from_stored(tensors: Mapping[str, Tensor], name: str = "weight", device: Device | None = None) -> PackedWeight:
    """Packs on `device`, by default the header's. `tensors` may hold others too. Pickles name this function.

    Raises:
        ValueError: A tensor is missing or malformed, or the version is newer than this release. It names the weight.
    """
    keys = keys_of(name)
    if name not in tensors:
        raise ValueError(f"{name} is missing, but a packed weight must have its header")
    format, present, shape = _read_header(tensors[name], name)
    for key, is_listed in zip(keys[1:], [True, True, *[bool(present >> bit & 1) for bit in range(3)]], strict=True):
        if is_listed and key not in tensors:
            raise ValueError(f"{key} is missing, but this packed weight must have it")
        if key in tensors and not is_listed:
            raise ValueError(f"{key} is there, but the header of {name} does not list it")
    if device is None:
        device = "meta" if tensors[keys[1]].is_meta else tensors[name].device
    codes, scales = tensors[keys[1]].to(device), tensors[keys[2]].to(device)
    zeros, global_scale, group_index = [tensors[key].to(device) if key in tensors else None for key in keys[3:]]
    wanted = (*shape[:-1], (shape[-1] * code_bits(format) + 7) // 8)
    if codes.dtype is not torch.uint8 or codes.shape != wanted:
        raise ValueError(
            f"{keys[1]} is {codes.dtype} of {text(codes.shape)}, but {format} of {text(shape)} must be uint8 of "
            f"{text(wanted)}"
        )
    if code_bits(format) == 4:
        codes = _one_in_each_byte(codes)[..., : shape[-1]]
    scales = scales.view(torch.float8_e8m0fnu) if scales.dtype is torch.uint8 else scales
    try:
        return pack_weight(
            codes, scales, format=format, zeros=zeros, global_scale=global_scale, group_index=group_index
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name}: {str(error).removeprefix('pack_weight: ')}") from error


def _one_in_each_byte(pairs: Tensor) -> Tensor:
    """Without temporaries, since one stack of experts may take gigabytes."""
    codes = pairs.new_empty((*pairs.shape, 2))
    torch.bitwise_and(pairs, 15, out=codes[..., 0])
    torch.bitwise_right_shift(pairs, 4, out=codes[..., 1])
    return codes.flatten(-2)


torch.serialization.add_safe_globals([from_stored])
