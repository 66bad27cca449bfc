"""Races raddle against its peers, for the benchmarks beside PyTorch. timing.py has the method.

A ratio is raddle's speed over that of the fastest peer in its row.
"""

import argparse
import collections
import contextlib
import csv
import functools
import math
import statistics
import textwrap
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch
from profiling import print_kernels
from results import Results, output_path
from timing import Contender, Operands, Run, Timer
from torch import Tensor

import raddle.torch

SUITES = Path(__file__).parent / "suites"
DEFAULT = "raddle"  # any other contender of raddle's is a pattern of kernels
BF16_ERROR, FP8_ERROR = 2**-6, 0.1  # allowed in a layer's result, as a share of its norm

New = Callable[..., Tensor]  # takes extents, and perhaps dtype=


class Side(NamedTuple):
    run: Run
    is_right: Callable[..., bool]  # takes run's results, and then the trial's operands
    work: float  # in the trial's unit
    prepare: Callable[..., Operands] = lambda *operands: operands  # puts them in its own layout, untimed
    prepare_shared: Callable[..., Operands] = lambda *operands: operands
    can_be_captured: bool = True  # not if the host waits for the GPU

    def prepared(self, sets: list[Operands], shared: Operands) -> list[Operands]:
        shared = self.prepare_shared(*shared)
        return [(*self.prepare(*operands), *shared) for operands in sets]


class Trial(NamedTuple):
    """One line of the report."""

    part: str
    row: str
    operands: Callable[[New], Operands]
    ours: Side
    peers: dict[str, Side]
    unit: str  # "TFLOP/s" or "GB/s"
    flops: float  # as if in 16 bits
    bytes: int
    row_class: str = ""  # the lines of one part and class share a geometric mean
    takes_kernels: bool = True
    peer_is_raddle: bool = False
    shared: Callable[[New], Operands] = lambda new: ()  # made once, and then each call has its own `operands`
    reports_peak: bool = False
    yardstick: str = ""  # the peer by whose time every other side's is divided, in a further line

    def side(self, contender: str) -> Side:
        def ours(*operands: Tensor) -> list[Tensor]:
            with raddle.torch.options(kernel="" if contender == DEFAULT else contender):
                return self.ours.run(*operands)

        return self.peers.get(contender) or self.ours._replace(run=ours)


def compiled(function: Callable[..., object], device: str) -> Callable[..., object]:
    """torch.compile for fixed shapes. The CPU only tests the scripts, so no code is generated there."""
    # Trials share their functions' code, and past these limits they would run eagerly.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 1 << 16
    return torch.compile(function, dynamic=False, backend="inductor" if device == "cuda" else "aot_eager")


