"""What surrounds a call: raddle's options, and its handlers in XLA."""

import contextlib
from collections.abc import Iterator

import jax

from .. import _native
from .._options import Options, updated

if jax.__version_info__ < (0, 10):
    raise ImportError(f"raddle.jax needs JAX 0.10 or later, but this is {jax.__version__}")
if not hasattr(_native, "xla_handlers"):
    raise ImportError("raddle was built without jaxlib, which has XLA's headers: install jax, then raddle again")
for _target, _platform, _handler in _native.xla_handlers():
    jax.ffi.register_ffi_target(_target, _handler, platform=_platform)

# Part of the key of jit's cache, so a function traced under other options is traced again.
_current = jax.make_user_context(None)


def current_options() -> Options:
    return _current.value or Options()


@contextlib.contextmanager
def options(
    *,
    batch_invariant: bool | None = None,
    sm_limit: int | None = None,
    kernel: str | None = None,
    allow_tf32: bool | None = None,
) -> Iterator[None]:
    """Sets how this thread's calls in the block run, jitted ones and derivatives included.

    Args:
        batch_invariant: Make a row's bits depend neither on the other rows nor on `sm_limit`.
        sm_limit: Occupy at most this many SMs; 0 is all.
        kernel: Choose among the kernels whose names match; "" is all.
        allow_tf32: Round float32 operands to tf32 and use the tensor cores.

    None keeps the setting of the enclosing block.
    """
    with _current(updated(current_options(), batch_invariant, sm_limit, kernel, allow_tf32)):
        yield
