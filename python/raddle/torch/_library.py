"""What raddle's operators share: their registration with the dispatcher, autograd and torch.func."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._broadcast import Shape
from .._options import Options
from ._checks import AutogradError
from ._context import has_forward_mode, is_unobserved

Run = Callable[..., Tensor]

# The operators' last arguments, so that the options hold in a compiled graph and on autograd's threads.
OPTIONS = "bool batch_invariant, int sm_limit, str kernel, bool allow_tf32"

_library = torch.library.Library("raddle", "FRAGMENT")


def define(name: str, signature: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    _library.define(name + signature, tags=[torch.Tag.pt2_compliant_tag])
    operator = getattr(torch.ops.raddle, name).default
    for key in ("CPU", "CUDA"):
        _library.impl(name, kernel, key)
    torch.library.register_fake(operator, fake, lib=_library)
    return operator


def differentiate(
    name: str,
    operator: Any,
    shortest: Run,
    setup_context: Callable[..., None],
    backward: Callable[..., Any],
    vmap: Callable[..., tuple[Tensor, int]],
) -> Run:
    """In place of torch.library.register_autograd, which costs several times as much and drops forward-mode tangents.

    There is no jvp, so PyTorch refuses those. `shortest` takes whichever way the caller's modes allow. `vmap` is first
    given the function to map.

    Returns the operator in the form that torch.func demands.
    """

    def forward(ctx: Any, *arguments: Any) -> Tensor:
        with torch._C._AutoDispatchBelowAutograd():
            result = shortest(*arguments)
        setup_context(ctx, arguments, result)
        return result

    def forward_transformed(*arguments: Any) -> Any:
        return operator(*arguments)

    dispatched = _function(f"_Raddle{name}", forward=forward, backward=backward)
    transformed = _function(
        f"_Transformed{name}",
        forward=forward_transformed,
        setup_context=setup_context,
        backward=backward,
        vmap=functools.partial(vmap, shortest),
    )

    def autograd_kernel(*arguments: Any) -> Any:
        if _is_differentiated(arguments):
            return dispatched.apply(*arguments)
        with torch._C._AutoDispatchBelowAutograd():  # a compiled graph's calls come this way
            return (shortest if is_unobserved() else operator)(*arguments)

    _library.impl(operator, autograd_kernel, "Autograd")
    torch.library.register_vmap(operator, functools.partial(vmap, operator), lib=_library)
    apply: Run = transformed.apply
    return apply


def forbid_derivatives(operator: Any, error: Callable[..., Exception]) -> None:
    """PyTorch would otherwise just warn and drop them. `error` is given the operator's arguments."""

    def autograd_kernel(*arguments: Any) -> Any:
        if _is_differentiated(arguments):
            raise error(*arguments)
        with torch._C._AutoDispatchBelowAutograd():
            return operator(*arguments)

    _library.impl(operator, autograd_kernel, "Autograd")


def defer_refusal(operator: Any, message: str) -> None:
    """Lets the operator run on tensors that need a gradient, and raises only if a backward pass reaches it.

    Inference thus works without no_grad, and no gradient is dropped.
    """

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: object, keyword_only_inputs: object = None) -> None:
        ctx.forms = [(x.shape, x.dtype) if isinstance(x, Tensor) and x.requires_grad else None for x in inputs]

    def backward(ctx: Any, grads: list[Tensor]) -> tuple[Tensor | None, ...]:
        return tuple(None if x is None else _refuse(grads, message, *x) for x in ctx.forms)

    torch.library.register_autograd(operator, backward, setup_context=setup_context, lib=_library)


def _raise(grads: list[Tensor], message: str, *_: Any) -> Tensor:
    raise AutogradError(message)


# An operator, so that a compiled function raises when its backward pass runs, and not when that is traced.
_refuse = define(
    "_refuse_gradient",
    "(Tensor[] grads, str message, SymInt[] shape, ScalarType dtype) -> Tensor",
    _raise,
    lambda grads, message, shape, dtype: grads[0].new_empty(shape, dtype=dtype),
)


def _is_differentiated(arguments: tuple[Any, ...]) -> bool:
    return has_forward_mode() or (torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments))


def recorder(name: str, keep: Run, backward: Callable[..., Any]) -> Run:
    """Records a call on plain tensors that the native module has already run.

    `keep` is the forward pass. It gets the result inside a tuple, where autograd does not take it for an input.
    """
    # Function.apply first searches its arguments for torch.func's wrappers, which takes longer than a launch.
    below_search: Any = super(torch.autograd.Function, _function(f"_Eager{name}", forward=keep, backward=backward))
    apply: Run = below_search.apply
    return apply


def _function(name: str, **methods: Callable[..., Any]) -> Any:
    return type(name, (torch.autograd.Function,), {key: staticmethod(method) for key, method in methods.items()})


def options_in(arguments: tuple[Any, ...]) -> Options:
    """Of an operator's arguments."""
    return Options._make(arguments[-4:])


def allocate_gradients(kept: object, grad: Tensor, wanted: list[bool], *arguments: Any) -> list[Tensor]:
    """For a layer's backward operator. Each has its tensor's storage order, which autograd would restore by a copy."""
    return [torch.empty_like(x) for x, is_wanted in zip(arguments, wanted, strict=False) if is_wanted]


def in_places(gradients: list[Tensor], wanted: list[bool]) -> list[Tensor | None]:
    remaining = iter(gradients)
    return [next(remaining) if is_wanted else None for is_wanted in wanted]


def is_batch(grad: Tensor) -> bool:
    """Of several gradients, as `is_grads_batched` makes."""
    return not torch.compiler.is_dynamo_compiling() and torch._C._functorch.is_legacy_batchedtensor(grad)


def in_one_type(grad: Tensor, a: Any, b: Any, factor_type: torch.dtype, options: Options) -> tuple[Any, ...]:
    """The result's gradient and the saved factors in one type, and the options under which to multiply them.

    A wider gradient may lie outside float16's range. tf32 has that of float32, and holds any float16 exactly.
    """
    if grad.dtype == factor_type:
        return grad, a, b, options
    if factor_type != torch.float16:
        return grad.to(factor_type), a, b, options
    widened = [None if x is None else x.float() for x in (grad, a, b)]
    return *widened, options._replace(allow_tf32=True, kernel="")  # a pattern for float16 would match no such kernel


def form(tensor: Tensor) -> tuple[Shape, torch.dtype, Shape]:
    """The fields of a Form, which takes longer to make than a forward pass can spare."""
    return tensor.shape, tensor.dtype, tensor.stride()


class Form(NamedTuple):
    """What a gradient takes from its tensor."""

    shape: Shape
    dtype: torch.dtype
    strides: Shape

    @property
    def is_column_major(self) -> bool:
        """A symbolic stride counts as more than 1: to ask would guard on a token count."""
        rows, columns = self.strides[-2:]
        return isinstance(rows, int) and rows == 1 and not (isinstance(columns, int) and columns == 1)
