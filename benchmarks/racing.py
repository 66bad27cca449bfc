"""The timing that the benchmarks beside PyTorch share.

Each contender is a CUDA graph of about 2 ms. They take turns (A B B A), so that all run at one clock, and operands
rotate through five L2 caches. A ratio is raddle's speed over its peer's.
"""

import argparse
import collections
import contextlib
import csv
import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

import raddle.torch

SUITES = Path(__file__).parent / "suites"
PEER, DEFAULT = "peer", "raddle"  # any other contender is a pattern of kernels
WINDOW_SECONDS = 2e-3
WARM_SHARE = 3 / 8  # of a row's time, which brings the clock to its loaded level and is not counted
ROUGH_FLOPS, ROUGH_BYTES = 600e12, 2.8e12  # a second, in 16 bits; they only size the windows

New = Callable[..., Tensor]  # takes extents, and perhaps dtype=
Operands = tuple[Tensor, ...]


class Side(NamedTuple):
    run: Callable[..., list[Tensor]]  # takes the operands
    is_right: Callable[..., bool]  # takes run's results, and then the operands
    work: float  # in the trial's unit


class Trial(NamedTuple):
    """One line of the report."""

    part: str  # the lines of a part share a geometric mean
    row: str
    operands: Callable[[New], Operands]
    ours: Side
    peer: Side
    unit: str  # "TFLOP/s" or "GB/s"
    flops: float  # as if in 16 bits
    bytes: int
    takes_kernels: bool = True
    peer_is_raddle: bool = False

    def run_of(self, contender: str) -> Callable[..., list[Tensor]]:
        def ours(*operands: Tensor) -> list[Tensor]:
            with raddle.torch.options(kernel="" if contender == DEFAULT else contender):
                return self.ours.run(*operands)

        return self.peer.run if contender == PEER else ours


class Contender(NamedTuple):
    replay: Callable[[], None]
    results: dict[int, list[Tensor]]  # by set of operands


