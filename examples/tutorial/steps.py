"""Runs a step of the tutorial, which computes d = a @ b.T in bf16, and checks it. The simulator also counts."""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from raddle.torch import Kernel, KernelCounts, TensorMap

Launch = Callable[..., Any]  # Kernel.__call__ or Kernel.count

STAGES_BYTES = 193 * 1024  # of the warp-specialised kernels' stages and barriers
SPECIALISED_BYTES = STAGES_BYTES + 32 * 1024  # with their store buffers
SIMULATED_SMS = 6


@functools.cache
def kernel(name: str, file: str | None = None) -> Kernel:
    return Kernel(next(Path(__file__).parent.glob(f"??_{file or name}.cu")), name)


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def sizes(a: Tensor, b: Tensor, multiples: tuple[int, int, int] = (1, 8, 8)) -> tuple[int, int, int]:
    """M, N and K. Only TMA minds the edges of a matrix, so the other kernels need whole tiles."""
    shape = len(a), len(b), a.shape[1]
    if any(size % multiple for size, multiple in zip(shape, multiples, strict=True)):
        raise ValueError(f"M, N and K are {shape}, but this step needs multiples of {multiples}")
    return shape


def sms(like: Tensor) -> int:
    return torch.cuda.get_device_properties(like.device).multi_processor_count if like.is_cuda else SIMULATED_SMS


def boxes(matrix: Tensor, rows: int) -> TensorMap:
    return TensorMap(matrix, (rows, 64), swizzle=128)


