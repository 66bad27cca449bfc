"""Times raddle's grouped products beside torch._grouped_mm, in bf16, with weights stored as [G,N,K].

Each contender is a CUDA graph of about 2 ms. They take turns (A B B A), so that all run at one clock, and operands
rotate through five L2 caches. A ratio is PyTorch's time over raddle's. The exit status is 1 if raddle's result is wrong
or a run fails.
"""

import argparse
import collections
import contextlib
import csv
import itertools
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

import raddle.torch

PASSES = {"train": ["forward", "dgrad", "wgrad"], "decode": ["decode"]}
PEER, DEFAULT = "torch", "raddle"
WINDOW_SECONDS = 2e-3
WARM_SHARE = 3 / 8  # of a row's time, which brings the clock to its loaded level and is not counted
ROUGH_FLOPS, ROUGH_BYTES = 600e12, 2.8e12  # a second; they only size the windows

Product = Callable[[Tensor, Tensor, Tensor], Tensor]
Pair = tuple[Tensor, Tensor]


class Row(NamedTuple):
    name: str
    n: int
    k: int
    sizes: list[int]
    passes: list[str]

    @property
    def flops(self) -> int:
        return 2 * sum(self.sizes) * self.n * self.k

    @property
    def bytes(self) -> int:
        """What a forward pass must move, which leaves out the weights of empty groups."""
        return 2 * (sum(size > 0 for size in self.sizes) * self.n * self.k + sum(self.sizes) * (self.n + self.k))

    def factors(self, pass_name: str, new: Callable[..., Tensor]) -> Pair:
        """As torch._grouped_mm takes them."""
        tokens, groups = sum(self.sizes), len(self.sizes)
        if pass_name == "wgrad":
            return new(tokens, self.n).T, new(tokens, self.k)
        if pass_name == "dgrad":
            return new(tokens, self.n), new(groups, self.n, self.k)
        return new(tokens, self.k), new(groups, self.n, self.k).mT


class Contender(NamedTuple):
    replay: Callable[[], None]
    results: dict[int, Tensor]  # by set of operands


def product_of(contender: str) -> Product:
    """Any name but PEER and DEFAULT is a pattern of kernels."""

    def ours(a: Tensor, b: Tensor, offsets: Tensor) -> Tensor:
        with raddle.torch.options(kernel="" if contender == DEFAULT else contender):
            return raddle.torch.grouped_mm(a, b, offsets)

    return torch._grouped_mm if contender == PEER else ours


def compile_kernels(rows: list[Row], contenders: list[str], device: str) -> None:
    """Side by side, which is quicker than as they are met. The choice of kernel does not depend on the sizes."""
    longest = max(max(len(row.sizes) * row.n * row.k, sum(row.sizes) * max(row.n, row.k)) for row in rows)
    memory = torch.zeros(longest, dtype=torch.bfloat16, device=device)

    def call(row: Row, pass_name: str, contender: str) -> None:
        a, b = row.factors(pass_name, lambda *shape: memory[: math.prod(shape)].view(shape))
        with contextlib.suppress(ValueError, RuntimeError):  # reported when the row is timed
            product_of(contender)(a, b, memory.new_zeros(len(row.sizes), dtype=torch.int32))

    with ThreadPoolExecutor(12) as pool:
        jobs = [pool.submit(call, row, name, who) for row in rows for name in row.passes for who in contenders]
    for job in jobs:
        job.result()


def reference(a: Tensor, b: Tensor, sizes: list[int]) -> Tensor:
    if b.dim() == 2:
        return torch.stack([x @ y for x, y in zip(a.split(sizes, 1), b.split(sizes), strict=True)])
    return torch.cat([x @ w for x, w in zip(a.split(sizes), b, strict=True)])


