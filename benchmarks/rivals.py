"""DeepGEMM as a peer. Like any other library, it takes part only on a GPU, and only if it is installed."""

import functools
import importlib
import importlib.util
from types import ModuleType

import torch
from padding import Padding, round_up
from racing import Side, in_one_line
from timing import Operands
from torch import Tensor

TILE_ROWS = 128  # DeepGEMM's contiguous layout starts each group on a multiple of this


@functools.cache
def installed(name: str, device: str) -> ModuleType | None:
    """Says once why a library is no peer."""
    package = name.partition(".")[0]
    if device != "cuda" or (package != name and not installed(package, device)):
        return None
    try:
        if importlib.util.find_spec(package):
            return importlib.import_module(name)
        print(f"{package} is not installed, so it is no peer")
    except Exception as error:
        print(f"{name} FAILED to import, so it is no peer: {in_one_line(error)}")
    return None


@functools.cache
def deep_gemm_on(device: str) -> ModuleType | None:
    if library := installed("deep_gemm", device):
        library.set_pdl(True)  # its faster setting
    return library


def new_result(x: Tensor, n: int) -> Tensor:
    return x.new_empty(*x.shape[:-1], n, dtype=torch.bfloat16)


def deep_gemm_dense(ours: Side, device: str) -> dict[str, Side]:
    """For A, B and their block scales. Its time includes a copy of a factor that is not K-major."""
    if not (library := deep_gemm_on(device)):
        return {}

    def prepare(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor) -> Operands:
        return a, b.T, library.get_mn_major_tma_aligned_tensor(scale_a), scale_b.T.contiguous()

    def run(a: Tensor, w: Tensor, scale_a: Tensor, scale_w: Tensor) -> list[Tensor]:
        d = new_result(a, len(w))
        library.fp8_gemm_nt((a.contiguous(), scale_a), (w.contiguous(), scale_w), d)
        return [d]

    return {"deep_gemm": ours._replace(run=run, prepare=prepare)}


def deep_gemm_grouped(ours: Side, sizes: list[int], device: str, capacity: int = 0) -> dict[str, Side]:
    """For X [T,K] and K-major weights [G,K,N], followed by their block scales if they are fp8.

    It needs each group's tokens padded: to `capacity` in its masked layout, or else to whole tiles. They are given to
    it that way, and neither that nor unpadding is timed.
    """
    if not (library := deep_gemm_on(device)):
        return {}
    masked = capacity > 0
    rooms = [capacity or round_up(size, TILE_ROWS) for size in sizes]
    padding = Padding(sizes, rooms)
    padded = padding.stacked if masked else padding.padded
    groups = [group if row < size else -1 for group, size in enumerate(sizes) for row in range(rooms[group])]
    layout = sizes if masked else groups

    def prepare(x: Tensor, w: Tensor, *scales: Tensor) -> Operands:
        if scales:
            scales = library.get_mn_major_tma_aligned_tensor(padded(scales[0])), scales[1].mT.contiguous()
        return torch.tensor(layout, dtype=torch.int32, device=x.device), padded(x), w.mT, *scales

    def run(layout: Tensor, x: Tensor, w: Tensor, *scales: Tensor) -> list[Tensor]:
        d = new_result(x, w.shape[1])
        a, b = ((x, scales[0]), (w, scales[1])) if scales else (x, w)
        kind = "fp8" if scales else "bf16"
        if masked:
            getattr(library, f"m_grouped_{kind}_gemm_nt_masked")(a, b, d, layout, -(-sum(sizes) // len(sizes)))
        else:
            getattr(library, f"m_grouped_{kind}_gemm_nt_contiguous")(a, b, d, layout)
        return [d]

    def is_right(results: list[Tensor], *operands: Tensor) -> bool:
        return ours.is_right([padding.unpadded(results[0])], *operands)

    return {"deep_gemm_masked" if masked else "deep_gemm": Side(run, is_right, ours.work, prepare)}
