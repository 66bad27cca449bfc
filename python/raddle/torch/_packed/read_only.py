"""What code gets that reads `layer.weight` of a packed layer."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only


class ReadOnlyWeight(Tensor):
    """Has the dense weight's shape, type and device, but no memory. Each operator that reads it expands it anew.

    Its views are of this class too, so that no write is silently lost.
    """

    _like: Tensor  # on the meta device
    _read: Callable[[], Tensor]
    _is_hf_initialized = True  # which keeps transformers from drawing random values for it

    @staticmethod
    def __new__(cls, like: Tensor, device: torch.device, values: Callable[[], Tensor]) -> "ReadOnlyWeight":
        self = Tensor._make_wrapper_subclass(
            cls, like.shape, like.stride(), like.storage_offset(), dtype=like.dtype, device=device
        )
        self._like, self._read = like, values
        torch._C._set_throw_on_mutable_data_ptr(self)  # for an extension that would read its memory
        return self

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func == _SET_DATA and isinstance(args[0], cls):
            _refuse_write()
        if func in _ASK_GRADIENT and (args[1] if len(args) > 1 else kwargs.get("requires_grad", True)):
            raise RuntimeError("a packed weight gets no gradient; train an adapter beside it, such as peft's LoRA")
        if func in _ASK_MEMORY:
            raise RuntimeError("a packed weight has no dense memory to point to; clone() expands it")
        if func in _ASK_VALUES or func == _SET_DATA:
            args = _expanded(args)
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        _check_only_read(cls, func, args, kwargs)
        if not (func.is_view and isinstance(args[0], cls)):
            return func(*_expanded(args), **_expanded(kwargs))
        # In inference mode, operators such as `to`, which may or may not make a view, arrive whole.
        result = func.decompose(*args, **kwargs)
        return _view(func, args[0], args[1:], kwargs) if result is NotImplemented else result

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._read().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self._read()

    def __repr__(self) -> str:  # type: ignore[override]
        return f"ReadOnlyWeight(size={tuple(self.shape)}, dtype={self.dtype}, device='{self.device}')"


class TracedWeight(Tensor):
    """The same under torch.compile, which needs the values as a tensor, and drops them unless they are read."""

    expansion: Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls, expansion: Tensor) -> "TracedWeight":
        return Tensor._make_wrapper_subclass(
            cls,
            expansion.shape,
            expansion.stride(),
            expansion.storage_offset(),
            dtype=expansion.dtype,
            device=expansion.device,
        )

    def __init__(self, expansion: Tensor) -> None:
        self.expansion = expansion
        torch._C._set_throw_on_mutable_data_ptr(self)

    def __tensor_flatten__(self) -> tuple[list[str], None]:
        return ["expansion"], None

    @staticmethod
    def __tensor_unflatten__(tensors: dict[str, Tensor], *_: object) -> "TracedWeight":
        return TracedWeight(tensors["expansion"])

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        _check_only_read(cls, func, args, kwargs or {})
        given, named = tree_map_only(cls, lambda x: x.expansion, (args, kwargs or {}))
        result = func(*given, **named)
        return tree_map_only(Tensor, cls, result) if func.is_view else result

    data = property(lambda self: self, lambda self, value: _refuse_write())
    __repr__ = ReadOnlyWeight.__repr__  # type: ignore[assignment]


def _check_only_read(kind: type, func: Any, args: Any, kwargs: Any) -> None:
    for index, parameter in enumerate(func._schema.arguments):
        if parameter.alias_info is not None and parameter.alias_info.is_write:
            given = args[index] if index < len(args) else kwargs.get(parameter.name)
            if any(isinstance(x, kind) for x in tree_leaves(given)):
                _refuse_write()


_SET_DATA = vars(torch._C.TensorBase)["data"].__set__
_ASK_GRADIENT = (Tensor.requires_grad_, vars(torch._C.TensorBase)["requires_grad"].__set__)
_ASK_MEMORY = (Tensor.data_ptr, Tensor.__dlpack__)
_ASK_VALUES = (Tensor.tolist, Tensor.numpy, Tensor.__array__)


def _refuse_write() -> NoReturn:
    raise RuntimeError(
        "a packed weight cannot be changed, nor an adapter merged into it; change the 16-bit model, then quantise it"
    )


def _expanded(tree: Any) -> Any:
    return tree_map_only(ReadOnlyWeight, lambda x: x._read(), tree)


def _view(func: Any, base: ReadOnlyWeight, args: Any, kwargs: Any) -> Any:
    like, values = func(base._like, *args, **kwargs), base._read
    if isinstance(like, Tensor):
        return ReadOnlyWeight(like, base.device, lambda: func(values(), *args, **kwargs))

    def part(index: int) -> ReadOnlyWeight:
        return ReadOnlyWeight(like[index], base.device, lambda: func(values(), *args, **kwargs)[index])

    return [part(index) for index in range(len(like))]