def naive(launch: Launch, a: Tensor, b: Tensor, d: Tensor) -> Any:
    m, n, k = sizes(a, b, (8, 32, 1))
    return launch(kernel("naive"), (n // 32, m // 8), (32, 8), a, b, d, n, k)


def shared_tiles(launch: Launch, a: Tensor, b: Tensor, d: Tensor, name: str = "shared_tiles") -> Any:
    m, n, k = sizes(a, b, (64, 64, 64))
    return launch(kernel(name), (n // 64, m // 64), (16, 16), a, b, d, n, k)


def swizzled(launch: Launch, a: Tensor, b: Tensor, d: Tensor) -> Any:
    return shared_tiles(launch, a, b, d, "swizzled")


def multistage(launch: Launch, a: Tensor, b: Tensor, d: Tensor) -> Any:
    m, n, k = sizes(a, b, (128, 128, 64))
    return launch(kernel("multistage"), (n // 128, m // 128), 256, a, b, d, n, k, shared_bytes=96 * 1024)


def tma_wgmma(launch: Launch, a: Tensor, b: Tensor, d: Tensor) -> Any:
    m, n, k = sizes(a, b, (128, 128, 64))
    arguments = boxes(a, 128), boxes(b, 128), d, n, k
    return launch(kernel("tma_wgmma"), (n // 128, m // 128), 256, *arguments, shared_bytes=96 * 1024 + 24)


def cooperative(launch: Launch, a: Tensor, b: Tensor, d: Tensor) -> Any:
    m, n, k = sizes(a, b)
    grid, arguments = (ceil_div(n, 256), ceil_div(m, 128)), (boxes(a, 128), boxes(b, 256), boxes(d, 16), k)
    return launch(kernel("cooperative"), grid, 384, *arguments, shared_bytes=SPECIALISED_BYTES)


def ping_pong(launch: Launch, a: Tensor, b: Tensor, d: Tensor) -> Any:
    m, n, k = sizes(a, b)
    grid, arguments = (ceil_div(n, 8 * 128), ceil_div(m, 128)), (boxes(a, 128), boxes(b, 128), boxes(d, 16), k)
    return launch(kernel("ping_pong"), grid, 384, *arguments, shared_bytes=SPECIALISED_BYTES)


def persistent(launch: Launch, a: Tensor, b: Tensor, d: Tensor, group: int = 16, blocks: int | None = None) -> Any:
    arguments = boxes(a, 128), boxes(b, 256), boxes(d, 16), *sizes(a, b), group
    return launch(kernel("persistent"), blocks or sms(d), 384, *arguments, shared_bytes=SPECIALISED_BYTES)


def clusters(launch: Launch, a: Tensor, b: Tensor, d: Tensor) -> Any:
    arguments = boxes(a, 128), boxes(b, 128), boxes(d, 16), *sizes(a, b), 8
    return launch(kernel("clusters"), sms(d) // 2 * 2, 384, *arguments, cluster=2, shared_bytes=SPECIALISED_BYTES)


def split_k(launch: Launch, a: Tensor, b: Tensor, d: Tensor) -> Any:
    m, n, k = sizes(a, b, (128, 256, 8))
    slices = max(1, min(sms(d) // (m // 128 * n // 256), ceil_div(k, 64)))
    partials = d.new_empty(slices, m, n, dtype=torch.float32)
    arguments = boxes(a, 128), boxes(b, 256), partials, m, n, k
    counts = launch(kernel("split_k"), (n // 256, m // 128, slices), 384, *arguments, shared_bytes=STAGES_BYTES)
    launch(kernel("add_slices", "split_k"), m * n // 256, 256, partials, d, m * n, slices)
    return counts


@functools.cache
def slots(device: torch.device, warps: int) -> tuple[Tensor, Tensor]:
    """The kernel leaves the flags at 0, so launches on one stream can share them."""
    return torch.empty(warps, 16 * 256, device=device), torch.zeros(warps, dtype=torch.int32, device=device)


def stream_k(launch: Launch, a: Tensor, b: Tensor, d: Tensor) -> Any:
    m, n, k = sizes(a, b)
    pairs, tiles = sms(d) // 2, ceil_div(m, 256) * ceil_div(n, 256)
    # Sharing tiles costs traffic, so it is kept for a last wave that would waste a tenth of the time.
    shared = 0 if tiles >= 0.9 * ceil_div(tiles, pairs) * pairs else min(tiles, tiles % pairs + pairs)
    whole = tiles - shared if shared * ceil_div(k, 64) >= pairs else tiles
    arguments = boxes(a, 128), boxes(b, 128), boxes(d, 16), m, n, k, 8, whole, *slots(d.device, 16 * pairs)
    return launch(kernel("stream_k"), 2 * pairs, 384, *arguments, cluster=2, shared_bytes=SPECIALISED_BYTES)


STEPS = {
    step.__name__: step
    for step in (
        naive,
        shared_tiles,
        swizzled,
        multistage,
        tma_wgmma,
        cooperative,
        ping_pong,
        persistent,
        clusters,
        split_k,
        stream_k,
    )
}


def operands(m: int, n: int, k: int, device: str = "cpu") -> tuple[Tensor, Tensor, Tensor]:
    """Small integers, whose sums are exact in any order."""
    a, b = (torch.randint(-2, 3, (rows, k), device=device).bfloat16() for rows in (m, n))
    return a, b, a.new_full((m, n), torch.nan)


def run(name: str, m: int, n: int, k: int, device: str = "cpu", **keywords: Any) -> KernelCounts | None:
    """Checks a step's result. On the CPU it also counts. The keywords are the step's own."""
    a, b, d = operands(m, n, k, device)
    counts: KernelCounts | None = STEPS[name](Kernel.count if device == "cpu" else Kernel.__call__, a, b, d, **keywords)
    torch.testing.assert_close(d, (a.float() @ b.float().T).bfloat16(), rtol=0, atol=0)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=STEPS)
    parser.add_argument("--size", type=int, nargs=3, default=[256, 256, 256], metavar=("M", "N", "K"))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--group", type=int, help="rows of tiles in a band, for `persistent` on 132 blocks")
    flags = parser.parse_args()
    if flags.group is not None and (flags.step != "persistent" or flags.group < 1):
        parser.error("--group must be at least 1, and is for the step `persistent`")
    keywords = {} if flags.group is None else {"group": flags.group, "blocks": 132}
    counts = run(flags.step, *flags.size, device=flags.device, **keywords)
    print("The result is right.", *([counts] if counts else []), sep="\n")


if __name__ == "__main__":
    main()
