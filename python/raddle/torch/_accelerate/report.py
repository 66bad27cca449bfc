"""What `acceleration_report` returns."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from torch import nn

from .._packed.holder import PackedModule


class Entry(NamedTuple):
    name: str  # as in `named_modules`
    kind: str  # "linear", "mlp", "norm", "experts", "loss", or "weight" for one that a packed model has not packed
    is_accelerated: bool
    detail: str  # how it runs, or why it was left


class Report(tuple[Entry, ...]):
    """Its text has one line for the modules that differ only in the numbers in their names."""

    def __repr__(self) -> str:
        groups: dict[Entry, list[str]] = {}
        for entry in self:
            pattern = re.sub(r"(?<![^.])\d+(?![^.])", "*", entry.name)
            groups.setdefault(entry._replace(name=pattern), []).append(entry.name)
        labels = {
            entry: f"{entry.name} ({len(names)})" if len(names) > 1 else names[0] or "(the model)"
            for entry, names in groups.items()
        }
        width = max(map(len, labels.values()), default=0)
        lines = []
        for title, is_accelerated in (("Accelerated:", True), ("Left as it was:", False)):
            rows = [
                f"  {label:{width}}  {entry.kind:7}  {entry.detail}".rstrip()
                for entry, label in labels.items()
                if entry.is_accelerated == is_accelerated
            ]
            lines += [title, *(rows or ["  nothing"])]
        return "\n".join(lines)


def packed_note(modules: Iterable[nn.Module], separator: str) -> str:
    """Names the formats of their packed weights, if they have any."""
    formats = [each for module in modules if isinstance(module, PackedModule) for each in module._raddle_formats()]
    return f"{separator}{' and '.join(dict.fromkeys(formats))} weights" if formats else ""
