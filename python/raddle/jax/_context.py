"""`options`, which follows the asyncio task as well as the thread, and is a part of the key of jit's caches."""

import contextlib
import contextvars
import dataclasses
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.extend import source_info_util

from .._options import Options, updated
from . import _internals

_DEFAULTS = Options()


@dataclasses.dataclass
class _Block:
    """A task or thread that starts in a block gets a copy of its context, which can outlive the block."""

    options: Options
    outer: "_Block | None"
    thread: int | None  # None once the block has ended


class _Thread(threading.local):
    open_blocks = 0  # of all its tasks


_innermost = contextvars.ContextVar[_Block | None]("raddle.jax.options", default=None)
_thread = _Thread()
_jit_key = jax.make_user_context(None)


def current_options() -> Options:
    block = _innermost.get()
    while block is not None and block.thread != threading.get_ident():
        block = block.outer
    return _DEFAULTS if block is None else block.options


class _Key:
    """Stands in jit's cache keys for the options of the task that makes the call.

    JAX keeps this part of the key for each thread, and nothing tells it when the event loop switches tasks. But a
    look-up hashes the key at once, in the calling task. A _Key takes its value then, and leaves a new one for the next.
    """

    @functools.cached_property
    def value(self) -> Options | None:
        """None is the key outside all blocks, so the default options share what was compiled there."""
        _renew_key()
        options = current_options()
        return None if options == _DEFAULTS else options

    def __hash__(self) -> int:
        return hash(self.value)

    def __eq__(self, other: object) -> bool:
        return self.value == (other.value if isinstance(other, _Key) else other)


def _renew_key() -> None:
    # Tasks' blocks end in any order, so the value that JAX would restore on exit can be another task's.
    _jit_key(_Key() if _thread.open_blocks else None).__enter__()


@contextlib.contextmanager
def _block(options: Options) -> Iterator[None]:
    block = _Block(options, _innermost.get(), threading.get_ident())
    _innermost.set(block)
    _thread.open_blocks += 1
    _renew_key()
    try:
        yield
    finally:
        if block.thread == threading.get_ident():  # a generator may be closed by another thread
            _thread.open_blocks -= 1
            _renew_key()
        block.thread = None
        if _innermost.get() is block:
            _innermost.set(block.outer)


@contextlib.contextmanager
def options(
    *,
    batch_invariant: bool | None = None,
    sm_limit: int | None = None,
    kernel: str | None = None,
    allow_tf32: bool | None = None,
) -> Iterator[None]:
    """Sets how the calls of this thread or asyncio task in the block run, jitted ones and derivatives included.

    Blocks nest, and None keeps the setting of the enclosing block. A task that starts in the block has its options
    until the block ends. A jitted function is traced again for other options.

    A call's options also hold in `jax.checkpoint`'s recomputation, and in your own `custom_vjp`, `custom_jvp` and
    `custom_vmap` rules. JAX has no hook for those, so importing `raddle.jax` wraps the `__call__` of the three classes.

    Args:
        batch_invariant: Make a row's bits depend neither on the other rows nor on `sm_limit`. It is off by default.
        sm_limit: Occupy at most this many SMs, or on the CPU this many threads. The default, 0, is all.
        kernel: Choose among the kernels whose names match this pattern, in the backward pass too. The default, "", is
            all. `raddle kernels` lists the names, which change between releases.
        allow_tf32: Round float32 operands to tf32, which is faster. It is off by default, whatever JAX's own setting
            is.
    """
    with _block(updated(current_options(), batch_invariant, sm_limit, kernel, allow_tf32)):
        yield


def _under_current_options(rule: Callable[..., Any]) -> Callable[..., Any]:
    captured = current_options()

    @functools.wraps(rule)
    def run(*arguments: Any, **keywords: Any) -> Any:
        with contextlib.nullcontext() if current_options() == captured else _block(captured):
            return rule(*arguments, **keywords)

    return run


_internals.wrap_custom_rules(_under_current_options)
# JAX's errors, profiles and lists of residuals name the user's innermost line, which these wrappers would hide.
source_info_util.register_exclusion(os.path.dirname(__file__) + os.sep)
