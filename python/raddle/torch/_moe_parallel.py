"""Expert parallelism: each pair of a token and a choice travels to its expert's rank, and its result travels back.

All ranks run the same exchanges, whatever their arguments. So a rank that fails keeps its error until the next `agree`,
where all raise it.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed
from torch._compile import _disable_dynamo

from .._options import Options, updated
from ._calls import Layer
from ._checks import TYPES, wants_gradient
from ._context import has_forward_mode, has_func_transform
from ._library import Run, in_places
from ._moe import Experts, checked
from ._moe_operators import _DIFFERENTIABLE, _TENSORS, _moe, _moe_backward, saved
from ._options import current
from ._packed.weight import Weight
from ._pairs import Pairs
from ._ranks import Group, Ranks

_NAME = "parallel_moe_experts"
# If the ranks differed in one of these, an exchange would hang or mix rows up.
_TERMS = (
    "the number of experts",
    "x's H",
    "x's type",
    "whether x is on a GPU",
    "whether x needs a gradient",
    "whether routing_weights needs a gradient",
    "whether anything needs a gradient",
)


def parallel_moe_experts(
    x: Tensor,
    expert_ids: Tensor,
    routing_weights: Tensor,
    gate_up: Weight,
    down: Weight,
    *,
    group: Group = None,
    sm_limit: int | None = None,
    **keywords: Any,
) -> Tensor:
    """`moe_experts`, with the experts divided among the ranks of `group`. All must call it, and its backward pass.

    A token travels by all-to-all once for each of its choices. Use NCCL on GPUs and gloo on the CPU. This has been
    tested with two gloo processes, and has not run on several GPUs.

    - The ranks must agree in E, H, the type of `x`, and whether `x`, the routing weights or anything at all needs a
      gradient.
    - The host waits for the numbers of rows to exchange, and in each pass to learn that no rank has failed. So a CUDA
      graph cannot capture the call, and it is a graph break for `torch.compile`.
    - An expert's gradient is the sum over all ranks' tokens, so leave the experts out of a data-parallel reduction over
      `group`. Second derivatives raise an error.
    - Each weighted result is rounded to x's type before it travels, so the bits differ from one process's.

    Args:
        x, routing_weights: Of this rank's tokens, which may be none.
        expert_ids: Among all ranks' experts: rank r has r E to (r + 1) E - 1. Any other id adds nothing.
        gate_up, down: This rank's E experts.
        group: By default all processes.
        sm_limit: Occupy at most this many SMs in both passes, to leave room for communication on other streams. A call
            does not overlap its own exchanges with its GEMMs. None keeps the limit of `options`.
        keywords: Those of `moe_experts`, for this rank's experts.

    Raises:
        TypeError, ValueError: On every rank, if any rank's call was refused or they disagree. Other failures of either
            pass are raised on every rank too, and name the rank that failed. The group stays usable.
    """
    return _run(x, expert_ids, routing_weights, gate_up, down, group, sm_limit, keywords)


@_disable_dynamo  # the numbers of rows are new in every call, so each would compile another graph
def _run(
    x: Tensor, ids: Tensor, weights: Tensor, gate_up: Weight, down: Weight, group: Group, sm_limit: Any, keywords: Any
) -> Tensor:
    def prepare() -> tuple[Layer, Options]:
        for name, value in keywords.items():
            if name not in Experts._fields:
                raise TypeError(f"{_NAME}: {name} is {value!r}, but neither it nor moe_experts has such a keyword")
        layer = checked(_NAME, x, ids, weights, Experts(gate_up, down, **keywords))
        if has_func_transform() or has_forward_mode():
            raise RuntimeError(f"{_NAME} is called under torch.func or in forward mode, but it supports neither")
        return layer, updated(current.options, None, sm_limit, None, None)

    if not (distributed.is_available() and distributed.is_initialized()):
        prepare()
        raise ValueError(f"{_NAME}: there is no process group, but one is needed; call init_process_group first")
    ranks = Ranks(_NAME, group, x)
    numbers = torch.zeros(ranks.count, 1 + len(_TERMS), dtype=torch.int64, device=ranks.device)
    with ranks.deferring_errors():
        layer, options = prepare()
        ranks.check_device("x", x)
        pairs = Pairs(ids // gate_up.shape[0], ranks.count)
        wants = wants_gradient(layer.x), wants_gradient(weights), wants_gradient(*layer)
        terms = gate_up.shape[0], x.shape[1], TYPES.index(layer.x.dtype), x.is_cuda, *wants
        sizes = pairs.ends.diff(prepend=pairs.ends.new_zeros(1)).to(ranks.device)
        numbers = torch.stack([sizes, *[torch.full_like(sizes, term) for term in terms]], 1)
    (sent, *_), (received, *columns) = ranks.agree(numbers)
    for name, term, column in zip(_TERMS, terms, columns, strict=True):
        if len(set(column)) > 1:
            shown = [TYPES[number] if name == "x's type" else type(term)(number) for number in column]
            raise ValueError(f"{_NAME}: {name} is {shown} by rank, but it must be the same on all")
    apply: Run = _Parallel.apply
    return apply(*layer, _Route(ranks, pairs, sent, received), options, wants[2])


class _Route(NamedTuple):
    ranks: Ranks
    pairs: Pairs
    sent: list[int]
    received: list[int]

    def send(self, rows: Tensor) -> Tensor:
        """From a row for each of this rank's pairs, sorted by rank, to a row for each pair that chose this rank."""
        return self.ranks.exchange(rows[: sum(self.sent)], self.sent, self.received)

    def send_back(self, rows: Tensor) -> Tensor:
        """The other way, to [T,k,columns]. The row of an outside id is zero."""
        rows = self.ranks.exchange(rows, self.received, self.sent)
        return self.pairs.by_token(torch.nn.functional.pad(rows, (0, 0, 0, self.pairs.shape.numel() - len(rows))))


