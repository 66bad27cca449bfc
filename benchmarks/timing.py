"""How the benchmarks beside PyTorch time their contenders. It is the method of `raddle bench`.

Each contender is a CUDA graph. They take turns in windows (A B B A), so that all run at one clock, and operands rotate
through five L2 caches. A trivial foreign kernel precedes each call, as another library's kernel does in a model, and
its own time is subtracted.
"""

import collections
import functools
import itertools
import math
import os
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

os.environ.setdefault("RADDLE_BACKGROUND_JOBS", "0")  # compilers would slow the host while it is timed

GRAPH_SECONDS = 2e-3
WARM_SHARE = 3 / 8  # of a race's time, which brings the clock to its loaded level and is not counted
ROUGH_FLOPS, ROUGH_BYTES = 600e12, 2.8e12  # a second, in 16 bits; they only size the graphs
FOREIGN_CALLS = 1000  # in the graph that times the foreign kernel alone

Operands = tuple[Tensor, ...]
Run = Callable[..., list[Tensor]]  # takes the operands


class Contender(NamedTuple):
    replay: Callable[[], None]
    calls: int  # in a replay
    results: dict[int, list[Tensor]]  # by set of operands


class Timer:
    """Makes a new stream the current one, since the default stream cannot be captured."""

    def __init__(
        self, device: str, window_seconds: float = GRAPH_SECONDS, back_to_back: bool = False, captures: bool = True
    ) -> None:
        self.on_gpu = device == "cuda"
        self.captures = captures
        self.window_seconds = window_seconds
        self.counter: Tensor | None = None
        self.foreign_seconds = 0.0
        if self.on_gpu:
            torch.cuda.synchronize()
            torch.cuda.set_stream(torch.cuda.Stream())
        if not back_to_back:
            self.counter = torch.zeros(1, device=device)
        if self.on_gpu and not back_to_back:
            self.foreign_seconds = self.race({"": self.record(lambda: [], [()], FOREIGN_CALLS)}, 0.15)[""]

    def counts(self, flops: float, moved: int) -> tuple[int, int]:
        """How many sets of operands it takes to pass the L2, and how many calls fill a graph."""
        if not self.on_gpu:
            return 1, 1
        sets = math.ceil(5 * torch.cuda.get_device_properties().L2_cache_size / moved)
        rough = max(flops / ROUGH_FLOPS, moved / ROUGH_BYTES)
        return sets, sets * max(1, round(min(self.window_seconds, GRAPH_SECONDS) / (sets * rough)))

    def record(self, run: Run, sets: list[Operands], calls: int, captures: bool = True) -> Contender:
        """Without a capture, the host makes the calls anew in each replay."""
        results: dict[int, list[Tensor]] = {}

        def call(index: int) -> list[Tensor]:
            if self.counter is not None:
                self.counter.add_(1)
            return run(*sets[index])

        def work() -> None:
            for index in itertools.islice(itertools.cycle(range(len(sets))), calls):
                results.pop(index, None)  # a set's result lives until its next turn, so results rotate too
                results[index] = call(index)

        if not (self.on_gpu and captures):
            work()
            return Contender(work, calls, results)
        call(0)  # compilation, and any refusal, come before the capture
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()  # torch.cuda.graph would also empty the allocator's cache each time
        try:
            work()
        finally:
            graph.capture_end()
        return Contender(graph.replay, calls, results)

    def race(self, contenders: dict[str, Contender], seconds: float) -> dict[str, float]:
        """The mean seconds of each one's call, without the foreign kernel's."""

        def window(name: str, replays: int) -> None:
            for _ in range(replays):
                contenders[name].replay()

        # A graph's first replay includes its upload, so the second one sizes the windows.
        names = [*contenders, *reversed(contenders)]
        once = dict(zip(names, self.seconds_of_each([contenders[name].replay for name in names]), strict=True))
        replays = {name: max(1, round(self.window_seconds / once[name])) if self.on_gpu else 1 for name in contenders}
        rounds = max(3, round(seconds / sum(once[name] * replays[name] for name in names)))
        windows = self.seconds_of_each([functools.partial(window, name, replays[name]) for name in names] * rounds)
        times = collections.defaultdict(list)
        for name, taken in zip(itertools.cycle(names), windows[round(rounds * WARM_SHARE) * len(names) :]):
            times[name].append(taken / replays[name] / contenders[name].calls)
        return {name: statistics.mean(each) - self.foreign_seconds for name, each in times.items()}

    def seconds_of_each(self, windows: list[Callable[[], None]]) -> list[float]:
        def now() -> torch.cuda.Event | float:
            if not self.on_gpu:
                return time.perf_counter()
            event = torch.cuda.Event(enable_timing=True)
            event.record()
            return event

        marks = [now()]
        for window in windows:
            window()
            marks.append(now())
        if not self.on_gpu:
            return [end - start for start, end in itertools.pairwise(marks)]
        torch.cuda.synchronize()
        return [start.elapsed_time(end) / 1000 for start, end in itertools.pairwise(marks)]
