"""Remembers what a probe found for a module, for as long as it holds. A call that finds it here runs no probe."""

import collections
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import nn
from torch._dynamo.comptime import comptime

from .probes import in_isolation
from .reads import Read, Reader, still_hold

T = TypeVar("T")
Probe = Callable[[Reader, Callable[..., Any], Any], T]  # takes the module's reader, and the `forward` and `form` below


class _Finding(NamedTuple):
    forward: object
    form: object
    reads: tuple[Read, ...]
    result: Any


_latest: "weakref.WeakKeyDictionary[nn.Module, _Finding]" = weakref.WeakKeyDictionary()
_recent: collections.deque[_Finding] = collections.deque(maxlen=32)  # so that a model's layers share one probe


def finding_of(module: Any, forward: Callable[..., Any], form: object, probe: Probe[T]) -> tuple[T, bool]:
    """The probe's result, and whether it holds, which it does unless compiled code has itself just changed the module.

    `forward` is that of the module's class. `form` is a constant: all that the probe must know of the weights.
    """
    if not torch.compiler.is_dynamo_compiling():
        return _find(module, forward, form, probe).result, True
    comptime(_find_while_compiling)
    finding: _Finding = getattr(_compiled, _name_found())
    return finding.result, _fits(finding, module, forward, form)  # which is traced for its guards


def _fits(finding: _Finding, module: Any, forward: object, form: object) -> bool:
    return forward is finding.forward and form == finding.form and still_hold(finding.reads, module)


def _find(module: Any, forward: Callable[..., Any], form: object, probe: Probe[Any]) -> _Finding:
    finding = _latest.get(module)
    if finding is None or not _fits(finding, module, forward, form):
        finding = next((each for each in tuple(_recent) if _fits(each, module, forward, form)), None)
        if finding is None:
            reader = Reader(module)
            result = in_isolation(lambda: probe(reader, forward, form))
            finding = _Finding(forward, form, tuple(reader.reads.values()), result)
            _recent.appendleft(finding)
        _latest[module] = finding
    return finding


# torch.compile can give a function the real module only at "comptime", and such a function returns nothing. So it
# leaves the finding here, and the traced code then fetches it by name.
_compiled = types.SimpleNamespace()
_names: list[str] = []


def _find_while_compiling(context: Any) -> None:
    module = context.get_local("module")._i_will_not_complain_if_bc_breaks_VariableTracker().realize().value
    finding = _find(module, *[context.get_local(name).as_python_constant() for name in ("forward", "form", "probe")])
    _names.append(f"finding{id(finding)}")
    setattr(_compiled, _names[-1], finding)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _name_found() -> str:
    return _names.pop()