def eager_and_compiled(side: Side, device: str) -> dict[str, Side]:
    return {"eager": side, "compiled": side._replace(run=compiled(side.run, device))}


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

    longest = max(x.nbytes for trial in trials for x in (*trial.operands(unstored), *trial.shared(unstored)))
    memory = torch.zeros(longest, dtype=torch.uint8, device=device)

    def view(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
        return memory[: math.prod(shape) * dtype.itemsize].view(dtype).view(shape)

    def call(trial: Trial, name: str) -> None:
        with contextlib.suppress(ValueError, RuntimeError):  # reported when the row is timed
            side = trial.side(name)
            side.run(*side.prepared([trial.operands(view)], trial.shared(view))[0])

    with ThreadPoolExecutor(12) as pool:
        jobs = [
            pool.submit(call, trial, name)
            for trial in trials
            for name in [*names, *[*trial.peers] * trial.peer_is_raddle]
        ]
    for job in jobs:
        job.result()


def is_right(contender: Contender, side: Side, operands: Operands) -> bool:
    """Of the first set."""
    for result in contender.results[0]:
        result.fill_(math.nan)
    contender.replay()
    return side.is_right(contender.results[0], *operands)


def are_near(results: list[Tensor], expected: list[Tensor], error: float) -> bool:
    """`error` is a share of each one's norm."""
    norm = functools.partial(torch.linalg.vector_norm, dtype=torch.float32)
    return all(norm(got - want) < error * norm(want) for got, want in zip(results, expected, strict=True))


def peak_mib(run: Run, operands: Operands) -> int:
    """Of what one call allocates on the GPU, its results included."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    run(*operands)
    return round((torch.cuda.max_memory_allocated() - before) / 2**20)


def in_one_line(error: Exception) -> str:
    return textwrap.shorten(f"{type(error).__name__}: {error}", 400)


def time_trial(
    trial: Trial, names: list[str], timer: Timer, arguments: argparse.Namespace, results: Results
) -> Iterator[tuple[str, float | None]]:
    """Prints a line for each of raddle's contenders and yields its ratio, if it has a peer.

    Any contender that failed yields None.
    """
    count, calls = timer.counts(trial.flops, trial.bytes)
    new = random_operand(arguments.device)
    shared = trial.shared(new)
    sets = [trial.operands(new) for _ in range(calls if shared else count)]
    label = f"{trial.part:<11} {trial.row:<30}"

    sides = {name: trial.side(name) for name in [*trial.peers, *names]}
    prepared, contenders, peaks, wrong = {}, {}, {}, []  # a graph does not keep its operands alive
    for name, side in sides.items():
        try:
            prepared[name] = side.prepared(sets, shared)
            contender = timer.record(side.run, prepared[name], calls, timer.captures and side.can_be_captured)
            if not is_right(contender, side, (*sets[0], *shared)):
                wrong.append(name)
            if trial.reports_peak and timer.on_gpu:
                peaks[name] = peak_mib(side.run, prepared[name][0])
            contenders[name] = contender
        except Exception as error:
            is_skipped = isinstance(error, ValueError) and name in arguments.kernels
            print(f"{label} {name} {'skipped' if is_skipped else 'FAILED'}: {in_one_line(error)}", flush=True)
            if not is_skipped:
                yield name, None
    if not contenders:
        return
    peers = [name for name in contenders if name in trial.peers]
    times = timer.race(contenders, arguments.seconds)
    rates = {name: sides[name].work / taken for name, taken in times.items()}

    method = arguments.window_ms, "" if arguments.back_to_back else f"{timer.foreign_seconds * 1e6:.4g}"
    for name, taken in times.items():
        row = trial.part, trial.row_class, trial.row, "peer" if name in peers else DEFAULT, name
        figures = f"{taken * 1e6:.6g}", f"{rates[name]:.6g}", trial.unit, str(name not in wrong).lower()
        results.write(*row, *figures, *method, peaks.get(name, ""))
    best = max(peers, key=rates.__getitem__, default=None)
    notes = "".join(f" ({peer}'s result is wrong)" for peer in peers if peer in wrong)
    notes += "".join(f" ({name}'s peak is {peak} MiB)" for name, peak in peaks.items())
    for name in [name for name in names if name in contenders]:
        beside = f"{'':8} {trial.unit:<7} {'':6}  {'none':<16}"
        if best:
            beside = f"{rates[best]:8.1f} {trial.unit:<7} {rates[name] / rates[best]:6.3f}  {best:<16}"
        verdict = " WRONG RESULT" if name in wrong else ""
        print(f"{label} {times[name] * 1e6:9.1f} {rates[name]:8.1f} {beside} {name}{verdict}{notes}", flush=True)
        if name in wrong:
            yield name, None
        elif best:
            yield name, rates[name] / rates[best]
    if unit := times.get(trial.yardstick):
        others = ", ".join(f"{name} {taken / unit:.3f}" for name, taken in times.items() if name != trial.yardstick)
        print(f"{label} time over {trial.yardstick} ({unit * 1e6:.1f} us): {others}", flush=True)


def items(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, text.split(","))))


def add_choice(parser: argparse.ArgumentParser, flag: str, known: list[str], **keywords: object) -> None:
    """A flag that takes some of `known`, and by default all."""

    def chosen(text: str) -> list[str]:
        if unknown := set(items(text)) - set(known):
            parser.error(f"{flag} has {', '.join(unknown)}, but it takes only {', '.join(known)}")
        return items(text)

    parser.add_argument(flag, type=chosen, **{"default": known, "help": f"some of {','.join(known)}", **keywords})


def parse_with_device(parser: argparse.ArgumentParser) -> argparse.Namespace:
    parser.add_argument("--warm", action="store_true", help="only fill the compilers' caches, which processes share")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu tests the script on tiny shapes")
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no GPU; --device=cpu tests the script without one")
    return arguments


def parse(
    parser: argparse.ArgumentParser, suite: str, flag: str, parts: list[str], seconds: float
) -> argparse.Namespace:
    """Adds the flags that all share. `flag` chooses among `parts`, and is stored as `parts`."""
    parser.add_argument("--suite", type=suite_path, default=str(SUITES / suite))
    parser.add_argument("--rows", type=items, default=[""], help="PART,...: the rows whose names contain one")
    add_choice(parser, flag, parts, dest="parts")
    parser.add_argument("--sides", type=items, help="NAME,...: time only these peers beside raddle")
    parser.add_argument("--seconds", type=float, default=seconds, help="for one line, shared by its contenders")
    parser.add_argument("--window-ms", type=float, default=2.0, help="how long a contender runs in its turn on a GPU")
    parser.add_argument("--back-to-back", action="store_true", help="put no foreign kernel before each call")
    parser.add_argument("--no-graphs", action="store_true", help="capture no CUDA graphs, so the host's time counts")
    parser.add_argument("--output", type=output_path, help="write every contender's time to this CSV file")
    parser.add_argument("--kernels", type=items, default=[], help="PATTERN,...: also time these forced kernels")
    parser.add_argument("--profile", action="store_true", help="also print the time of each of raddle's kernels")
    return parse_with_device(parser)


def suite_path(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {text}")
    return Path(text)


def read_suite(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def is_chosen(row: str, arguments: argparse.Namespace) -> bool:
    return any(piece in row for piece in arguments.rows)


def with_chosen_peers(trials: list[Trial], names: list[str], parser: argparse.ArgumentParser) -> list[Trial]:
    """A yardstick always stays."""
    known = {name: None for trial in trials for name in trial.peers}
    if unknown := set(names) - set(known):
        parser.error(f"--sides has {', '.join(unknown)}, but these rows have only {', '.join(known) or 'raddle'}")
    return [x._replace(peers={k: v for k, v in x.peers.items() if k in (*names, x.yardstick)}) for x in trials]


def warm_peers(trials: list[Trial], device: str) -> None:
    new = random_operand(device)
    for trial in trials:
        for side in trial.peers.values():
            side.run(*side.prepared([trial.operands(new)], trial.shared(new))[0])


def print_profile(trial: Trial, device: str) -> None:
    new = random_operand(device)
    (operands,) = trial.ours.prepared([trial.operands(new)], trial.shared(new))
    print_kernels(f"{trial.part} {trial.row}", functools.partial(trial.ours.run, *operands), device == "cuda")


def run(trials: list[Trial], arguments: argparse.Namespace, parser: argparse.ArgumentParser) -> int:
    """Times the trials that the flags choose, and returns the exit status."""
    trials = [x for x in trials if x.part in arguments.parts and is_chosen(x.row, arguments)]
    if not trials:
        parser.error("no row matches the flags")
    if arguments.sides is not None:
        trials = with_chosen_peers(trials, arguments.sides, parser)
    on_gpu = arguments.device == "cuda"
    names = [DEFAULT, *arguments.kernels]
    print(f"PyTorch {torch.__version__}, {torch.cuda.get_device_name() if on_gpu else 'CPU'}", flush=True)
    torch.manual_seed(0)
    start = time.perf_counter()
    compile_kernels(trials, names, arguments.device)
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    print(f"kernels ready after {time.perf_counter() - start:.1f} s")
    if arguments.warm:
        warm_peers(trials, arguments.device)
        print(f"peers ready after {time.perf_counter() - start:.1f} s")
        return 0
    timer = Timer(arguments.device, arguments.window_ms / 1000, arguments.back_to_back, not arguments.no_graphs)
    if arguments.back_to_back:
        print("Calls run back to back.")
    else:
        print(f"Each call follows a foreign kernel, whose own {timer.foreign_seconds * 1e6:.2f} us is subtracted.")
    headings = f"{'us':>9} {'raddle':>8} {'peer':>8} {'unit':<7} {'ratio':>6}  {'fastest peer':<16} kernel"
    print(f"{'part':<11} {'row':<30} {headings}", flush=True)

    results = Results(arguments.output)
    ratios = collections.defaultdict(list)
    failures = 0
    for trial in trials:
        if on_gpu:
            torch.cuda.empty_cache()  # the pools of finished graphs, which a capture could not reclaim
        for name, ratio in time_trial(trial, names if trial.takes_kernels else [DEFAULT], timer, arguments, results):
            if ratio is None:
                failures += 1
            else:
                ratios[trial.part, trial.row_class, name].append((ratio, trial.row))

    print(f"\n{'part':<11} {'class':<8} {'rows':>4} {'geomean':>7} {'worst':>6} {'worst row':<30} kernel")
    for (part, row_class, name), found in ratios.items():
        mean, (worst, worst_row) = statistics.geometric_mean(ratio for ratio, _ in found), min(found)
        print(f"{part:<11} {row_class:<8} {len(found):4} {mean:7.3f} {worst:6.3f} {worst_row:<30} {name}")
    print(f"{failures} wrong or failed, in {time.perf_counter() - start:.1f} s", flush=True)
    if arguments.profile:  # last, since launches stay slower once the profiler has run
        for trial in trials:
            print_profile(trial, arguments.device)
    return 1 if failures else 0
