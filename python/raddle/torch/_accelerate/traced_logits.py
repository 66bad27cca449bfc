"""Lazy logits under torch.compile.

The trace computes the real logits, so whatever takes them is right, even past `__torch_function__`. If only a fused
loss takes them, they are dead code. Should they also leave the graph, an empty tensor leaves in their place, and then
becomes `LazyLogits`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, fx
from torch._dynamo.comptime import comptime
from torch._dynamo.symbolic_convert import InstructionTranslator

from . import folding, lazy_logits
from .folding import Path, Source

Function = TypeVar("Function", bound=Callable[..., Any])

_FAMILY = "raddle_logits"  # in a node's `meta`: the nodes of the head's result and of all the steps from it


def never_compiled_alone(function: Function) -> Function:
    """A trace may inline it. From outside a graph, it and all that it calls run eagerly, even with `fullgraph`."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


class _State(NamedTuple):
    """Only tuples and dictionaries: after a graph, torch.compile rebuilds those before it sets any attribute."""

    source: Source
    path: Path
    family: dict[str, Any]


class TracedLogits(Tensor):
    _state: _State

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        logits = arguments[0] if len(arguments) > 0 else None
        step = None
        if type(logits) is TracedLogits and _can_fold(logits):
            source, path, family = logits._state
            if folding.is_loss(function):
                loss = folding.loss_of(source, path, *arguments[1:], **keywords)
                if loss is not None:
                    family["has_loss"] = True
                    return loss
            step = folding.step_of(source, path, family["steps"], folding.name_of(function), arguments[1:], keywords)
            if step is not None and not step.method:
                return logits
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*arguments, **keywords)
        if step is None:
            return result
        family["steps"] += 1
        return _marked(result, _State(source, (*path, step), family), logits)

    @never_compiled_alone
    def __setattr__(self, name: str, state: Any) -> None:
        """A trace only notes an assignment. It runs after the graph, and only for a tensor that leaves the graph."""
        object.__setattr__(self, "__class__", Tensor)
        if self.shape == (0,):
            lazy = lazy_logits.derive(_lazy_family(state), state.path)
            self.__class__, self.__dict__ = lazy.__class__, lazy.__dict__  # type: ignore[assignment]
            torch._C._swap_tensor_impl(self, lazy)


def _lazy_family(state: _State) -> lazy_logits.Family:
    shared = state.family
    if "lazy" not in shared:
        shared["lazy"] = lazy_logits.Family(state.source, shared["steps"], shared["has_loss"])
        if shared["needs_copy"]:
            shared["lazy"].copy_weight()
    family: lazy_logits.Family = shared["lazy"]
    return family


def defer(source: Source) -> Tensor:
    (logits,) = folding.computed(source, [()])
    if not _is_outermost_graph():
        return logits
    return _marked(logits, _State(source, (), {"steps": 0, "has_loss": False, "needs_copy": False}), None)


def on_leaving(logits: TracedLogits, may_stay_lazy: bool) -> Tensor:
    """As `lazy_logits.on_leaving`."""
    source, _, family = logits._state
    if not (family["has_loss"] or (may_stay_lazy and source.has_gradient)):
        with torch._C.DisableTorchFunctionSubclass():
            return logits.view_as(logits)
    if _is_outermost_graph():
        family["needs_copy"] = not family["has_loss"]
    return logits


def _marked(values: Tensor, state: _State, parent: Tensor | None) -> Tensor:
    logits = values.as_subclass(TracedLogits)
    logits._state = state
    empty = state.source.x.new_empty(0)  # noqa: F841
    comptime(_mark_node)
    return logits


def _can_fold(logits: TracedLogits) -> bool:
    if not _is_outermost_graph() or torch.is_grad_enabled() != logits._state.source.has_gradient:
        return False
    comptime(_ask_whether_read)
    return not _answer()


# The rest runs while the compiler traces, and sees its graph.


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_outermost_graph() -> bool:
    """A checkpoint or an autograd.Function has an inner one, which only tensors can leave."""
    return InstructionTranslator.current_tx().output.is_root_tracer()


def _mark_node(context: Any) -> None:
    node, empty = (context.get_local(name).as_proxy().node for name in ("logits", "empty"))
    parent = context.get_local("parent")
    family = [] if parent.python_type() is type(None) else parent.as_proxy().node.meta[_FAMILY]
    family.append(node)
    node.meta[_FAMILY] = family

    def withhold(module: fx.GraphModule) -> None:
        if not _is_read(family):
            node.replace_all_uses_with(empty, lambda user: user.op == "output")
            module.recompile()

    InstructionTranslator.current_tx().output.add_graph_finalizer(withhold)


def _is_read(family: list[fx.Node]) -> bool:
    return not all(
        user in family or user.op == "output" or _is_metadata(user) for node in family for user in node.users
    )


def _is_metadata(node: fx.Node) -> bool:
    if node.target is getattr:
        return node.args[1] in folding.PROPERTIES
    return node.target in folding.METADATA or (
        node.op == "call_method" and getattr(Tensor, str(node.target), None) in folding.METADATA
    )


_answers: list[bool] = []


def _ask_whether_read(context: Any) -> None:
    _answers.append(_is_read(context.get_local("logits").as_proxy().node.meta[_FAMILY]))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _answer() -> bool:
    return _answers.pop()