def record(product: Product, sets: list[Pair], offsets: Tensor, calls: int) -> Contender:
    results: dict[int, Tensor] = {}

    def work() -> None:
        for index in range(calls):  # a set's result lives until its next turn, so results rotate too
            results.pop(index % len(sets), None)
            results[index % len(sets)] = product(*sets[index % len(sets)], offsets)

    product(*sets[0], offsets)  # any refusal comes before the capture
    if not offsets.is_cuda:
        work()
        return Contender(work, results)
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()  # torch.cuda.graph would also empty the allocator's cache each time
    try:
        work()
    finally:
        graph.capture_end()
    return Contender(graph.replay, results)


def is_right(contender: Contender, want: Tensor) -> bool:
    """Of the first set. Both sides are rounded to bf16, and the sums of normal numbers are far above `atol`."""
    contender.results[0].fill_(math.nan)
    contender.replay()
    return torch.allclose(contender.results[0], want, rtol=2**-6, atol=0.25)


def seconds_of_each(replays: list[Callable[[], None]], on_gpu: bool) -> list[float]:
    def now() -> torch.cuda.Event | float:
        if not on_gpu:
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    marks = [now()]
    for replay in replays:
        replay()
        marks.append(now())
    if not on_gpu:
        return [end - start for start, end in itertools.pairwise(marks)]
    torch.cuda.synchronize()
    return [start.elapsed_time(end) / 1000 for start, end in itertools.pairwise(marks)]


def race(contenders: dict[str, Contender], seconds: float, on_gpu: bool) -> dict[str, float]:
    """The mean time of each one's window."""
    names = [*contenders, *reversed(contenders)]
    replays = [contenders[name].replay for name in names]
    rounds = max(3, round(seconds / sum(seconds_of_each(replays, on_gpu))) - 1)
    counted = seconds_of_each(replays * rounds, on_gpu)[round(rounds * WARM_SHARE) * len(names) :]
    times = collections.defaultdict(list)
    for name, taken in zip(itertools.cycle(names), counted):
        times[name].append(taken)
    return {name: statistics.mean(windows) for name, windows in times.items()}


def time_pass(
    row: Row, pass_name: str, names: list[str], seconds: float, device: str
) -> Iterator[tuple[str, float | None]]:
    """Prints a line for each of raddle's contenders, and yields its ratio, or None if it failed."""
    offsets = torch.tensor(list(itertools.accumulate(row.sizes)), dtype=torch.int32, device=device)
    count = calls = 1
    if offsets.is_cuda:
        count = math.ceil(5 * torch.cuda.get_device_properties(offsets.device).L2_cache_size / row.bytes)
        rough = max(row.flops / ROUGH_FLOPS, row.bytes / ROUGH_BYTES)
        calls = count * max(1, round(WINDOW_SECONDS / (count * rough)))
    sets = [
        row.factors(pass_name, lambda *shape: offsets.new_empty(shape, dtype=torch.bfloat16).normal_())
        for _ in range(count)
    ]
    want = reference(*sets[0], row.sizes)
    label = f"{pass_name:<8} {row.name:<26}"

    contenders = {}
    for name in [PEER, *names]:
        try:
            contenders[name] = record(product_of(name), sets, offsets, calls)
        except (ValueError, RuntimeError) as error:
            is_skipped = isinstance(error, ValueError) and name not in (PEER, DEFAULT)
            print(f"{label} {name} {'skipped' if is_skipped else 'FAILED'}: {error}", flush=True)
            if not is_skipped:
                yield name, None
            if name == PEER:
                return
    wrong = [name for name, contender in contenders.items() if not is_right(contender, want)]
    times = {name: window / calls for name, window in race(contenders, seconds, offsets.is_cuda).items()}

    theirs = times.pop(PEER)
    work, unit = (row.bytes / 1e9, "GB/s") if pass_name == "decode" else (row.flops / 1e12, "TFLOP/s")
    for name, ours in times.items():
        figures = f"{ours * 1e6:9.1f} {work / ours:8.1f} {work / theirs:8.1f} {unit:<7} {theirs / ours:6.3f}"
        notes = (" WRONG RESULT" if name in wrong else "") + (" (PyTorch's result is wrong)" if PEER in wrong else "")
        print(f"{label} {figures}  {name}{notes}", flush=True)
        yield name, None if name in wrong else theirs / ours


