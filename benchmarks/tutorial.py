"""Times each step of the tutorial beside cuBLAS, in bf16. timing.py has the method.

Each step races cuBLAS alone, so that the slow ones do not raise the others' clock. The exit status is 1 if a result
is wrong.
"""

import argparse
import functools
import math
import sys
from pathlib import Path

import torch
from timing import Timer
from torch import Tensor

from raddle.torch import Kernel

sys.path.append(str(Path(__file__).parents[1] / "examples" / "tutorial"))
from steps import STEPS

SMALL, LARGE = (4096, 4096, 4096), (8192, 8192, 8192)
WITHOUT_TENSOR_CORES = ("naive", "shared_tiles", "swizzled")
# The last two steps also have the shapes that they are for, each beside the step that it improves.
TRIALS = [(name, SMALL) for name in STEPS if name != "split_k"]
TRIALS += [(name, LARGE) for name, _ in TRIALS if name not in WITHOUT_TENSOR_CORES]
TRIALS += [(name, (512, 512, 32768)) for name in ("cooperative", "split_k")]
TRIALS += [(name, (3072, 3072, 8192)) for name in ("clusters", "stream_k")]


def tutorial(name: str, a: Tensor, b: Tensor) -> list[Tensor]:
    d = a.new_empty(len(a), len(b))
    STEPS[name](Kernel.__call__, a, b, d)
    return [d]


def race(timer: Timer, name: str, shape: tuple[int, int, int], device: str, seconds: float) -> bool:
    m, n, k = shape
    flops = 2 * m * n * k
    count, calls = timer.counts(flops, 2 * (m * k + n * k + m * n))
    if name in WITHOUT_TENSOR_CORES:
        count = calls = 1
    sets = [tuple(torch.randn(rows, k, dtype=torch.bfloat16, device=device) for rows in (m, n)) for _ in range(count)]
    ours = timer.record(functools.partial(tutorial, name), sets, calls)
    peer = timer.record(lambda a, b: [a @ b.T], sets, calls)
    times = timer.race({"ours": ours, "peer": peer}, seconds)
    right = torch.allclose(ours.results[0][0], peer.results[0][0], rtol=2**-6, atol=2**-7 * math.sqrt(k))
    speed = f"{flops / times['ours'] / 1e12:8.1f} TFLOP/s {times['peer'] / times['ours']:7.3f} x cuBLAS"
    print(f"{name:13} {m:5} x {n:5} x {k:5} {speed}{'' if right else '  WRONG'}", flush=True)
    return right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--size", type=int, nargs=3, metavar=("M", "N", "K"), help="in place of the tutorial's")
    parser.add_argument("--seconds", type=float, default=1.0, help="of each race")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only tries the script out")
    flags = parser.parse_args()
    trials = dict.fromkeys((name, tuple(flags.size or shape)) for name, shape in TRIALS if name in flags.steps)
    timer = Timer(flags.device)
    results = [race(timer, name, shape, flags.device, flags.seconds) for name, shape in trials]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
