"""What raddle's primitives share: taking arrays, calling XLA's handlers, and their registration."""

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray, Tracer
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

from .._arguments import TYPE_NAMES
from .._broadcast import Shape, text
from .._options import Options

Rule = Callable[..., Any]
LIBRARY_TYPES = TYPE_NAMES | {"int64": "i64"}  # the groups' numbers may be int64


def as_array(operation: str, name: str, value: object) -> jax.Array:
    if not isinstance(value, (jax.Array, np.ndarray, np.generic)):
        raise TypeError(f"{operation}: {name} is a {type(value).__name__}, but it must be an array")
    return jnp.asarray(value)


def as_scalar(operation: str, name: str, value: object) -> float | jax.Array:
    if isinstance(value, numbers.Real):
        return float(value)
    if not isinstance(value, (jax.Array, np.ndarray, np.generic)) or jnp.iscomplexobj(value):
        raise TypeError(f"{operation}: {name} is {value!r}, but it must be a real number or an array that holds one")
    if value.size != 1:
        raise ValueError(f"{operation}: {name} is {text(value.shape)}, but it must have one element")
    return jnp.asarray(value, jnp.float32).reshape(())


def varying_alike(arrays: list[jax.Array]) -> list[jax.Array]:
    """Under shard_map, marks each as varying over the mesh axes that any does, which makes its gradient a psum."""
    varying = [jax.typeof(x).manual_axis_type.varying for x in arrays]
    missing = [tuple(sorted(frozenset().union(*varying) - own)) for own in varying]
    return [jax.lax.pcast(x, axes, to="varying") if axes else x for x, axes in zip(arrays, missing, strict=True)]


def is_symbolic(avals: Sequence[Any]) -> bool:
    return any(jax.export.is_symbolic_dim(extent) for x in avals for extent in x.shape)


def result_aval(first_input: Any, shape: Shape, dtype: np.dtype[Any]) -> ShapedArray:
    whole = first_input.sharding.update(spec=jax.P(*[None] * len(shape)))
    return ShapedArray(shape, dtype, sharding=whole, manual_axis_type=first_input.manual_axis_type)


def call_handler(
    target: str,
    arrays: Sequence[jax.Array],
    results: jax.ShapeDtypeStruct | list[jax.ShapeDtypeStruct],
    options: Options,
    *,
    fills_last: bool = False,
    **attributes: Any,
) -> Any:
    """With `fills_last`, the first result starts as the last array. Under vmap there is a launch for each element."""

    def row_major(x: Any) -> tuple[int, ...]:  # which the handlers assume
        return tuple(range(x.ndim))

    call = jax.ffi.ffi_call(
        target,
        results,
        vmap_method="sequential",
        input_layouts=[row_major(x) for x in arrays],
        output_layouts=[row_major(x) for x in results] if isinstance(results, list) else row_major(results),
        input_output_aliases={len(arrays) - 1: 0} if fills_last else None,
    )
    return call(*arrays, **attributes, **{**options._asdict(), "sm_limit": np.int32(options.sm_limit)})


def without_derivative(operation: str, run: Rule, arrays: Sequence[jax.Array]) -> Any:
    """Returns `run(arrays)`. JAX would refuse its derivative too, but in the name of a handler and without a remedy."""
    if not any(isinstance(x, Tracer) for x in arrays):
        return run(arrays)

    def refuse(*_: Any) -> NoReturn:
        raise ValueError(
            f"{operation}: a derivative is wanted, but it has none; use jax.lax.stop_gradient on its inputs, or give "
            "your layer a jax.custom_vjp"
        )

    guarded = jax.custom_jvp(lambda arrays: run(arrays))  # it would trace the keywords of a partial
    guarded.defjvp(refuse)
    return guarded(arrays)


def map_each(run: Rule, values: Sequence[jax.Array], axes: Sequence[int | None]) -> jax.Array:
    """For vmap: a call for each element. The result's first axis is the mapped one."""
    batched = {index: jnp.moveaxis(values[index], axis, 0) for index, axis in enumerate(axes) if axis is not None}
    result: jax.Array = jax.lax.map(lambda row: run(*[row.get(index, x) for index, x in enumerate(values)]), batched)
    return result


def register(primitive: Primitive, abstract_eval: Rule, lower: Rule, jvp: Rule, transpose: Rule, batch: Rule) -> None:
    primitive.def_impl(functools.partial(xla.apply_primitive, primitive))
    primitive.def_abstract_eval(abstract_eval)
    for platform in ("cpu", "cuda"):
        mlir.register_lowering(primitive, functools.partial(lower, on_gpu=platform == "cuda"), platform=platform)
    ad.primitive_jvps[primitive] = jvp
    ad.primitive_transposes[primitive] = transpose
    batching.primitive_batchers[primitive] = batch
