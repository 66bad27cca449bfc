"""Logits that are computed when something other than a cross-entropy loss first needs their values."""

import contextlib
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._pytree import tree_map_only

from ..._options import Options
from .._library import Run
from .._options import _opened
from .._probing.hooks import is_pytorchs
from . import folding
from .detours import Detour
from .folding import Path, Source

_SAMPLED_ROWS = 32
_unread: "weakref.WeakSet[Family]" = weakref.WeakSet()


def is_inside_function() -> bool:
    """Whether this runs in an autograd.Function's forward pass, whose results must be real."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def _saving_hooks() -> object:
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(False)
    return hooks and id(hooks[0])


def _context() -> tuple[bool, bool, object]:
    """A step or a loss folds only in the context of the head's call."""
    return torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled(), _saving_hooks()


class Family:
    """The logits of one call of the head, and all that were derived from them. All are computed together."""

    def __init__(self, source: Source, steps: int = 0, has_loss: bool = False) -> None:
        self.context = (source.has_gradient, *_context()[1:])
        self.is_inference = torch.is_inference_mode_enabled()
        self.members: list[weakref.ref[_Member]] = []
        self.steps = steps
        self.has_loss = has_loss
        self.has_compiled_loss = has_loss
        self.detours: list[Detour] = []
        self.is_hooked = self.has_copy = self.is_stale = False
        self.is_trained = source.weight.requires_grad
        with torch.set_grad_enabled(source.has_gradient):
            # An alias keeps the memory if the parameter is moved or cast. A view would follow it if it is unfrozen.
            is_tracked = self.is_trained and source.has_gradient
            weight = source.weight.view_as(source.weight) if is_tracked else source.weight.detach()
            bias = None if source.bias is None else source.bias.clone()
            self.source = source._replace(x=source.x.clone(), weight=weight, bias=bias)
        self.tracked = [x for x in (self.source.x, weight, bias) if x is not None and x.requires_grad][:1]
        self.version = self._version()
        self.sample = self._sampled().clone()
        _unread.add(self)
        if source.needs_copy:
            self.copy_weight()
        elif weight.grad_fn is not None:
            self._copy_after_backward(weight.grad_fn)

    def _copy_after_backward(self, view: Any) -> None:
        """An update is likely to follow, and not all come through an optimizer's hooks."""
        reference = weakref.ref(self)

        def copy() -> None:
            if (family := reference()) is not None:
                family.copy_weight()

        def enqueue(_: object) -> None:
            if not torch.compiler.is_dynamo_compiling():
                torch.autograd.Variable._execution_engine.queue_callback(copy)

        for node in (view, view.next_functions[0][0]):  # a compiled loss's gradient passes only through the second
            weakref.finalize(self, node.register_prehook(enqueue).remove)

    def _version(self) -> int:
        return _version_of(self.source.weight)

    def _sampled(self) -> Tensor:
        """Writes through `.data` leave the version alone, but an update of a head changes all its rows."""
        weight = self.source.weight
        return weight.detach()[:: max(1, len(weight) // _SAMPLED_ROWS)]

    def copy_weight(self, copies: dict[object, Tensor] | None = None) -> None:
        """Logits without a gradient share those in `copies`."""
        if self not in _unread or self.has_copy:
            return
        self.has_copy, self.is_stale = True, self._version() != self.version or self._is_freed()
        if not self.is_stale:
            weight = self.source.weight
            copies = {} if copies is None or self.source.has_gradient else copies
            key = weight.untyped_storage(), weight.storage_offset(), weight.shape, weight.stride(), weight.dtype
            if key not in copies:
                with self.as_in_the_head():
                    copies[key] = weight.clone()
            self.source = self.source._replace(weight=copies[key])
            self.version = self._version()

    def _is_freed(self) -> bool:
        return self.source.weight.numel() > 0 and not self.source.weight.untyped_storage().size()

    def check_unchanged(self) -> None:
        is_captured = self.sample.is_cuda and torch.cuda.is_current_stream_capturing()
        if (
            self.is_stale
            or self._version() != self.version
            or self._is_freed()
            or not (is_captured or torch.allclose(self._sampled(), self.sample, rtol=0, atol=0, equal_nan=True))
        ):
            raise RuntimeError(
                "accelerate: the logits are computed when they are first read, but the head's weight has "
                "changed since the forward pass; read them before the change"
            )

    @contextlib.contextmanager
    def as_in_the_head(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.inference_mode(self.is_inference))
            stack.enter_context(torch.set_grad_enabled(self.source.has_gradient))
            stack.enter_context(torch.autocast(self.source.x.device.type, enabled=False))
            stack.enter_context(_opened(Options._make(self.source.options)))
            if _saving_hooks() not in (None, self.context[2]):  # a checkpoint would not see this work a second time
                stack.enter_context(torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda x: x))
            yield

    def compute(self) -> None:
        members = [member for reference in self.members if (member := reference()) is not None]
        with self.as_in_the_head():
            values = folding.computed(self.source, [member.path for member in members])
        for member, value in zip(members, values, strict=True):
            member.value, member.history, member.version = value, value.grad_fn, _version_of(value)
            if member.hooks is not None:  # shared, so that their handles still remove them
                value._backward_hooks = member.hooks
                value.grad_fn._register_hook_dict(value)  # type: ignore[union-attr]
        _unread.discard(self)


def _version_of(x: Tensor) -> int:
    return 0 if x.is_inference() else x._version


def _copy_weights(families: Iterable[Family]) -> None:
    copies: dict[object, Tensor] = {}
    for family in list(families):
        family.copy_weight(copies)


def before_loading(*_: object) -> None:
    _copy_weights(_unread)


def _before_step(*_: object) -> None:
    if not torch.compiler.is_dynamo_compiling():
        _copy_weights(family for family in _unread if family.is_trained)


register_optimizer_step_pre_hook(_before_step)


class _Member:
    def __init__(self, family: Family, path: Path) -> None:
        self.family, self.path = family, path
        self.value: Tensor | None = None
        self.history: object = None  # the value's first grad_fn
        self.version = 0  # and its first version
        self.hooks: Any = None
        family.members.append(weakref.ref(self))

    def read(self) -> Tensor:
        if self.value is None:
            self.family.check_unchanged()
            self.family.compute()
        assert self.value is not None
        return self.value


class LazyLogits(Tensor):
    """It has no memory of its own. Every use either folds, or goes to the computed tensor."""

    _member: _Member

    @classmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if function is torch.autograd.grad and any(_has_fused_loss(x) for x in arguments[1]):
            return _gradients_through_detours(*arguments, **keywords)
        if function is Tensor.retain_grad or function is Tensor.register_hook:
            _before_observing(function.__name__, arguments[0]._member, [*arguments[1:], *keywords.values()])
        if arguments and type(arguments[0]) is LazyLogits and arguments[0]._member.value is None:
            result = _without_values(function, arguments[0], arguments[1:], keywords)
            if result is not NotImplemented:
                return result
        return _with_values(function, arguments, keywords)

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:  # type: ignore[override]
        """For callers in C++. They record their gradient against this tensor's own history."""
        with _above_autograd():
            tree_map_only(LazyLogits, lambda logits: logits._member.read(), (arguments, keywords))
        return _with_values(function, arguments, keywords or {})


def _before_observing(name: str, member: _Member, hooks: list[object]) -> None:
    family = member.family
    if any(map(is_pytorchs, hooks)):  # FSDP2 hooks every output
        return
    if family.has_compiled_loss:
        warnings.warn(
            f"{name}: the loss was compiled with the head, so its gradient does not pass through these logits",
            stacklevel=2,
        )
    # A loss does not depend on what was written to its logits afterwards.
    if family.detours and _version_of(value := member.read()) == member.version:
        for detour in family.detours:
            detour.open(family.source, member.path, value)


def _has_fused_loss(x: object) -> bool:
    return type(x) is LazyLogits and bool(x._member.family.detours)


def _gradients_through_detours(outputs: Any, inputs: Any, **keywords: Any) -> tuple[Tensor | None, ...]:
    """`torch.autograd.grad` does not see a detour's own backward pass, so hooks gather what reaches such logits."""
    parts: dict[int, list[Tensor]] = {index: [] for index, x in enumerate(inputs) if _has_fused_loss(x)}
    with contextlib.ExitStack() as hooks:
        for index, found in parts.items():
            hooks.enter_context(inputs[index].register_hook(found.append))
        # Asking for a source's gradient makes its detours run.
        sources = [x for index in parts for x in inputs[index]._member.family.tracked]
        lenient = keywords | {"allow_unused": True, "materialize_grads": False}
        results = list(_with_values(torch.autograd.grad, (outputs, (*inputs, *sources)), lenient)[: len(inputs)])
    for index, found in parts.items():
        results[index] = sum(found[1:], found[0]) if found else None
    for index, x in enumerate(inputs):
        if results[index] is None and not keywords["allow_unused"]:
            raise RuntimeError(f"torch.autograd.grad: input {index} was not used in the graph, and allow_unused is off")
        if results[index] is None and keywords["materialize_grads"]:
            results[index] = torch.zeros_like(x, requires_grad=keywords["create_graph"])
    return tuple(results)


def _above_autograd() -> Any:
    excluded = torch._C._dispatch_tls_local_exclude_set()
    for key in ("AutogradFunctionality", "AutogradOther", "AutogradNestedTensor", "ADInplaceOrView"):
        excluded = excluded.remove(getattr(torch._C.DispatchKey, key))
    return torch._C._ForceDispatchKeyGuard(torch._C._dispatch_tls_local_include_set(), excluded)


def _with_values(function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
    arguments, keywords = tree_map_only(LazyLogits, lambda logits: logits._member.read(), (arguments, keywords))
    return function(*arguments, **keywords)


def _without_values(function: Any, logits: LazyLogits, others: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    member, family, name = logits._member, logits._member.family, getattr(function, "__name__", "")
    if function in folding.METADATA or (name == "__get__" and _property_name(function) in folding.PROPERTIES):
        with torch._C.DisableTorchFunctionSubclass():
            return function(logits, *others, **keywords)
    if function is Tensor.register_hook:
        with torch._C.DisableTorchFunctionSubclass():
            handle = function(logits, *others, **keywords)  # type: ignore[no-untyped-call]
            member.hooks, family.is_hooked = logits._backward_hooks, True
        return handle
    if _context() != family.context:
        return NotImplemented
    if folding.is_loss(function):
        if family.is_hooked or family.is_stale or family.version != family._version():
            return NotImplemented
        with _opened(Options._make(family.source.options)):
            loss = folding.loss_of(family.source, member.path, *others, **keywords)
        if loss is None:
            return NotImplemented
        family.has_loss = True
        if not loss.requires_grad:
            return loss
        family.detours.append(Detour(member.path, lambda values: function(values, *others, **keywords)))
        return family.detours[-1].attached(loss, family.source)
    step = folding.step_of(family.source, member.path, family.steps, folding.name_of(function), others, keywords)
    if step is None:
        return NotImplemented
    family.steps += 1
    return derive(family, (*member.path, step)) if step.method else logits


def _property_name(getter: Any) -> str:
    return getattr(getter.__self__, "__name__", "")


class _Deferred(torch.autograd.Function):
    """The history of lazy logits. Only a gradient from another autograd.Function, or from C++, comes this way."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, member: _Member) -> Tensor:
        ctx.member = member
        ctx.set_materialize_grads(False)
        shape, dtype = folding.form_of(member.family.source, member.path)
        logits: LazyLogits = Tensor._make_wrapper_subclass(LazyLogits, shape, dtype=dtype, device=x.device)
        logits._member = member
        return logits

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return None, None, None, None
        member: _Member = ctx.member
        family, wanted = member.family, ctx.needs_input_grad[:3]
        if member.value is not None and member.value.grad_fn is not member.history:
            raise RuntimeError(
                "accelerate: logits that were changed in place went to an autograd.Function, whose gradient cannot "
                "follow the change; give it logits.clone()"
            )
        family.check_unchanged()
        given = zip(family.source[:3], wanted, strict=True)
        leaves: list[Any] = [x if x is None else x.detach().requires_grad_(wants) for x, wants in given]
        x, weight, bias = leaves
        with family.as_in_the_head():
            (value,) = folding.computed(family.source._replace(x=x, weight=weight, bias=bias), [member.path])
        value.backward(grad)
        return *[None if leaf is None else leaf.grad for leaf in leaves], None


def derive(family: Family, path: Path) -> Tensor:
    source = family.source
    apply: Run = _Deferred.apply
    with torch.set_grad_enabled(source.has_gradient):
        return apply(source.x, source.weight, source.bias, _Member(family, path))


def defer(source: Source) -> Tensor:
    return derive(Family(source), ())


@torch.compiler.disable  # type: ignore[untyped-decorator]
def on_leaving(logits: LazyLogits, may_stay_lazy: bool) -> Tensor:
    """What a model returns in their place. If no loss took them they will be needed, perhaps after any change."""
    member, family = logits._member, logits._member.family
    if member.value is None and not family.has_loss:
        if may_stay_lazy and family.source.has_gradient:
            family.copy_weight()
        else:
            family.compute()
    return logits if member.value is None else member.value
