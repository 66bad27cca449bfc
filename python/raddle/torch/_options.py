"""The options that hold for a call: those of its asyncio task or thread, or of the forward pass that it recomputes."""

import contextlib
import contextvars
import dataclasses
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.utils.checkpoint

from .._options import Options, updated

_DEFAULT = Options()

# Bound to names once, because every eager call asks them.
_backward_pass = torch._C._current_graph_task_id  # -1 outside one
_running_node = torch._C._current_autograd_node
_allows_tangents = torch._C._is_fwd_grad_enabled  # not in an autograd.Function's forward, nor in inference mode
_is_inference = torch.is_inference_mode_enabled


@dataclasses.dataclass(slots=True)
class _Block:
    options: Options
    outer: "_Block | None"
    backward_pass: int
    is_open: bool = True  # a task that began in the block still has it in its context after it has ended


_innermost: contextvars.ContextVar[_Block | None] = contextvars.ContextVar("raddle.torch.options", default=None)


@contextlib.contextmanager
def options(
    *,
    batch_invariant: bool | None = None,
    sm_limit: int | None = None,
    kernel: str | None = None,
    allow_tf32: bool | None = None,
) -> Iterator[None]:
    """Sets how the calls in the block run. So do their backward passes and recomputations, wherever those run.

    Blocks nest, and None keeps the setting of the enclosing block. Options belong to the thread or asyncio task that
    enters the block. A task that starts in the block has them until the block ends. A block around only the backward
    pass changes nothing. A compiled function is compiled again for other options.

    PyTorch has no hook for a checkpoint's recomputation. So importing `raddle.torch` wraps the constructor of its
    non-reentrant regions, and the `setup_context` of an `autograd.Function` that calls raddle in a block is wrapped
    too.

    Args:
        batch_invariant: Make a row's bits depend neither on the other rows nor on `sm_limit`. It is off by default.
        sm_limit: Occupy at most this many SMs, or on the CPU this many threads. The default, 0, is all.
        kernel: Choose among the kernels whose names match this pattern, in the backward pass too. The default, "", is
            all. `raddle kernels` lists the names, which change between releases. In a fused layer, the pattern holds
            for those GEMMs that have such a kernel, and is an error if none has.
        allow_tf32: Round float32 operands to tf32, which is faster. It is off by default, whatever PyTorch's own
            setting is.
    """
    outer = current.options
    inner = updated(outer, batch_invariant, sm_limit, kernel, allow_tf32)
    if torch.compiler.is_dynamo_compiling():
        current.options = inner
        try:
            yield
        finally:
            current.options = outer
    else:
        with _opened(inner):
            yield


@contextlib.contextmanager
def _opened(settings: Options) -> Iterator[None]:
    _note_for_backward(_resolve())
    block = _Block(settings, _open_block(), _backward_pass())
    _innermost.set(block)
    try:
        yield
    finally:
        block.is_open = False
        _innermost.set(_open_block())  # not reset(): generators may end their blocks in any order


def _open_block() -> _Block | None:
    block = _innermost.get()
    while block is not None and not block.is_open:
        block = block.outer
    return block


def _resolve(_: object = None) -> Options:
    """A block around `backward()` does not reach into it: what runs there follows its own forward pass."""
    block = _innermost.get() and _open_block()
    backward_pass = _backward_pass()
    if block is not None and block.backward_pass == backward_pass:
        settings = block.options
    elif backward_pass < 0:
        return _DEFAULT
    else:
        settings = getattr(_running_node(), "_raddle_options", _DEFAULT)
    if settings is not _DEFAULT:
        _note_for_backward(settings)
    return settings


def _note_for_backward(settings: Options) -> None:
    """Gives the options to each autograd.Function whose forward is running, unless it has some already.

    Reentrant checkpoints, PyTorch's and other libraries', are such functions, and call raddle again in their backward.
    """
    if _allows_tangents() or _is_inference():
        return
    frame: types.FrameType | None = sys._getframe()
    while frame is not None:
        code = frame.f_code
        if code.co_name == "forward" and _belongs_to_a_function(code):
            ctx = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount > 0 else None
            if isinstance(ctx, torch.autograd.function.FunctionCtx):
                vars(ctx).setdefault("_raddle_options", settings)
            else:
                for function in _functions_of(code):
                    _note_in_setup_context(function)
        frame = frame.f_back


def _functions_of(forward: types.CodeType, base: type = torch.autograd.Function) -> Iterator[type]:
    function: Any
    for function in base.__subclasses__():
        if getattr(inspect.unwrap(function.forward), "__code__", None) is forward:
            yield function
        yield from _functions_of(forward, function)


@functools.lru_cache(maxsize=1024)
def _belongs_to_a_function(forward: types.CodeType) -> bool:
    """Only a method needs the search. To read a module's locals would keep its activations alive."""
    return forward.co_varnames[:1] != ("self",) or any(_functions_of(forward))


def _note_in_setup_context(function: Any) -> None:
    """A function that has this method sees its context only there, just after its forward."""
    setup_context = function.setup_context
    if setup_context is torch.autograd.Function.setup_context or hasattr(setup_context, "_notes_options"):
        return

    def noting(ctx: Any, inputs: Any, output: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            ctx._raddle_options = _resolve()
        return setup_context(ctx, inputs, output)

    vars(noting)["_notes_options"] = True
    function.setup_context = staticmethod(noting)


def _bind_to_checkpoints() -> None:
    """PyTorch restores its own state for a non-reentrant recomputation, but has no hook for another library's."""
    region: Any = torch.utils.checkpoint._CheckpointFrame
    initialise = region.__init__

    @functools.wraps(initialise)
    def initialise_with_options(self: Any, recompute_fn: Callable[..., Any], *others: Any, **keywords: Any) -> None:
        initialise(self, _opened(_resolve())(recompute_fn), *others, **keywords)

    region.__init__ = initialise_with_options


class _Current(types.ModuleType):
    """torch.compile cannot trace a context variable, but it reads a module's attribute as it is, and guards on it."""

    def _restore(self, settings: Options) -> None:
        """A compiled function repeats the last assignment of its trace, which is the end of a block."""
        if settings != _resolve():
            raise RuntimeError("options: a compiled function ends inside the block; open the block around its call")

    options = property(_resolve, _restore)


current = _Current(__name__ + ".current")
_bind_to_checkpoints()
