"""The drop-in for `jax.lax.ragged_dot`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding
from jax.typing import ArrayLike, DTypeLike

from .._broadcast import text
from .._groups import FLOATS, check_axes
from ._arrays import Numbers, as_array, as_numbers, check_on_the_host
from ._context import current_options
from ._gemm import Gemm
from ._gemm_primitive import multiply
from ._labels import Operand
from ._shard import borders_of

_NAME = "ragged_dot"
_MOST_GROUPS = 65536
# The kernels multiply these types exactly and sum in float32, which meets every jax.lax.Precision too.
_ALGORITHMS = {"float16": "F16_F16_F32", "bfloat16": "BF16_BF16_F32", "float32": "F32_F32_F32"}


def ragged_dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    group_sizes: Numbers,
    precision: jax.lax.PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    group_offset: ArrayLike | None = None,
    out_sharding: NamedSharding | jax.P | None = None,
    **others: Any,
) -> jax.Array:
    """Replaces `jax.lax.ragged_dot`, and passes to that function the calls that raddle has no kernel for.

    Unlike JAX, it implements `group_offset`, and refuses sizes on the host that are negative or add up to more than the
    rows.

    Args:
        lhs, rhs: [T,K] and [G,K,N]. The kernels take float16, bfloat16 and float32, and one operand may be float32
            while the other is narrower.
        group_sizes: G counts of rows. With `group_offset` it may have more: those of all the groups in `lhs`.
        precision: The kernels meet every `Precision`, and the presets `F16_F16_F32`, `BF16_BF16_F32` and `F32_F32_F32`
            on operands of that type. None follows `jax.default_matmul_precision`.
        preferred_element_type: The result's type, of which the kernels take the same three.
        group_offset: One integer: the group that `rhs[0]` serves. The rows of groups that `rhs` lacks are zero.
        out_sharding: The result's sharding on Explicit mesh axes, which for the kernels must not be unreduced. By
            default it is that of the rows of `lhs` and the columns of `rhs`.
        others: Keywords of later releases of JAX.
    """
    x, w = as_array(_NAME, "lhs", lhs), as_array(_NAME, "rhs", rhs)
    groups = "group_sizes", group_sizes, "G"
    numbers = _integers("group_sizes", as_numbers(_NAME, groups)[1])
    is_plain = numbers.ndim == 1  # JAX also takes sizes for each row
    if is_plain or group_offset is not None:
        sizes = "group_sizes", numbers, "G" if group_offset is None else "E"
        check_axes(_NAME, [("lhs", x, "TK"), ("rhs", w, "GKN"), sizes])
        check_on_the_host(_NAME, groups, x.shape[0])
    if group_offset is not None:
        numbers = _own_borders(numbers, group_offset, x, w)

    dtype = _factors_type(x, w, precision)
    out_dtype = dtype if preferred_element_type is None else jnp.dtype(preferred_element_type)
    sharding = _as_type(out_sharding)
    has_kernel = (
        dtype is not None
        and jnp.dtype(out_dtype).name in FLOATS
        and is_plain
        and (jax.export.is_symbolic_dim(w.shape[0]) or w.shape[0] <= _MOST_GROUPS)
        and (sharding is None) == (out_sharding is None)
        and all(name == "reduction_order" and value is None for name, value in others.items())
    )
    if not has_kernel:
        if group_offset is not None:  # which JAX does not implement: the rows ahead become a group with zero weights
            w, numbers = jnp.pad(w, ((1, 0), (0, 0), (0, 0))), jnp.diff(numbers, prepend=0)
        return jax.lax.ragged_dot(x, w, numbers, precision, preferred_element_type, None, out_sharding, **others)

    a, b = (factor if factor.dtype == dtype else factor.astype(dtype) for factor in (x, w))
    operands = {"a": Operand(a, "tk"), "b": Operand(b, "gkn"), "numbers": Operand(numbers, ".")}
    gemm = Gemm(jnp.dtype(out_dtype), current_options(), kind="sizes" if group_offset is None else "borders")
    return multiply(gemm, operands, "tn", sharding)


def _factors_type(x: jax.Array, w: jax.Array, precision: Any) -> np.dtype[Any] | None:
    """The type in which a kernel multiplies as JAX would, if there is one."""
    names = {x.dtype.name, w.dtype.name}
    if not names <= set(FLOATS) or names == {"float16", "bfloat16"}:
        return None
    dtype = x.dtype if x.dtype.itemsize > w.dtype.itemsize else w.dtype
    if precision is None:
        precision = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    if isinstance(precision, jax.lax.DotAlgorithmPreset):
        precision = precision.name
    if precision is None or precision in ("DEFAULT", _ALGORITHMS[dtype.name]):
        return dtype
    is_pair = isinstance(precision, (list, tuple)) and len(precision) == 2
    try:
        for each in precision if is_pair else [precision]:
            jax.lax.Precision(each)
    except (TypeError, ValueError):
        return None
    return dtype


def _as_type(sharding: Any) -> NamedSharding | None:
    """As the type of a matrix holds it. None unless it divides a matrix over Explicit axes, and does nothing else."""
    is_named = isinstance(sharding, NamedSharding)
    spec = sharding.spec if is_named else sharding
    if not isinstance(spec, jax.P) or spec.unreduced or spec.reduced or len(spec) > 2:
        return None
    mesh = sharding.mesh.abstract_mesh if is_named else jax.sharding.get_abstract_mesh()
    if mesh.empty or not set(jax.tree.leaves(tuple(spec))) <= set(mesh.explicit_axes):
        return None
    return NamedSharding(mesh, jax.P(*spec, *[None] * (2 - len(spec))))


def _own_borders(sizes: jax.Array, group_offset: ArrayLike, x: jax.Array, w: jax.Array) -> jax.Array:
    """Of the groups that `w` serves."""
    first = _integers("group_offset", jnp.asarray(group_offset))
    if first.size != 1:
        raise ValueError(f"{_NAME}: group_offset is {text(first.shape)}, but it must have one element")
    if sizes.shape[0] < w.shape[0]:
        raise ValueError(
            f"{_NAME}: rhs is {text(w.shape)} and group_sizes is {text(sizes.shape)}, but each matrix needs a size"
        )
    if any(jax.typeof(sizes).sharding.spec):
        reshard: Callable[..., jax.Array] = jax.reshard
        sizes = reshard(sizes, jax.P())
    indices = jnp.clip(first.reshape(()) + jnp.arange(w.shape[0] + 1, dtype=first.dtype), 0, sizes.shape[0])
    return borders_of(sizes, "sizes", x.shape[0])[indices]


def _integers(name: str, array: jax.Array) -> jax.Array:
    """As one of the library's two types."""
    if not jnp.issubdtype(array.dtype, jnp.integer):
        raise TypeError(f"{_NAME}: {name} is {array.dtype}, but it must be of an integer type")
    if array.dtype in (jnp.uint32, jnp.uint64):
        array = jnp.minimum(array, np.iinfo(np.int32).max)
    return array if array.dtype in (jnp.int32, jnp.int64) else array.astype(jnp.int32)