def random_operand(device: str) -> New:
    """Normal numbers, except that float32 is for scales: powers of two, so that bf16 holds the scaled values."""

    def new(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
        if dtype == torch.float32:
            return torch.randint(-1, 2, shape, device=device).float().exp2()
        return torch.randn(shape, dtype=torch.bfloat16, device=device).to(dtype)

    return new


def compile_kernels(trials: list[Trial], names: list[str], device: str) -> None:
    """Side by side, which is quicker than as they are met. All operands are views of one block of zeros."""

    def unstored(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
        return torch.empty(shape, dtype=dtype, device="meta")

    longest = max(x.nbytes for trial in trials for x in trial.operands(unstored))
    memory = torch.zeros(longest, dtype=torch.uint8, device=device)

    def view(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
        return memory[: math.prod(shape) * dtype.itemsize].view(dtype).view(shape)

    def call(trial: Trial, name: str) -> None:
        with contextlib.suppress(ValueError, RuntimeError):  # reported when the row is timed
            trial.run_of(name)(*trial.operands(view))

    with ThreadPoolExecutor(12) as pool:
        jobs = [pool.submit(call, trial, name) for trial in trials for name in names + [PEER] * trial.peer_is_raddle]
    for job in jobs:
        job.result()


def record(run: Callable[..., list[Tensor]], sets: list[Operands], calls: int) -> Contender:
    results: dict[int, list[Tensor]] = {}

    def work() -> None:
        for index in range(calls):  # a set's result lives until its next turn, so results rotate too
            results.pop(index % len(sets), None)
            results[index % len(sets)] = run(*sets[index % len(sets)])

    run(*sets[0])  # any refusal comes before the capture
    if not sets[0][0].is_cuda:
        work()
        return Contender(work, results)
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()  # torch.cuda.graph would also empty the allocator's cache each time
    try:
        work()
    finally:
        graph.capture_end()
    return Contender(graph.replay, results)


def is_right(contender: Contender, side: Side, operands: Operands) -> bool:
    """Of the first set."""
    for result in contender.results[0]:
        result.fill_(math.nan)
    contender.replay()
    return side.is_right(contender.results[0], *operands)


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


def time_trial(trial: Trial, names: list[str], seconds: float, device: str) -> Iterator[tuple[str, float | None]]:
    """Prints a line for each of raddle's contenders, and yields its ratio, or None if it failed."""
    count = calls = 1
    if device == "cuda":
        count = math.ceil(5 * torch.cuda.get_device_properties().L2_cache_size / trial.bytes)
        rough = max(trial.flops / ROUGH_FLOPS, trial.bytes / ROUGH_BYTES)
        calls = count * max(1, round(WINDOW_SECONDS / (count * rough)))
    sets = [trial.operands(random_operand(device)) for _ in range(count)]
    label = f"{trial.part:<11} {trial.row:<26}"

    contenders = {}
    for name in [PEER, *names]:
        try:
            contenders[name] = record(trial.run_of(name), sets, calls)
        except (ValueError, RuntimeError) as error:
            is_skipped = isinstance(error, ValueError) and name not in (PEER, DEFAULT)
            print(f"{label} {name} {'skipped' if is_skipped else 'FAILED'}: {error}", flush=True)
            if not is_skipped:
                yield name, None
            if name == PEER:
                return
    sides = {name: trial.peer if name == PEER else trial.ours for name in contenders}
    wrong = [name for name, contender in contenders.items() if not is_right(contender, sides[name], sets[0])]
    times = {name: window / calls for name, window in race(contenders, seconds, device == "cuda").items()}

    theirs = trial.peer.work / times.pop(PEER)
    for name, taken in times.items():
        ours = trial.ours.work / taken
        figures = f"{taken * 1e6:9.1f} {ours:8.1f} {theirs:8.1f} {trial.unit:<7} {ours / theirs:6.3f}"
        notes = (" WRONG RESULT" if name in wrong else "") + (" (the peer's result is wrong)" if PEER in wrong else "")
        print(f"{label} {figures}  {name}{notes}", flush=True)
        yield name, None if name in wrong else ours / theirs


def parse(
    parser: argparse.ArgumentParser, suite: str, flag: str, parts: list[str], seconds: float
) -> argparse.Namespace:
    """Adds the flags that all share. `flag` chooses among `parts`, and is stored as `parts`."""

    def items(text: str) -> list[str]:
        return list(dict.fromkeys(filter(None, text.split(","))))

    parser.add_argument("--suite", type=suite_path, default=str(SUITES / suite))
    parser.add_argument("--rows", type=items, default=[""], help="PART,...: the rows whose names contain one")
    parser.add_argument(flag, dest="parts", type=items, default=parts, help=f"some of {','.join(parts)}")
    parser.add_argument("--seconds", type=float, default=seconds, help="for one line, shared by its contenders")
    parser.add_argument("--kernels", type=items, default=[], help="PATTERN,...: also time these forced kernels")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu tests the script on tiny shapes")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"{flag} has {', '.join(unknown)}, but it takes only {', '.join(parts)}")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no GPU; --device=cpu tests the script without one")
    return arguments


def suite_path(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {text}")
    return Path(text)


def read_suite(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines()))


def run(trials: list[Trial], arguments: argparse.Namespace, parser: argparse.ArgumentParser) -> int:
    """Times the trials that the flags choose, and returns the exit status."""
    trials = [x for x in trials if x.part in arguments.parts and any(piece in x.row for piece in arguments.rows)]
    if not trials:
        parser.error("no row matches the flags")
    on_gpu = arguments.device == "cuda"
    names = [DEFAULT, *arguments.kernels]
    print(f"PyTorch {torch.__version__}, {torch.cuda.get_device_name() if on_gpu else 'CPU'}", flush=True)
    torch.manual_seed(0)
    start = time.perf_counter()
    compile_kernels(trials, names, arguments.device)
    if on_gpu:
        torch.cuda.synchronize()
        torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    print(f"kernels ready after {time.perf_counter() - start:.1f} s")
    print(f"{'part':<11} {'row':<26} {'us':>9} {'raddle':>8} {'peer':>8} {'unit':<7} {'ratio':>6}  kernel", flush=True)

    ratios = collections.defaultdict(list)
    failures = 0
    for trial in trials:
        if on_gpu:
            torch.cuda.empty_cache()  # the pools of finished graphs, which a capture could not reclaim
        contenders = names if trial.takes_kernels else [DEFAULT]
        for name, ratio in time_trial(trial, contenders, arguments.seconds, arguments.device):
            if ratio is None:
                failures += 1
            else:
                ratios[trial.part, name].append((ratio, trial.row))

    print(f"\n{'part':<11} {'rows':>4} {'geomean':>7} {'worst':>6} {'worst row':<26} kernel")
    for part, name in itertools.product(arguments.parts, names):
        if found := ratios[part, name]:
            mean, (worst, worst_row) = statistics.geometric_mean(ratio for ratio, _ in found), min(found)
            print(f"{part:<11} {len(found):4} {mean:7.3f} {worst:6.3f} {worst_row:<26} {name}")
    print(f"{failures} wrong or failed, in {time.perf_counter() - start:.1f} s", flush=True)
    return 1 if failures else 0
