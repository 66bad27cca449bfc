"""Runs a module's code on a proxy that notes every attribute read.

What a probe learns about that code holds for any module in which those attributes are the same, and only for as long
as they are. Code that depends on anything else, or that changes anything, raises `UnwatchableError`.
"""

import dis
import enum
import functools
from collections.abc import Callable, Mapping
from types import BuiltinFunctionType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor, nn

_SCALARS = (type(None), type(...), bool, int, float, str, enum.Enum, torch.dtype)
_CONTAINERS = (dict, list, tuple)
_CODE = (FunctionType, BuiltinFunctionType, type, ModuleType)
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


class UnwatchableError(Exception):
    pass


class Read(NamedTuple):
    """It refers to no module or tensor, so keeping it keeps no model alive."""

    owner: int  # 0 is the module, and each read of an "object" adds the next
    name: str
    kind: Any
    test: str  # "value", "length", "object", "identity", or for code "method" (of the owner) or "closure"
    expected: Any


class Given(NamedTuple):
    """A stand-in for something callable, whose read is not noted because the caller checks it in each call."""

    function: Callable[..., Any]


def still_hold(reads: tuple[Read, ...], module: Any) -> bool:
    """Runs in every call. torch.compile traces it, and so guards on just these attributes."""
    owners = [module]
    for owner, name, kind, test, expected in reads:
        value: Any = getattr(owners[owner], name, ...)
        if test == "length":  # before the type, of which torch.compile is not sure for containers
            if not isinstance(value, _CONTAINERS) or len(value) != expected:
                return False
        elif type(value) is not kind:
            return False
        elif test == "value":
            if value != expected:
                return False
        elif test == "object":
            owners.append(value)
        elif test == "identity":
            if value is not expected:
                return False
        elif value.__code__ is not expected or (test == "method") != (
            kind is MethodType and value.__self__ is owners[owner]
        ):
            return False
    return True


def _is_plain(value: object) -> bool:
    if isinstance(value, _CONTAINERS):
        return all(isinstance(x, _SCALARS) for x in (value.values() if isinstance(value, dict) else value))
    return isinstance(value, _SCALARS)


class Reader:
    """Gathers the reads of one module, through any number of proxies."""

    def __init__(self, module: nn.Module) -> None:
        self.reads: dict[tuple[int, str], Read] = {}
        self._owners: list[Any] = [module]
        self._indices: dict[tuple[int, str], int] = {}

    def proxy(self, prepare: Callable[[FunctionType], FunctionType], stand_ins: Mapping[str, object]) -> Any:
        """Each function read goes through `prepare`. `stand_ins` replace the attributes of those names."""
        return _Proxy(self, 0, prepare, stand_ins)

    def note(self, owner: int, name: str) -> tuple[Any, Read]:
        value: Any = getattr(self._owners[owner], name, ...)
        if (owner, name) not in self.reads:
            read = self.reads[owner, name] = Read(owner, name, type(value), *self._test(owner, name, value))
            if read.test == "object":
                self._indices[owner, name] = len(self._owners)
                self._owners.append(value)
        return value, self.reads[owner, name]

    def _test(self, owner: int, name: str, value: Any) -> tuple[str, Any]:
        if name in _HOOKS or (isinstance(value, _CONTAINERS) and not (value and _is_plain(value))):
            return "length", len(value)
        if _is_plain(value):
            return "value", value.copy() if isinstance(value, (list, dict)) else value
        if isinstance(value, MethodType) and isinstance(value.__func__, FunctionType):
            return "method" if value.__self__ is self._owners[owner] else "closure", value.__func__.__code__
        if isinstance(value, FunctionType) and (value.__closure__ or not all(map(_is_plain, _defaults(value)))):
            return "closure", value.__code__
        return ("identity", value) if isinstance(value, _CODE) else ("object", None)


class _Proxy:
    __slots__ = ("_proxy_state",)

    def __init__(self, *state: Any) -> None:
        object.__setattr__(self, "_proxy_state", state)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance` and `super`."""
        reader, index, *_ = self._proxy_state
        return type(reader._owners[index])

    def __getattr__(self, name: str) -> Any:
        reader, index, prepare, stand_ins = self._proxy_state
        stand_in = stand_ins.get(name, ...)
        if stand_in is not ... and not callable(stand_in):
            return stand_in.function if isinstance(stand_in, Given) else stand_in
        value, read = reader.note(index, name)
        if value is ...:
            raise AttributeError(name)
        if value is not None and callable(stand_in):
            return stand_in
        if read.test == "value":
            return MappingProxyType(value) if isinstance(value, dict) else _frozen(value)
        if read.test == "method":
            return MethodType(prepare(value.__func__), self)
        if read.test == "identity":
            return prepare(value) if isinstance(value, FunctionType) else value
        if read.test == "length" and not value:
            return MappingProxyType({}) if isinstance(value, dict) else ()
        if read.test == "object" and not isinstance(value, Tensor):
            return _Proxy(reader, reader._indices[index, name], prepare, {} if name != "config" else _EAGER)
        raise UnwatchableError(f"it uses {name}")

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        kind = self.__class__
        if kind is functools.partial:
            return self.func(*self.args, *arguments, **self.keywords, **keywords)
        if kind.__call__ is not nn.Module.__call__ or any(getattr(self, name) for name in _HOOKS):
            raise UnwatchableError(f"it calls a {kind.__name__} through other code")
        return self.forward(*arguments, **keywords)

    def _refuse(self, *_: object) -> NoReturn:
        raise UnwatchableError(f"it changes or compares a {self.__class__.__name__}")

    __setattr__ = __delattr__ = __bool__ = __eq__ = __hash__ = _refuse


_EAGER = {"_experts_implementation": "eager"}  # for a forward pass that calls its base class's


class _FrozenList(list[Any]):
    def _refuse(self, *_: object) -> NoReturn:
        raise UnwatchableError("it changes a list")

    append = extend = insert = pop = remove = clear = __setitem__ = __iadd__ = _refuse


def _frozen(value: object) -> object:
    return _FrozenList(value) if isinstance(value, list) else value


def _defaults(function: FunctionType) -> list[Any]:
    return [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]


def self_contained(function: FunctionType, _seen: tuple[FunctionType, ...] = ()) -> FunctionType:
    """Refuses a function whose result may depend on more than its arguments, since no read would show the change."""
    if function in _seen or _is_library(function.__globals__.get("__name__")):
        return function
    if set(function.__code__.co_freevars) - {"__class__"} or any(x is not None for x in _defaults(function)):
        raise UnwatchableError(f"{function.__qualname__} has variables of its own")
    for name in _globals_used(function.__code__) & function.__globals__.keys():
        value = function.__globals__[name]
        if isinstance(value, FunctionType):
            self_contained(value, (*_seen, function))
        elif not (isinstance(value, _CODE) and _is_library(getattr(value, "__module__", value.__name__))):
            raise UnwatchableError(f"{function.__qualname__} uses the global {name}")
    return function


def _is_library(module_name: object) -> bool:
    return str(module_name).partition(".")[0] in ("torch", "math")


def _globals_used(code: CodeType) -> set[str]:
    names = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return names.union(*[_globals_used(inner) for inner in code.co_consts if isinstance(inner, CodeType)])
