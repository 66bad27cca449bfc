"""Matches a checkpoint's tensors with the model's, before any is read."""

from typing import Any, NamedTuple

from torch import Tensor

from ..._broadcast import text
from .names import Destination, Names
from .reader import Layer, Reader
from .tensors import Tensors

Piece = Layer | str  # quantised, or the name of a 16-bit tensor


class Plan(NamedTuple):
    plain: dict[str, Any]  # what transformers loads, by its names in the files
    whole: dict[str, Layer]  # quantised weights, by their keys in the model
    stacks: dict[str, list[list[Piece]]]  # likewise, where they are the parts of experts that are stored singly
    converted: list[Layer]  # quantised weights that transformers must split or reorder


def make_plan(tensors: Tensors, reader: Reader | None, names: Names) -> Plan:
    layers = [] if reader is None else reader.layers(tensors)
    if reader is not None and not layers:
        reader.settings.fail("the files hold no weight in that format", "quant_method")
    taken = {name for layer in layers for name in layer.tensors}
    pieces: list[Piece] = [*layers, *[name for name in tensors.lazy if name not in taken]]
    plan = Plan({}, {}, {}, [])
    found: dict[Destination, Piece] = {}
    for piece in pieces:
        where = names.destination(name_of(piece))
        if where.key in names.state and not where.is_converted and found.setdefault(where, piece) is not piece:
            raise ValueError(f"the checkpoint has both {_first(found[where])} and {_first(piece)} for {where.key}")
        if isinstance(piece, str):
            _add_plain(plan, piece, tensors, where, names.state.get(where.key))
        elif where.key not in names.state:  # transformers knows which of these a model can do without
            plan.plain.update({name: tensors.lazy[name] for name in piece.tensors})
        elif where.is_converted:
            plan.converted.append(piece)
        elif where.expert is None:
            plan.whole[where.key] = piece

    for key, experts in _stacks(found, names).items():
        every = [piece for parts in experts for piece in parts]
        if any(isinstance(piece, Layer) for piece in every):
            plan.stacks[key] = experts
            for name in [piece for piece in every if isinstance(piece, str)]:
                del plan.plain[name]
    return plan


def name_of(piece: Piece) -> str:
    return piece if isinstance(piece, str) else piece.key


def check_shape(name: str, found: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    if tuple(found) != tuple(wanted):
        raise ValueError(f"{name} is {text(found)} in the files, but the configuration makes it {text(wanted)}")


def _first(piece: Piece) -> str:
    return piece if isinstance(piece, str) else piece.tensors[0]


def _add_plain(plan: Plan, name: str, tensors: Tensors, where: Destination, wanted: Tensor | None) -> None:
    if wanted is None and name.endswith(".bias") and tensors.float_type(name) and not tensors.read(name).any():
        return  # AutoGPTQ gives every layer a bias
    if wanted is None and (name.endswith(".masked_bias") or (name.endswith(".bias") and len(tensors.shape(name)) == 4)):
        return  # the causal mask, which early releases of transformers saved
    if wanted is not None and wanted.is_floating_point() and tensors.float_type(name) is None:
        raise ValueError(
            f"{name} holds codes of type {tensors.read(name).dtype}, but the checkpoint lacks its scales, or the "
            "quantisation settings that explain them"
        )
    if wanted is not None and not where.is_converted:
        shape = wanted.shape if where.expert is None else (wanted.shape[1] // where.parts, *wanted.shape[2:])
        check_shape(name, tensors.shape(name), shape)
    plan.plain[name] = tensors.lazy[name]


def _stacks(found: dict[Destination, Piece], names: Names) -> dict[str, list[list[Piece]]]:
    """Checks that each has every part of every expert."""
    stacks: dict[str, list[list[Piece]]] = {}
    for where, piece in found.items():
        if where.expert is None:
            continue
        count = len(names.state[where.key])
        if where.expert >= count:
            raise ValueError(f"the checkpoint has {_first(piece)}, but the configuration has {count} experts")
        if Destination(where.key) in found:
            raise ValueError(f"the checkpoint has both {_first(piece)} and all of {where.key}")
        if where.key in stacks:
            continue
        wanted = [[where._replace(expert=e, part=part) for part in range(where.parts)] for e in range(count)]
        if absent := [x for parts in wanted for x in parts if x not in found]:
            raise ValueError(f"the checkpoint lacks {_name_for(absent[0], found)}")
        stacks[where.key] = [[found[x] for x in parts] for parts in wanted]
    return stacks


def _name_for(absent: Destination, found: dict[Destination, Piece]) -> str:
    """After the same part of another expert."""
    for where, piece in found.items():
        if where._replace(expert=absent.expert) == absent:
            head, _, tail = name_of(piece).rpartition(f".{where.expert}.")
            return f"{head}.{absent.expert}.{tail}"
    return f"the {'gate' if absent.part == 0 else 'up'} projections of {absent.key}"
