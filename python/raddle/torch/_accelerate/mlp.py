"""Recognises a gated MLP by what its forward pass computes, and runs it as one call."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.fx._symbolic_trace import is_fx_symbolic_tracing

from .._context import PLAIN, is_unobserved
from .._mlp import gated_mlp
from .._moe_unfused import Gate
from .._packed.modules import PackedLinear
from .._packed.weight import PackedWeight
from .._probing.circumstances import ValuesOnly, as_under_autocast
from .._probing.findings import finding_of
from .._probing.gates import find_gate
from .._probing.hooks import has_foreign_hooks, is_hooked
from .._probing.probes import Operators
from .._probing.reads import Given, Reader, self_contained
from . import fp8
from .layers import AcceleratedLinear, can_fuse
from .swapping import Swapped

# The children that hold the gate, up and down projections, and the width. If the first two are one, its weight has two
# halves, and the last field says whether the gate is the second.
Roles = tuple[str, str, str, int, bool]


class Verdict(NamedTuple):
    gate: Gate | None
    refusal: str  # why there is none


class GatedMLP(Swapped):
    """Whatever may have come since `accelerate`, such as a hook or an adapter, is checked in each call."""

    _raddle_roles: Roles | None = None  # in a module that was built from this class

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        if len(arguments) == 1 and not keywords and self._raddle_roles is not None:
            result = _fused(self, self._raddle_roles, arguments[0])
            if result is not None:
                return result
        return super().forward(*arguments, **keywords)

    def _raddle_role(self) -> str:
        return "gated_mlp"


def _fused(module: GatedMLP, roles: Roles, x: Tensor) -> Tensor | None:
    """Decoding is bound by the host, so the checks that `gated_mlp` makes itself are not repeated."""
    gate_name, up_name, down_name, width, is_gate_second = roles
    children = module._modules
    gate, up, down = _weight(children, gate_name), _weight(children, up_name), _weight(children, down_name)
    if type(x) not in PLAIN or gate is None or up is None or down is None or down.shape[-1] != width:
        return None
    if has_foreign_hooks() or not (
        is_unobserved() or can_fuse(x, *[w for w in (gate, up, down) if isinstance(w, Tensor)])
    ):
        return None
    if is_fx_symbolic_tracing():  # of a constant input, whose result would become a constant too
        return None
    (found, _), holds = finding_of(module, module._raddle_class.forward, roles, _probe)
    if found is None or not holds:
        return None
    if gate_name == up_name:
        if isinstance(gate, PackedWeight):  # which has no halves
            return None
        first, second = gate.chunk(2)
        gate, up = (second, first) if is_gate_second else (first, second)
    recipe = module._raddle_recipe
    if recipe is not None and (PackedWeight in (type(gate), type(up), type(down)) or not fp8.is_faster(x, down)):
        recipe = None
    activation: Any = found.activation
    try:
        return gated_mlp(x, gate, up, down, activation=activation, alpha=found.alpha, limit=found.limit, recipe=recipe)
    except (TypeError, ValueError):  # such as float64, which the module takes, or a shape that it refuses in its words
        return None


def _weight(children: dict[str, Any], name: str) -> Any:
    """A plain tensor, a PackedWeight, or None."""
    child: Any = children.get(name)
    if obstacle(child):
        return None
    weight = child._parameters.get("weight")
    if weight is None and isinstance(child, PackedLinear):
        return child._raddle_packed("weight")
    return weight if type(weight) in PLAIN else None


def obstacle(child: Any) -> str:
    """Why a projection cannot be fused with the others, or nothing."""
    mixin = type(child).__bases__[0]
    if mixin is not PackedLinear and (mixin is not AcceleratedLinear or child.recipe is not None):
        return "is not a plain linear layer"
    if is_hooked(child):
        return "has a hook"
    parameters = child._parameters
    if ("packed_weight" if mixin is PackedLinear else "weight") not in parameters or "bias" not in parameters:
        return "does not hold its own parameters"
    return "" if parameters["bias"] is None else "has a bias"


def candidates(module: nn.Module) -> list[Roles]:
    """Every way in which the shapes of its linear children fit a gated MLP."""
    shapes: dict[str, Any] = {
        name: (child.out_features, child.in_features)
        for name, child in module.named_children()
        if isinstance(getattr(child, "out_features", None), int) and hasattr(child, "in_features")
    }
    found = []
    for names in itertools.permutations(shapes) if len(shapes) in (2, 3) else ():
        hidden, width = shapes[names[-1]]
        if len(names) == 3 and shapes[names[0]] == shapes[names[1]] == (width, hidden):
            found.append((names[0], names[1], names[2], width, False))
        elif len(names) == 2 and shapes[names[0]] == (2 * width, hidden):
            found += [(names[0], names[0], names[1], width, is_second) for is_second in (False, True)]
    return found


def verdict_of(module: nn.Module, roles: Roles) -> Verdict:
    return finding_of(module, getattr(module, "_raddle_class", type(module)).forward, roles, _probe)[0]


def _probe(reader: Reader, forward: Callable[..., Any], roles: Roles) -> Verdict:
    width = roles[3]
    try:
        self_contained(forward)  # type: ignore[arg-type]
        # The same values must come of a matrix and of a batch of sequences, with and without autocast.
        as_matrix = _between_projections(reader, forward, roles, lambda both: both, contextlib.nullcontext)
        as_batch = _between_projections(
            reader, forward, roles, lambda both: both.unflatten(0, (2, -1)), as_under_autocast
        )
        with Operators():  # which stops it before it draws a random number
            as_matrix(torch.ones(2, 2 * width))
            as_batch(torch.ones(2, 2 * width, requires_grad=True))
    except Exception as error:
        return Verdict(None, f"its forward pass does more than a gated MLP's: {error}")
    gate = find_gate(as_matrix, width)
    if gate is None or gate.interleaved or gate != find_gate(as_batch, width):
        return Verdict(None, "raddle has no gate that matches what it computes between the projections")
    return Verdict(gate, "")


class _Opaque:
    """Stands for the input and the result, which a gated MLP only passes on."""

    def __getattribute__(self, name: str) -> Any:
        raise TypeError(f"it uses the {name} of its input or its result")


def _between_projections(
    reader: Reader,
    forward: Callable[..., Any],
    roles: Roles,
    shaped: Callable[[Tensor], Tensor],
    context: Callable[[], contextlib.AbstractContextManager[None]],
) -> Callable[[Tensor], Tensor]:
    """The function from the results of the gate and up projections to the input of the down projection."""
    gate_name, up_name, down_name, width, is_gate_second = roles

    def run(both: Tensor) -> Tensor:
        x, result, inner = _Opaque(), _Opaque(), []
        g, u = shaped(both).split(width, -1)

        def projection(values: Tensor) -> Callable[[object], Tensor]:
            def project(given: object) -> Tensor:
                if given is not x:
                    raise TypeError("it projects something other than its input")
                return values.clone()

            return project

        def down(given: Tensor) -> object:
            inner.append(given)
            return result

        stand_ins = {gate_name: projection(g), up_name: projection(u)}
        if gate_name == up_name:
            stand_ins = {gate_name: projection(torch.cat([u, g] if is_gate_second else [g, u], -1))}
        given = {name: Given(function) for name, function in (stand_ins | {down_name: down}).items()}
        with context(), ValuesOnly():
            returned = forward(reader.proxy(self_contained, given), x)
        if returned is not result or len(inner) != 1:
            raise TypeError("it returns something other than the down projection's result")
        if inner[0].shape != g.shape or inner[0].dtype != g.dtype:
            raise TypeError("it changes the shape or the type between the projections")
        return inner[0].reshape(-1, width)

    return run
