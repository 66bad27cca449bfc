"""compressed-tensors, which llm-compressor writes: int4, int8, mxfp4 and nvfp4."""

from typing import NamedTuple

import torch
from torch import Tensor

from . import fp4
from .matrix import Matrix, blocks_of, fields, scattered
from .reader import Place, Reader
from .settings import Settings
from .tensors import FLOATS, Tensors

_INTEGER, _MXFP4, _NVFP4 = _FORMATS = "pack-quantized", "mxfp4-pack-quantized", "nvfp4-pack-quantized"
_INDICES = (torch.int32, torch.int64)


class _Scheme(NamedTuple):
    format: str
    bits: int
    group_size: int | None
    is_symmetric: bool
    is_scattered: bool
    weights: Settings


class CompressedTensors(Reader):
    marks = (".weight_packed", ".weight_scale")
    others = (
        *(".weight_shape", ".weight_zero_point", ".weight_g_idx", ".weight_global_scale"),
        *(".input_scale", ".input_zero_point", ".input_global_scale"),  # unused with 16-bit activations
    )

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        settings.refuse("transform_config", "transforms")
        settings.refuse("kv_cache_scheme", "a quantised KV cache")
        if settings.child("sparsity_config").get(str, "format") != "dense":
            settings.refuse("sparsity_config", "sparse storage")
        groups = settings.child("config_groups").children()
        if not groups:
            settings.fail("it must say how the layers are quantised", "config_groups")
        self._schemes: dict[str, _Scheme] = {}
        for group in groups.values():
            self._schemes |= dict.fromkeys(group.strings("targets"), _scheme_of(group, settings))
        self._ignored = settings.strings("ignore")
        expressions = [x for x in (*self._schemes, *self._ignored) if x.startswith("re:")]
        self._patterns = {x: settings.pattern(x.removeprefix("re:")) for x in expressions}

    def read(self, tensors: Tensors, prefix: str, place: Place) -> Matrix:
        if self._matches(self._ignored, place):
            self.settings.fail(f"{prefix} is quantised in the files", "ignore")
        targets = self._matches(list(self._schemes), place)
        if not targets:
            self.settings.fail(f"{prefix} is quantised in the files, and is no group's target", "config_groups")
        scheme = self._schemes[targets[0]]
        foreign = [".weight_global_scale"] * (scheme.format != _NVFP4)
        foreign += [".weight_zero_point", ".weight_g_idx"] * (scheme.format != _INTEGER)
        if stray := [prefix + suffix for suffix in foreign if prefix + suffix in tensors]:
            raise ValueError(f"the checkpoint has {stray[0]}, but its settings make that layer {scheme.format}")
        codes, scales = f"{prefix}.weight_packed", f"{prefix}.weight_scale"
        if scheme.format == _MXFP4:
            return fp4.read_mxfp4(tensors, codes, scales)
        if scheme.format == _NVFP4:
            return fp4.read_nvfp4(tensors, codes, scales, 1 / tensors.read_number(f"{prefix}.weight_global_scale"))
        return _read_integers(tensors, prefix, scheme)

    def _matches(self, targets: list[str], place: Place) -> list[str]:
        """In the maker's order of precedence: names, then expressions, then classes."""
        expressions = [x for x in targets if x in self._patterns and any(map(self._patterns[x].match, place.names))]
        names, classes = [[x for x in known if x in targets] for known in place]
        return names + sorted(expressions) + sorted(classes)


def _scheme_of(group: Settings, settings: Settings) -> _Scheme:
    group.refuse("output_activations", "quantised outputs")
    weights = group.child("weights")
    if not weights.objects:
        group.fail("it must say how the weights are quantised", "weights")
    is_inferred = not group.get(str, "format") and settings.get(str, "format") == "mixed-precision"
    format = None if is_inferred else (group if group.get(str, "format") else settings).choice(_FORMATS, "format")
    weights.refuse("dynamic", "dynamic scales for weights")
    types = ["int", "float"] if format is None else ["int" if format == _INTEGER else "float"]
    if weights.choice(types, "type", default="int") == "float":
        sizes = {None: [16, 32], _MXFP4: [32], _NVFP4: [16]}[format]
        size = weights.choice(sizes, "group_size")
        strategy = "group" if size == 32 else "tensor_group"
        weights.choice([4], "num_bits")
        weights.choice([strategy], "strategy", default=strategy)
        weights.choice([True], "symmetric", default=True)
        return _Scheme(_MXFP4 if size == 32 else _NVFP4, 4, size, True, False, weights)

    implied = {None: None, -1: "channel"}.get(weights.get(int, "group_size"), "group")
    is_grouped = weights.choice(["group", "channel"], "strategy", default=implied) == "group"
    if is_grouped != (implied == "group"):
        weights.fail("it must be positive if the strategy is group, and only then", "group_size")
    order = weights.get(object, "actorder")
    if order not in (None, False, True, "weight", "static", "group", "dynamic"):
        weights.fail("it must be weight, static, group or dynamic", "actorder")
    bits, columns = weights.choice([4, 8], "num_bits", default=8), weights.group_size("group_size", default=-1)
    is_symmetric = weights.get(bool, "symmetric") is not False
    return _Scheme(_INTEGER, bits, columns, is_symmetric, order in (True, "group", "dynamic"), weights)


def _read_integers(tensors: Tensors, prefix: str, scheme: _Scheme) -> Matrix:
    n, k = tensors.read(f"{prefix}.weight_shape", _INDICES, (2,)).tolist()
    if min(n, k) < 1:
        raise ValueError(f"{prefix}.weight_shape holds {[n, k]}, but a shape must be positive")
    size = scheme.group_size or k
    scales = tensors.read(f"{prefix}.weight_scale", FLOATS, (n, blocks_of(k, size)))

    def read_codes() -> Tensor:
        words = tensors.read(f"{prefix}.weight_packed", [torch.int32], (n, blocks_of(k * scheme.bits, 32)))
        return fields(words, scheme.bits)[:, :k]

    zeros = _read_zeros(tensors, f"{prefix}.weight_zero_point", scheme, scales.shape)
    index = _read_index(tensors, f"{prefix}.weight_g_idx", scheme, k)
    return Matrix("int4" if scheme.bits == 4 else "int8", (n, k), read_codes, scales, size, 1, zeros, None, index)


def _read_zeros(tensors: Tensors, name: str, scheme: _Scheme, shape: torch.Size) -> Tensor | None:
    if scheme.is_symmetric and name not in tensors:
        return None
    (n, groups), middle = shape, 1 << scheme.bits - 1
    if tensors.shape(name) == shape and n > 1:  # early releases did not pack them
        zeros = tensors.read(name, [torch.int8]).view(torch.uint8) + middle
    else:
        words = tensors.read(name, [torch.int32], (blocks_of(n * scheme.bits, 32), groups))
        zeros = fields(words.T, scheme.bits)[:, :n].T
    if scheme.is_symmetric and bool((zeros != middle).any()):
        scheme.weights.fail(f"{name} holds zero points", "symmetric")
    return zeros


def _read_index(tensors: Tensors, name: str, scheme: _Scheme, k: int) -> Tensor | None:
    if not scheme.is_scattered and name not in tensors:
        return None
    stored = tensors.read(name, _INDICES, (k,))
    index = None if bool((stored == -1).all()) else scattered(stored, name, scheme.group_size or k)  # -1 is unset
    if index is not None and not scheme.is_scattered:
        scheme.weights.fail(f"{name} scatters the groups", "actorder")
    return index
