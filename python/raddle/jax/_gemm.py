"""The dense or grouped GEMM of float or int8 factors, on one device's shards.

Its operands are "a" and "b", and any of "numbers", "c", "bias", "alpha", "beta" and "extra_0" on. The result's last but
one label is a's, and its last is b's. The other labels of the factors say which way each is stored, and what is summed.
In a grouped GEMM "t" is the rows that the groups divide and "g" is the groups, which either b or the result has.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._broadcast import flattened
from .._options import Options
from ._expression import Expression
from ._labels import Operand, Operands, batch_of, extents_of
from ._shard import Shard, looped

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "relu": lambda x: jnp.maximum(x, 0),
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "silu": jax.nn.silu,
}
FLOAT32 = np.dtype(np.float32)

_LONGEST_INT32_SUM = 2**17 - 1  # of int8 products, which no input can make overflow


class Gemm(NamedTuple):
    out_dtype: np.dtype[Any]
    options: Options
    alpha: float | None = 1.0  # None where it is an operand
    beta: float | None = 0.0
    activation: str | None = None
    expression: Expression | None = None
    kind: str | None = None  # of the groups' numbers: "sizes", "offsets" or "borders"
    rounds_cotangent: bool = False  # to the factors' type, whose range it is known to have

    @property
    def sum_dtype(self) -> np.dtype[Any]:
        """In which a float result is summed and scaled."""
        return self.out_dtype if self.out_dtype == jnp.float64 else FLOAT32

    def whole(self, operands: Operands) -> str:
        if self.out_dtype != jnp.int32:
            return "k" if self.kind and self.expression else ""
        # The kernels saturate an int32 result, and a sum of shards would wrap around.
        length = extents_of([operands["a"]])["k"]
        is_safe = len(operands) == 2 and self.alpha == 1 and isinstance(length, int) and length <= _LONGEST_INT32_SUM
        return "" if is_safe else "k"

    def run(self, shard: Shard, operands: Operands, labels: Sequence[str]) -> list[jax.Array]:
        [result] = labels
        summed = {label for x in operands.values() for label in x.labels} - {*result, "."}
        unbatched = (
            operands if self.kind else ("alpha", "beta")
        )  # a launch has one of each, and the groups as its batch
        sums_in_loop = any(label in summed for name, x in operands.items() if name in unbatched for label in x.batch)
        is_partial = sums_in_loop or bool(shard.axes(summed - {"g"}))  # a row has one group, so that sum is exact

        def multiply(gemm: Gemm, given: Operands) -> jax.Array:
            each = functools.partial(gemm._grouped if self.kind else gemm._dense, shard)
            return looped(each, given, result, unbatched)[0]

        if not is_partial:
            return [shard.sum(multiply(self, operands), summed)]
        wide = self._replace(out_dtype=self.out_dtype if self.out_dtype == jnp.int32 else self.sum_dtype)
        if self.kind:
            once = {name: x._replace(array=shard.once(x.array, "k")) for name, x in operands.items() if name == "bias"}
            return [shard.sum(multiply(wide, {**operands, **once}), summed).astype(self.out_dtype)]

        linear = {name: x for name, x in operands.items() if name in ("a", "b", "alpha")}
        partial = multiply(wide._replace(beta=0.0, activation=None, expression=None), linear)
        total = self._epilogue(shard.sum(partial, summed), operands, result)
        if self.expression is None:
            return [total.astype(self.out_dtype)]
        # Only a kernel can apply an expression: that of a GEMM with nothing to sum, and the total as its C.
        rest = {name: x for name, x in operands.items() if name.startswith("extra")}
        empty = {name: _without_summed_axis(operands[name]) for name in ("a", "b")}
        last = self._replace(alpha=1.0, beta=1.0, activation=None)
        return [multiply(last, {**empty, "c": Operand(total, result), **rest})]

    def scalar(self, name: str, operands: Operands, batch: str) -> Any:
        """alpha or beta, in a shape that broadcasts to a result with these batch labels."""
        return scalar_for(operands[name], batch) if name in operands else getattr(self, name)

    def _epilogue(self, total: jax.Array, operands: Operands, result: str) -> jax.Array:
        """What the kernel does after alpha."""
        batch = batch_of(result)
        if "c" in operands:
            beta = self.scalar("beta", operands, batch)
            total = total + jnp.where(beta == 0, 0, beta * operands["c"].aligned(batch).astype(total.dtype))
        if "bias" in operands:
            total = total + operands["bias"].aligned(batch).astype(total.dtype)
        total = total if self.activation is None else ACTIVATIONS[self.activation](total)
        extents = extents_of(operands.values())
        return jnp.broadcast_to(total, [extents[label] for label in result])

    def _dense(self, shard: Shard, operands: Operands, result: str) -> list[jax.Array]:
        extents = extents_of(operands.values())
        batch = "".join([label for label in batch_of(result) if label in extents])
        *batch_shape, m, n = shape = [extents[label] for label in batch + result[-2:]]
        a, b = _with_one_summed_axis(operands["a"], result), _with_one_summed_axis(operands["b"], result)
        inputs = {
            name: flattened(x.aligned(batch), tuple(batch_shape), jnp.broadcast_to) if x.shape else x.array
            for name, x in {**operands, "a": a, "b": b}.items()
        }
        flat = (math.prod(batch_shape), m, n) if any(x.ndim == 3 for x in inputs.values()) else (m, n)
        product = self._launch(shard, "raddle_matmul", inputs, (a.labels, b.labels, result), flat).reshape(shape)
        return [Operand(product, batch + result[-2:]).aligned(batch_of(result))]

    def _grouped(self, shard: Shard, operands: Operands, result: str) -> list[jax.Array]:
        extents = extents_of(operands.values())
        numbers, kind = shard.groups(operands["numbers"].array, str(self.kind), extents["t"])
        extents["g"] = numbers.shape[0] - (1 if kind == "borders" else 0)
        inputs = {name: x.array for name, x in operands.items()} | {"numbers": numbers}
        labels, shape = (operands["a"].labels, operands["b"].labels, result), [extents[label] for label in result]
        return [self._replace(kind=kind)._launch(shard, "raddle_grouped", inputs, labels, shape)]

    def _launch(
        self, shard: Shard, target: str, inputs: dict[str, jax.Array], labels: Sequence[str], shape: Sequence[int]
    ) -> jax.Array:
        a, b, result = labels
        return shard.launch(
            target,
            inputs,
            [jax.ShapeDtypeStruct(shape, self.out_dtype)],
            self.options,
            transpose_a=a[-2] != result[-2],
            transpose_b=b[-1] != result[-1],
            alpha_value=self.alpha,
            beta_value=self.beta,
            activation=self.activation,
            kind=self.kind,
            **({} if self.expression is None else self.expression.attributes()),
        )[0]


def scalar_for(x: Operand, batch: str) -> jax.Array:
    return jnp.expand_dims(x.aligned(batch), (-2, -1)) if x.batch else x.array


def _with_one_summed_axis(factor: Operand, result: str) -> Operand:
    """Merges the batch axes that the result lacks into the summed axis. That copies unless it is the factor's rows."""
    array, labels = factor
    merged = [label for label in factor.batch if label not in result]
    if not merged:
        return factor
    kept = [label for label in factor.batch if label in result]
    free, summed = (labels[-2], labels[-1]) if labels[-2] in result else (labels[-1], labels[-2])
    extents = extents_of([factor])
    length = math.prod(extents[label] for label in (*merged, summed))
    ordered = array.transpose([labels.index(label) for label in (*kept, *merged, summed, free)])
    shape = (*[extents[label] for label in kept], length, extents[free])
    return Operand(ordered.reshape(shape), "".join(kept) + summed + free)


def _without_summed_axis(factor: Operand) -> Operand:
    return factor._replace(array=jax.lax.slice_in_dim(factor.array, 0, 0, axis=factor.labels.index("k")))
