"""GPTQ, as GPTQModel and AutoGPTQ write it."""

from typing import NamedTuple

import torch
from torch import Tensor

from .matrix import Matrix, blocks_of, fields, scattered
from .reader import Place, Reader
from .settings import Settings
from .tensors import FLOATS, Tensors

BITS = ("bits", "w_bit", "wbits")
GROUP_SIZE = ("group_size", "q_group_size")


class Scheme(NamedTuple):
    bits: int
    group_size: int | None
    is_symmetric: bool | None
    is_scattered: bool | None


class Gptq(Reader):
    marks: tuple[str, ...] = (".qweight", ".qzeros", ".g_idx")
    others = (".scales",)
    widths: tuple[int, ...] = (4, 8)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.version = self.check_version()
        self._scheme = self._scheme_of(settings, None)
        self._rules = []  # the first that matches a layer holds
        dynamic = settings.child("dynamic")
        for rule, overrides in dynamic.children().items():
            pattern = dynamic.pattern(rule[2:] if rule.startswith(("+:", "-:")) else rule)
            self._rules.append((pattern, None if rule.startswith("-:") else self._scheme_of(overrides, self._scheme)))

    def check_version(self) -> str:
        self.settings.refuse("is_marlin_format", "Marlin's layout")
        return self.settings.choice(["gptq", "gptq_v2"], "checkpoint_format", "format", default="gptq")

    def file_names(self) -> list[str]:
        usual = f"gptq_model-{self._scheme.bits}bit-{self._scheme.group_size or -1}g"
        given = [x.get("model_file_base_name") for x in self.settings.objects.values()]
        return [f"{stem}.safetensors" for stem in (*given, usual) if isinstance(stem, str)]

    def scheme(self, place: Place) -> Scheme:
        scheme = next((x for pattern, x in self._rules if any(map(pattern.match, place.names))), self._scheme)
        return scheme or self.settings.fail(f"{place.names[0]} is quantised in the files", "dynamic")

    def read(self, tensors: Tensors, prefix: str, place: Place) -> Matrix:
        scheme = self.scheme(place)
        bits, (words, n) = scheme.bits, tensors.shape(f"{prefix}.qweight", 2)
        has_index = scheme.is_scattered or f"{prefix}.g_idx" in tensors
        k = tensors.shape(f"{prefix}.g_idx", 1)[0] if has_index else words * 32 // bits
        size = scheme.group_size or k
        scales = tensors.read(f"{prefix}.scales", FLOATS, (blocks_of(k, size), n))
        packed_zeros = tensors.read(f"{prefix}.qzeros", [torch.int32], (len(scales), blocks_of(n * bits, 32)))
        if self.version == "gptq":  # 1 was taken from each field of the whole word, so a 0 borrowed from its neighbour
            packed_zeros = packed_zeros + (0x11111111 if bits == 4 else 0x01010101)
        zeros = fields(packed_zeros, bits)[:, :n]
        if scheme.is_symmetric and bool((zeros != 1 << bits - 1).any()):
            self.settings.fail(f"{prefix}.qzeros, read as checkpoint_format {self.version}, is not symmetric", "sym")
        index = None
        if has_index:
            index = scattered(tensors.read(f"{prefix}.g_idx", [torch.int32, torch.int64]), f"{prefix}.g_idx", size)
        if index is not None and scheme.is_scattered is False:
            self.settings.fail(f"{prefix}.g_idx scatters the groups", "desc_act")

        def read_codes() -> Tensor:
            return fields(tensors.read(f"{prefix}.qweight", [torch.int32], (blocks_of(k * bits, 32), n)).T, bits)[:, :k]

        return Matrix("int4" if bits == 4 else "int8", (n, k), read_codes, scales.T, size, 1, zeros.T, None, index)

    def _scheme_of(self, settings: Settings, base: Scheme | None) -> Scheme:
        settings.refuse("rotation", "rotations")
        settings.refuse("adapter", "adapters inside a checkpoint")
        settings.choice(["int32", "torch.int32"], "pack_dtype", default="int32")
        base = base or Scheme(4, 128, None, None)
        is_symmetric, is_scattered = settings.get(bool, "sym"), settings.get(bool, "desc_act")
        return Scheme(
            settings.choice(self.widths, *BITS, default=base.bits),
            settings.group_size(*GROUP_SIZE, default=base.group_size or -1),
            base.is_symmetric if is_symmetric is None else is_symmetric,
            base.is_scattered if is_scattered is None else is_scattered,
        )
