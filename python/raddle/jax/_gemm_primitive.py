"""The GEMM's primitive and its derivatives. A factor's gradient is a GEMM whose result has that factor's labels."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad
from jax.sharding import NamedSharding

from .._expression import no_derivative
from ._gemm import ACTIVATIONS, FLOAT32, Gemm, scalar_for
from ._labels import Operand, Operands, extents_of
from ._primitive import Call, bind, define, explicit_sharding, is_zero, zero_tangent


def multiply(gemm: Gemm, operands: Operands, result: str, sharding: NamedSharding | None = None) -> jax.Array:
    return bind(_grouped if gemm.kind else _matmul, gemm, operands, result, sharding=sharding)[0]


def _refuse_an_expression(gemm: Gemm) -> None:
    if gemm.expression is not None:
        raise no_derivative("grouped_matmul" if gemm.kind else "matmul", "jax.lax.stop_gradient on its inputs")


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, call: Call) -> tuple[list[jax.Array], list[Any]]:
    gemm, operands, [labels] = call.operation, call.operands(primals), call.results
    _refuse_an_expression(gemm)
    result = multiply(gemm, operands, labels, call.sharding)
    unread = ("c",) if gemm.beta == 0 else ()
    moving = {name: x for name, x in call.operands(tangents).items() if not is_zero(x.array) and name not in unread}
    if not moving or not jnp.issubdtype(result.dtype, jnp.floating):
        return [result], [zero_tangent(result)]

    # The argument of gelu or silu, and so its tangent, can be beyond float16 where the result is not.
    is_smooth = gemm.activation in ("gelu", "silu")
    linear = gemm._replace(activation=None)
    if is_smooth and result.dtype == jnp.float16:
        linear = linear._replace(out_dtype=FLOAT32, rounds_cotangent=True)
    sharding = explicit_sharding(jax.typeof(result))
    terms = [_share(name, x, linear, operands, Operand(result, labels)) for name, x in moving.items()]
    tangent = functools.reduce(jnp.add, [_stretched(x.astype(gemm.sum_dtype), result.shape, sharding) for x in terms])
    if gemm.activation == "relu":
        tangent = jnp.where(result <= 0, 0, tangent)
    elif is_smooth:  # the kernel never stored the argument
        argument = multiply(linear, operands, labels, sharding).astype(gemm.sum_dtype)
        tangent *= jax.jvp(ACTIVATIONS[gemm.activation], (argument,), (jnp.ones_like(argument),))[1]
    return [result], [tangent.astype(result.dtype)]


def _share(name: str, tangent: Operand, gemm: Gemm, operands: Operands, result: Operand) -> jax.Array:
    """One input's share of the tangent of the activation's argument. It broadcasts to the result."""
    batch, wide = result.batch, gemm.sum_dtype
    linear = {key: x for key, x in operands.items() if key in ("a", "b", "numbers", "alpha")}

    def times(factors: Operands, **changes: Any) -> jax.Array:
        present = extents_of(factors.values())
        kept = [axis for axis, label in enumerate(result.labels) if label in present or label not in batch]
        labels = "".join([result.labels[axis] for axis in kept])
        sharding = explicit_sharding(jax.typeof(result.array))
        if sharding is not None:
            sharding = sharding.update(spec=jax.P(*[sharding.spec.partitions[axis] for axis in kept]))
        product = multiply(gemm._replace(beta=0.0, **changes), factors, labels, sharding)
        aligned: jax.Array = Operand(product, labels).aligned(batch)
        return aligned

    def grouped_bias() -> jax.Array:
        """A bias is a weight of one row, times ones. One that the groups share has its gradient summed in float32."""
        extents, rows = extents_of(operands.values()), tangent.array
        if len(tangent.shape) == 1:
            shape = (*rows.shape[:-1], extents["g"], rows.shape[-1])
            rows = jnp.broadcast_to(rows.astype(FLOAT32)[..., None, :], shape)
        ones = Operand(jnp.ones((extents["t"], 1), rows.dtype), "tk")
        return times({**linear, "a": ones, "b": Operand(rows[..., None, :], tangent.batch + "gkn")})

    shares: dict[str, Callable[[], jax.Array]] = {
        "a": lambda: times({**linear, "a": tangent}),
        "b": lambda: times({**linear, "b": tangent}),
        "c": lambda: gemm.scalar("beta", operands, batch) * tangent.aligned(batch).astype(wide),
        "bias": grouped_bias if gemm.kind else lambda: tangent.aligned(batch),
        "alpha": lambda: (
            scalar_for(tangent, batch) * times({"a": linear["a"], "b": linear["b"]}, alpha=1.0, out_dtype=wide)
        ),
        "beta": lambda: scalar_for(tangent, batch) * operands["c"].aligned(batch).astype(wide),
    }
    return shares[name]()


def _stretched(x: jax.Array, shape: Sequence[int], sharding: NamedSharding | None) -> jax.Array:
    return jax.lax.broadcast_in_dim(x, shape, range(len(shape)), out_sharding=sharding)


def _transpose(cotangents: Sequence[Any], *values: Any, call: Call) -> list[jax.Array | None]:
    gemm, operands, [labels] = call.operation, call.operands(values), call.results
    _refuse_an_expression(gemm)
    unknown = [name for name, x in operands.items() if ad.is_undefined_primal(x.array)]
    if unknown not in (["a"], ["b"]) or "c" in operands or "bias" in operands or gemm.activation:
        name = "grouped_matmul" if gemm.kind else "matmul"
        raise ValueError(f"{name}: only a product without c, bias or activation is linear, and only in one factor")
    if isinstance(cotangents[0], ad.Zero):
        return [None] * len(values)

    wanted, other = operands.pop(unknown[0]), operands.pop("b" if unknown == ["a"] else "a")
    aval, options = wanted.array.aval, gemm.options
    dtype = other.array.dtype  # both factors of a GEMM must have one type
    if dtype == jnp.float16 != cotangents[0].dtype and not gemm.rounds_cotangent:
        dtype, options = FLOAT32, options._replace(allow_tf32=True)  # float16's precision with float32's range
    a, b = Operand(cotangents[0].astype(dtype), labels), other._replace(array=other.array.astype(dtype))
    if wanted.labels[-2] not in a.labels[-2:]:
        a, b = b, a
    inner = Gemm(aval.dtype, options, gemm.alpha, kind=gemm.kind)
    gradient = multiply(inner, {"a": a, "b": b, **operands}, wanted.labels, explicit_sharding(aval))
    return [gradient if name in unknown else None for name in call.names]


_matmul = define("raddle_matmul", _jvp, _transpose, is_gemm=True)
_grouped = define("raddle_grouped", _jvp, _transpose, is_gemm=True)