def read_rows(arguments: argparse.Namespace) -> list[Row]:
    rows = []
    for line in csv.DictReader(arguments.suite.read_text().splitlines()):
        n, k, sizes = int(line["n"]), int(line["k"]), [int(size) for size in line["group_sizes"].split()]
        if arguments.device == "cpu":
            n, k, sizes = 24, 16, [min(size, 5) for size in sizes]
        passes = [name for name in PASSES[line["class"]] if name in arguments.passes]
        if passes and any(part in line["name"] for part in arguments.rows):
            rows.append(Row(line["name"], n, k, sizes, passes))
    return rows


def parse() -> tuple[argparse.Namespace, list[Row]]:
    def items(text: str) -> list[str]:
        return list(dict.fromkeys(filter(None, text.split(","))))

    passes = [*PASSES["train"], *PASSES["decode"]]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", type=Path, default=Path(__file__).parent / "suites" / "grouped.csv")
    parser.add_argument("--rows", type=items, default=[""], help="PART,...: the rows whose names contain one")
    parser.add_argument("--passes", type=items, default=passes, help=f"some of {','.join(passes)}")
    parser.add_argument("--seconds", type=float, default=0.3, help="for one pass of one row, shared by its contenders")
    parser.add_argument("--kernels", type=items, default=[], help="PATTERN,...: also time these forced kernels")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu tests the script on tiny shapes")
    arguments = parser.parse_args()
    if unknown := set(arguments.passes) - set(passes):
        parser.error(f"--passes has {', '.join(unknown)}, but the passes are {', '.join(passes)}")
    if not arguments.suite.is_file():
        parser.error(f"--suite is {arguments.suite}, but there is no such file")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no GPU; --device=cpu tests the script without one")
    rows = read_rows(arguments)
    if not rows:
        parser.error("no row matches --rows and --passes")
    return arguments, rows


def main() -> int:
    arguments, rows = parse()
    on_gpu = arguments.device == "cuda"
    names = [DEFAULT, *arguments.kernels]
    print(f"PyTorch {torch.__version__}, bf16, {torch.cuda.get_device_name() if on_gpu else 'CPU'}", flush=True)
    start = time.perf_counter()
    compile_kernels(rows, names, arguments.device)
    if on_gpu:
        torch.cuda.synchronize()
        torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    print(f"kernels ready after {time.perf_counter() - start:.1f} s")
    print(f"{'pass':<8} {'row':<26} {'us':>9} {'raddle':>8} {'torch':>8} {'unit':<7} {'ratio':>6}  kernel", flush=True)

    ratios = collections.defaultdict(list)
    failures = 0
    for row in rows:
        for pass_name in row.passes:
            if on_gpu:
                torch.cuda.empty_cache()  # the pools of finished graphs, which a capture could not reclaim
            for name, ratio in time_pass(row, pass_name, names, arguments.seconds, arguments.device):
                if ratio is None:
                    failures += 1
                else:
                    ratios[pass_name, name].append((ratio, row.name))

    print(f"\n{'pass':<8} {'rows':>4} {'geomean':>7} {'worst':>6} {'worst row':<26} kernel")
    for pass_name, name in itertools.product(arguments.passes, names):
        if found := ratios[pass_name, name]:
            mean, (worst, worst_row) = statistics.geometric_mean(ratio for ratio, _ in found), min(found)
            print(f"{pass_name:<8} {len(found):4} {mean:7.3f} {worst:6.3f} {worst_row:<26} {name}")
    print(f"{failures} wrong or failed, in {time.perf_counter() - start:.1f} s", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
