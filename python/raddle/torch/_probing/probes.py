"""What all probes share. They run on small CPU tensors of their own."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .reads import UnwatchableError

T = TypeVar("T")


def in_isolation(probe: Callable[[], T]) -> T:
    """Runs it on a new thread, which has none of the caller's modes.

    So it is unaffected by inference mode, autocast, fake tensors and default devices, and neither a tracer, a FLOP
    counter nor a checkpoint sees it.
    """
    outcomes: list[Any] = []

    def run() -> None:
        try:
            outcomes.append(probe())
        except BaseException as error:
            outcomes.append(error)

    thread = threading.Thread(target=run, name="raddle probe")
    thread.start()
    thread.join()
    if isinstance(outcomes[0], BaseException):
        raise outcomes[0]
    result: T = outcomes[0]
    return result


def is_near(got: torch.Tensor, want: torch.Tensor, tolerance: torch.Tensor) -> bool:
    return bool(((got - want).abs() <= tolerance + 1e-5 * want.abs()).all())


class Operators(TorchDispatchMode):
    """Collects the magnitudes of the numbers that operators are given, and stops before any with a `refused` tag."""

    def __init__(self, *refused: torch.Tag) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.refused = {torch.Tag.nondeterministic_seeded, *refused}
        self.numbers: set[float] = set()

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.refused.intersection(function.tags):
            raise UnwatchableError(f"it calls {function}")
        self.numbers |= {abs(float(x)) for x in (*args, *(kwargs or {}).values()) if isinstance(x, (int, float))}
        return function(*args, **kwargs or {})
