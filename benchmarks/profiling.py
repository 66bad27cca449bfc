"""Prints where a step's time goes. Without a GPU, PyTorch's outermost operators stand for the kernels."""

import collections
from collections.abc import Callable

import torch
from torch.profiler import DeviceType, ProfilerActivity, profile


def kernels_of(step: Callable[[], object], steps: int, on_gpu: bool) -> list[tuple[str, float]]:
    """Each launch's name and microseconds over `steps`, in the order that they run."""
    step()
    with profile(activities=[ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU], acc_events=True) as profiler:
        for _ in range(steps):
            step()
        if on_gpu:
            torch.cuda.synchronize()
    events = [x for x in profiler.events() if (x.device_type == DeviceType.CUDA if on_gpu else x.cpu_parent is None)]
    events.sort(key=lambda event: event.time_range.end)
    # A dependent launch starts early and waits, so its time counts from the end of the one before.
    ends = [0.0, *[event.time_range.end for event in events]]
    pairs = zip(events, ends, strict=False)
    return [(event.name, (event.time_range.end - max(event.time_range.start, end)) / steps) for event, end in pairs]


def print_kernels(title: str, step: Callable[[], object], on_gpu: bool) -> None:
    """In the order that they run, as means of a few steps."""
    steps = 5 if on_gpu else 1
    kernels = kernels_of(step, steps, on_gpu)
    print(f"\n{title}: {sum(time for _, time in kernels):.1f} us")
    count = len(kernels) // steps
    for index, (name, _) in enumerate(kernels[:count]):
        print(f"{sum(time for _, time in kernels[index::count]):9.1f}  {name[:140]}")


def print_top_kernels(title: str, step: Callable[[], object], count: int, on_gpu: bool) -> None:
    """Those that take the longest in one step, each with its number of launches."""
    times = collections.defaultdict(list)
    for name, time in kernels_of(step, 1, on_gpu):
        times[name].append(time / 1000)
    launches = [time for each in times.values() for time in each]
    print(f"\n{title}: {sum(launches):.2f} ms in {len(launches)} launches")
    for name, each in sorted(times.items(), key=lambda item: -sum(item[1]))[:count]:
        print(f"{sum(each):8.2f} {len(each):4}  {name[:110]}", flush=True)
