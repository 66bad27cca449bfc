"""Calls of the native handlers, on arrays that are on one device."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .. import _native
from .._arguments import TYPE_NAMES
from .._options import Options
from . import _internals

if not hasattr(_native, "xla_handlers"):
    raise ImportError("raddle was built without jaxlib, which has XLA's headers: install jax, then raddle again")
for _target, _platform, _handler in _native.xla_handlers():
    jax.ffi.register_ffi_target(_target, _handler, platform=_platform)
    _internals.allow_export([_target])

Attribute = int | float | str | tuple[int, ...]

_LIBRARY_TYPES = TYPE_NAMES | {"int64": "i64", "float8_e4m3fn": "e4m3", "float8_e5m2": "e5m2"}


class Launcher(NamedTuple):
    """Without a platform, a call is checked and gives zeros. That is for tracing, which does not know the device."""

    platform: str = ""
    device: int | None = None  # the one to plan for; None if the call will run elsewhere

    def __call__(
        self,
        target: str,
        inputs: Mapping[str, jax.Array],
        results: Sequence[jax.ShapeDtypeStruct],
        options: Options,
        **given: Attribute | None,
    ) -> list[jax.Array]:
        """The first result starts as the input "zeros", if there is one. Attributes that are None are left out."""
        indices = {name: index for index, name in enumerate(inputs)}
        attributes = {name: x for name, x in (given | options._asdict() | indices).items() if x is not None}
        buffers = list(inputs.values()), results
        if not self.platform:
            _check(target, *buffers, attributes)
            return [jnp.zeros(x.shape, x.dtype) for x in results]

        workspace_bytes = (
            None if self.device is None else _plan(target, *buffers, attributes, self.platform, self.device)
        )
        # XLA refuses to put a call that launches nothing in a CUDA graph.
        if self.platform == "cuda" and (workspace_bytes is None or math.prod(results[0].shape) == 0):
            target += "_unplanned"
        workspace = [jax.ShapeDtypeStruct((workspace_bytes,), jnp.uint8)] if workspace_bytes else []
        aliases = {indices["zeros"]: 0} if "zeros" in indices else None
        call = jax.ffi.ffi_call(target, [*results, *workspace], input_output_aliases=aliases)  # all row-major
        typed = {name: _typed(x) for name, x in (attributes | {"has_workspace": bool(workspace)}).items()}
        return list(call(*inputs.values(), **typed))[: len(results)]


def _check(target: str, inputs: Sequence[Any], results: Sequence[Any], attributes: dict[str, Attribute]) -> None:
    """Symbolic extents are planned as 1, which leaves only the checks on types meaningful."""
    is_symbolic = any(jax.export.is_symbolic_dim(extent) for x in (*inputs, *results) for extent in x.shape)
    with contextlib.suppress(ValueError) if is_symbolic else contextlib.nullcontext():
        _plan(target, inputs, results, attributes, "", 0)


def _plan(
    target: str,
    inputs: Sequence[Any],
    results: Sequence[Any],
    attributes: dict[str, Attribute],
    platform: str,
    index: int,
) -> int:
    def described(x: Any) -> tuple[str, tuple[int, ...]]:
        return _LIBRARY_TYPES[x.dtype.name], tuple(1 if jax.export.is_symbolic_dim(n) else n for n in x.shape)

    if target == "raddle_permute":
        return 0
    return _native.xla_plan(target, [*map(described, inputs)], [*map(described, results)], attributes, platform, index)


def _typed(attribute: Attribute) -> Any:
    if isinstance(attribute, tuple):
        return np.array(attribute, np.int32)
    if isinstance(attribute, str):
        return attribute
    return np.float64(attribute) if isinstance(attribute, float) else np.int32(attribute)
