"""Changes a module's forward pass by giving it a subclass of its own class, under the same name.

The module keeps its identity, parameters and hooks. Unlike a `forward` in the instance, a class makes no reference
cycle, and follows the module into its copies and replicas.
"""

import functools
from typing import Any

from torch import nn


class Swapped(nn.Module):
    """The base of the classes that go in front of a module's own."""

    _raddle_class: type[nn.Module]  # the module's own
    _raddle_mixin: type["Swapped"]
    _raddle_recipe: Any = None

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not is_outermost(self):
            return super().__reduce_ex__(protocol)
        return _new, (self._raddle_mixin, self._raddle_class), self.__getstate__()  # type: ignore[no-untyped-call]

    def _raddle_role(self) -> str:
        raise NotImplementedError

    def extra_repr(self) -> str:
        recipe = self._raddle_recipe and f"recipe={self._raddle_recipe!r}"
        return ", ".join(filter(None, [super().extra_repr(), f"raddle={self._raddle_role()!r}", recipe]))


@functools.cache
def _subclass(mixin: type, own: type) -> Any:
    body = {"__module__": mixin.__module__, "_raddle_class": own, "_raddle_mixin": mixin}
    return type(own.__name__, (mixin, own), body)


def _new(mixin: type, own: type) -> Any:
    return object.__new__(_subclass(mixin, own))


def swap(module: nn.Module, mixin: type, **attributes: object) -> None:
    own: type = type(module)
    if not isinstance(module, Swapped):
        module.__class__ = _subclass(mixin, own)
    vars(module).update(attributes)


def is_outermost(module: nn.Module) -> bool:
    """Whether the class is one of these. FSDP2 and parametrisations put subclasses of their own on top."""
    return "_raddle_class" in vars(type(module))


def restore(module: Swapped) -> None:
    module._raddle_recipe = None
    if is_outermost(module):
        module.__class__ = module._raddle_class  # type: ignore[assignment]
        for name in [name for name in vars(module) if name.startswith("_raddle_")]:
            delattr(module, name)
