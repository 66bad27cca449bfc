"""Decides how an experts module runs, from what the probes find."""

import logging
from typing import Any, NamedTuple

from ..torch._moe_unfused import Gate
from ..torch._probing.findings import finding_of
from ..torch._probing.gates import find_gate
from ..torch._probing.reads import Reader, self_contained
from ._eager import Form, Forward, Layer, find_layer, own_forward


class Plan(NamedTuple):
    eager: Forward
    layer: Layer | None  # None if only `eager` will do
    gate: Gate | None
    refusal: str  # why there is no `layer`


def plan_of(module: Any, form: tuple[Any, ...] | None) -> Plan:
    """`form` has the fields of a Form, or is None if the weights are not where raddle expects."""
    plan, holds = finding_of(module, type(module).forward, form, _probe)
    return plan if holds else Plan(plan.eager, None, None, "the compiled code has changed it")


def _probe(reader: Reader, _: Forward, form: tuple[Any, ...] | None) -> Plan:
    module = reader.proxy(self_contained, {})
    eager, gate = own_forward(module.__class__), None
    try:
        if form is None:
            raise ValueError("its weights are stored in another way")
        if reader.note(0, "has_gate")[0]:
            gate = find_gate(lambda both: module._apply_gate(both), Form(*form).width)
        return Plan(eager, find_layer(reader, eager, Form(*form)), gate, "")
    except Exception as error:
        logging.getLogger("raddle").warning(
            "%s runs its eager forward pass, which raddle cannot stand in for: %s", module.__class__.__name__, error
        )
        return Plan(eager, None, gate, str(error))
