"""Users' own CUDA kernels, on the GPU or on the simulator."""

import numbers
import operator
import os
import re
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._native import UserKernel, default_cache_model
from ._checks import check_dense, wants_gradient
from ._copy import STAND_INS
from ._includes import read_with_headers

Size = int | Sequence[int]

# The library has no name for the other types, which cross to it as stand-ins of their size.
_NAMED_TYPES = (torch.float16, torch.bfloat16, torch.float32)


@dataclass(frozen=True)
class TensorMap:
    """An argument through which TMA moves boxes of `tensor`. `box` has an extent for each of its 1 to 3 axes.

    `swizzle` is 32, 64 or 128, which must be the bytes in a row of the box, or 0 for none.
    """

    tensor: Tensor
    box: Sequence[int]
    swizzle: int = 0


@dataclass(frozen=True)
class LineCounts:
    """What one line of a kernel asked of memory. A request is one instruction of one warp, or one row of a TMA box."""

    file: str
    line: int
    shared_wavefronts: int
    bank_conflicts: int
    global_requests: int
    global_sectors: int


@dataclass(frozen=True)
class KernelCounts:
    """The counts of a simulated launch. It prints as a table."""

    lines: tuple[LineCounts, ...]
    dram_read_bytes: int

    @property
    def bank_conflicts(self) -> int:
        return sum(line.bank_conflicts for line in self.lines)

    @property
    def global_sectors(self) -> int:
        return sum(line.global_sectors for line in self.lines)

    def __str__(self) -> str:
        rows = [["line", *(field.name for field in fields(LineCounts)[2:])]]
        rows += [[f"{line.file}:{line.line}", *map(str, astuple(line)[2:])] for line in self.lines]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        table = ["  ".join([place.ljust(first), *map(str.rjust, counts, widths)]) for place, *counts in rows]
        return "\n".join([*table, f"{self.dram_read_bytes} bytes read from DRAM"])


class Memory(NamedTuple):
    """A tensor or a tensor map, as the native module reads it."""

    tensor: Tensor
    stands_in: bool
    holds_floats: bool
    box: list[int] | None
    swizzle: int


