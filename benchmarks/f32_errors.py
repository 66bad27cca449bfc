"""The errors of raddle's and cuBLAS's float32 GEMMs against float64, as docs/numerics.md lists them.

Each is the RMS over D of an element's error over its sum of |a b|, in units of 2^-24.
"""

from collections.abc import Callable

import torch
from torch import Tensor

import raddle.torch

DATA: dict[str, Callable[[Tensor], Tensor]] = {
    "normal": torch.randn_like,
    "positive": torch.rand_like,
    "spread": lambda x: torch.randn_like(x) * torch.exp2(20 * torch.rand_like(x) - 10),
}
SHAPES = [
    (2048, 2048, 8),
    (2048, 2048, 128),
    (1024, 1024, 1024),
    (1024, 1024, 20000),
    (128, 128, 65536),
    (1, 4096, 4096),
]


def errors(m: int, n: int, k: int, data: str, device: str) -> list[float]:
    """raddle's, and PyTorch's."""
    a, b = DATA[data](torch.empty(m, k, device=device)), DATA[data](torch.empty(n, k, device=device)).T
    exact, magnitudes = a.double() @ b.double(), a.double().abs() @ b.double().abs()
    shares = [(product(a, b) - exact) / magnitudes for product in (raddle.torch.matmul, torch.matmul)]
    return [share.square().mean().sqrt().item() * 2**24 for share in shares]


def main() -> None:
    print("m,n,k,data,raddle,cublas")
    for shape in SHAPES:
        for data in DATA:
            print(*shape, data, *[f"{error:.3f}" for error in errors(*shape, data, "cuda")], sep=",")


if __name__ == "__main__":
    main()
