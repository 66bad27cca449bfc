"""Sorts the keywords of `from_pretrained` by what takes them, and refuses those that it cannot honour."""

import os
from typing import Any, NamedTuple

import torch

from ...torch._checks import FLOAT_TYPES

_HUB = {
    "cache_dir": None,
    "force_download": False,
    "local_files_only": False,
    "proxies": None,
    "revision": None,
    "subfolder": "",
    "token": None,
}
_CODE = ("trust_remote_code", "code_revision")
_MODEL = ("attn_implementation", "experts_implementation")
_ALWAYS_SO = ("low_cpu_mem_usage", "weights_only")
_ONE_DEVICE = "it loads a model onto one device"
_REFUSED = {
    "quantization_config": "the checkpoint has its own; to quantise a 16-bit model, use accelerate(model, weights=...)",
    "load_in_4bit": 'to quantise a 16-bit model, use accelerate(model, weights="nf4")',
    "load_in_8bit": 'to quantise a 16-bit model, use accelerate(model, weights="int8")',
    "ignore_mismatched_sizes": "it never leaves weights random",
    "output_loading_info": "a missing or an unexpected tensor is an error",
    "use_kernels": "the hub's kernels cannot read packed weights",
    "gguf_file": "it does not read GGUF",
    **dict.fromkeys(("max_memory", "offload_folder", "offload_buffers", "offload_state_dict"), _ONE_DEVICE),
    **dict.fromkeys(("distributed_config", "device_mesh", "tp_plan", "tp_size"), _ONE_DEVICE),
}


class Keywords(NamedTuple):
    hub: dict[str, Any]
    code: dict[str, Any]
    model: dict[str, Any]
    overrides: dict[str, Any]  # all the others, which the configuration must know
    config: Any
    generation_config: Any
    dtype: torch.dtype | None
    device: torch.device
    variant: str | None
    use_safetensors: bool | None


def sort_keywords(given: dict[str, Any]) -> Keywords:
    rest = {name: value for name, value in given.items() if name not in _ALWAYS_SO}
    for name, reason in _REFUSED.items():
        if rest.pop(name, None) not in (None, False):
            raise ValueError(f"{name} cannot be honoured: {reason}")
    hub = _HUB | {name: value for name in _HUB if (value := rest.pop(name, None)) is not None}
    code, model = [{name: rest.pop(name) for name in names if name in rest} for names in (_CODE, _MODEL)]
    config, generation, dtype, old_dtype, devices, variant, safetensors = [
        rest.pop(name, None)
        for name in ("config", "generation_config", "dtype", "torch_dtype", "device_map", "variant", "use_safetensors")
    ]
    dtype = _dtype(old_dtype if dtype is None else dtype)
    return Keywords(hub, code, model, rest, config, generation, dtype, _device(devices), variant, safetensors)


def _dtype(given: object) -> torch.dtype | None:
    if given is None or given == "auto":
        return None
    dtype = getattr(torch, given, None) if isinstance(given, str) else given
    if not isinstance(dtype, torch.dtype) or dtype not in FLOAT_TYPES:
        raise ValueError(f'dtype is {given!r}, but it must be float16, bfloat16, float32 or "auto"')
    return dtype


def _device(given: Any) -> torch.device:
    if given is None:
        given = torch.get_default_device()
    if given in ("auto", "balanced", "balanced_low_0", "sequential"):
        if torch.cuda.device_count() > 1:
            raise ValueError(f'device_map is {given!r} and there are several GPUs, but {_ONE_DEVICE}, such as "cuda:0"')
        given = "cuda:0" if torch.cuda.is_available() else "cpu"
    if given == "cuda":  # as transformers takes it
        given = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    try:
        devices = {torch.device(x) for x in (given.values() if isinstance(given, dict) else [given])}
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"device_map is {given!r}, but it must name a device: {error}") from error
    if len(devices) != 1:
        raise ValueError(f"device_map names {len(devices)} devices, but {_ONE_DEVICE}")
    device = devices.pop()
    if device.type != "cpu" and not (device.type == "cuda" and (device.index or 0) < torch.cuda.device_count()):
        raise ValueError(f"device_map names {device}, but it must be the CPU or one of this machine's NVIDIA GPUs")
    return device