class Kernel:
    """The `__global__` function `name` of `source`, which is CUDA C++ or the `Path` of a file of it.

    It is compiled at its first launch, and cached on disk. `name` includes any template arguments. Host code, such
    as a `main()`, is left out, and a file may include headers from beside it.
    """

    def __init__(self, source: str | os.PathLike[str], name: str) -> None:
        if not isinstance(source, str | os.PathLike) or not isinstance(name, str):
            raise TypeError("Kernel: source must be a str or a Path, and name must be a str")
        if isinstance(source, str) and re.fullmatch(r"[^\n;{}]+\.cuh?", source):
            raise ValueError(f"Kernel: source is the text {source!r}, but a file must be given as Path({source!r})")
        self.name = name
        self._file = "" if isinstance(source, str) else Path(source).name
        self.source = source if isinstance(source, str) else read_with_headers(Path(source))
        self._kernel = UserKernel(self.source, name, self._file)

    def __call__(self, grid: Size, block: Size, *arguments: Any, cluster: int = 1, shared_bytes: int = 0) -> None:
        """Launches the kernel on the current stream of the tensors' GPU, or simulates it if they are on the CPU.

        An argument is a tensor, a number, a `TensorMap`, or None for a null pointer. The simulator raises a
        `RuntimeError` for a data race, a stray access, a read of unwritten shared memory or a divergent barrier.
        """
        self._launch(grid, block, arguments, cluster, shared_bytes, None)

    def count(
        self,
        grid: Size,
        block: Size,
        *arguments: Any,
        cluster: int = 1,
        shared_bytes: int = 0,
        resident_blocks: int = default_cache_model[0],
        l2_bytes: int = default_cache_model[1],
    ) -> KernelCounts:
        """Simulates the kernel as a call does, and counts its bank conflicts and its global sectors by line.

        The bytes read from DRAM are those that miss a cache of `l2_bytes` while `resident_blocks` run at a time.
        """
        cache = self._integer("resident_blocks", resident_blocks), self._integer("l2_bytes", l2_bytes, 63)
        return self._launch(grid, block, arguments, cluster, shared_bytes, cache)

    def __getstate__(self) -> tuple[str, str, str]:
        return self.source, self.name, self._file

    def __setstate__(self, state: tuple[str, str, str]) -> None:
        self.source, self.name, self._file = state
        self._kernel = UserKernel(*state)

    def _launch(
        self,
        grid: Size,
        block: Size,
        arguments: Sequence[Any],
        cluster: int,
        shared: int,
        cache: tuple[int, int] | None,
    ) -> KernelCounts:
        written, lines, dram_read_bytes = self._kernel.launch(
            self._size("grid", grid),
            self._size("block", block),
            self._integer("cluster", cluster),
            self._integer("shared_bytes", shared),
            [self._argument(f"argument {index}", argument) for index, argument in enumerate(arguments, 1)],
            cache,
        )
        # So that autograd notices if a tensor that it saved is overwritten.
        for argument in (arguments[index] for index in written):
            torch.autograd.graph.increment_version(argument.tensor if isinstance(argument, TensorMap) else argument)
        return KernelCounts(tuple(LineCounts(*line) for line in lines), dram_read_bytes)

    def _integer(self, name: str, value: Any, bits: int = 31) -> int:
        if not isinstance(value, numbers.Integral):
            raise TypeError(f"{self.name}: {name} is {value!r}, but it must be an integer")
        if abs(number := operator.index(value)) >> bits:
            raise ValueError(f"{self.name}: {name} is {number}, but it must be under 2^{bits}")
        return number

    def _size(self, name: str, size: Size) -> list[int]:
        extents = list(size) if isinstance(size, tuple | list) else [size]
        if not 1 <= len(extents) <= 3:
            raise ValueError(f"{self.name}: {name} is {size!r}, but it must have 1 to 3 extents")
        return [self._integer(name, extent) for extent in extents] + [1] * (3 - len(extents))

    def _argument(self, name: str, value: Any) -> Memory | float | None:
        if isinstance(value, TensorMap):
            box = [self._integer(f"{name}'s box", extent) for extent in value.box]
            return self._memory(name, value.tensor, box, self._integer(f"{name}'s swizzle", value.swizzle))
        if isinstance(value, Tensor):
            return self._memory(name, value, None, 0)
        if isinstance(value, numbers.Integral):
            return self._integer(name, value, 63 if value < -(2**63) else 64)
        if isinstance(value, numbers.Real):
            return float(value)
        if value is not None:
            kind = type(value).__name__
            raise TypeError(f"{self.name}: {name} is a {kind}, but it must be a tensor, a number, a TensorMap or None")
        return None

    def _memory(self, name: str, tensor: Tensor, box: list[int] | None, swizzle: int) -> Memory:
        check_dense(self.name, name, tensor, tensor, name)
        if tensor.device.type not in ("cpu", "cuda"):
            raise ValueError(f"{self.name}: {name} is on {tensor.device}, but it must be on the CPU or on a GPU")
        if tensor.is_complex() or tensor.is_quantized or tensor.is_neg():
            raise TypeError(
                f"{self.name}: {name} is complex, quantised or lazily negated, but it must hold plain numbers"
            )
        if wants_gradient(tensor):
            raise ValueError(
                f"{self.name}: {name} requires a gradient, but none flows through a Kernel. Launch it inside a "
                "torch.autograd.Function or under torch.no_grad(), or detach the tensor"
            )
        stands_in = tensor.dtype not in _NAMED_TYPES
        bits = tensor.view(STAND_INS[tensor.element_size()]) if stands_in else tensor
        return Memory(bits, stands_in, tensor.dtype == torch.float64, box, swizzle)