class _Parallel(torch.autograd.Function):
    """The whole layer is one node, so that all ranks run the same exchanges, whichever gradients each asks for."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        *fields, route, options, keeps = arguments
        layer, pairs = Layer(*fields), route.pairs
        # Weighting a row where it is made spares the backward pass from keeping it.
        arrived = layer._replace(
            x=route.send(pairs.of_tokens(layer.x)),
            routing_weights=route.send(pairs.of_pairs(layer.routing_weights.float())).unsqueeze(1),
            expert_ids=route.send(pairs.of_pairs((layer.expert_ids % layer.experts).int())).unsqueeze(1),
        )
        with route.ranks.deferring_errors():
            rows, *kept = _moe(keeps, *arrived, *options)
        route.ranks.agree()
        if keeps:
            ctx.save_for_backward(*kept, *arrived[:_TENSORS])
            ctx.route, ctx.settings = route, (*arrived[_TENSORS:], *options)
        result: Tensor = route.send_back(rows).sum(1, dtype=rows.dtype)  # without a type, autocast would widen it
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        route, wanted = ctx.route, list(ctx.needs_input_grad[:_DIFFERENTIABLE])
        arrived = route.send(route.pairs.of_tokens(grad.detach()))
        with route.ranks.deferring_errors():
            kept, tensors = saved(ctx)  # first, since a checkpoint then repeats the forward pass's exchanges
            if torch.is_grad_enabled():
                raise RuntimeError(f"create_graph is set, but the gradients of {_NAME} cannot be differentiated again")
            dx, dweights, *rest = in_places(_moe_backward(kept, arrived, wanted, *tensors, *ctx.settings), wanted)
        route.ranks.agree()
        dx = None if dx is None else route.send_back(dx).sum(1, dtype=dx.dtype)
        dweights = None if dweights is None else route.send_back(dweights).squeeze(2)
        return dx, dweights, *rest, *[None] * (len(ctx.needs_input_grad) - _DIFFERENTIABLE)
