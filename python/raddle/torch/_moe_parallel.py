"""Expert parallelism: each pair of a token and a choice travels to its expert's rank, and its result travels back."""

from typing import Any, TypeAlias

import torch
from torch import Tensor, distributed

from .._options import updated
from ._checks import TYPES, wants_gradient
from ._context import current
from ._library import Run
from ._moe import Experts, checked
from ._moe_operators import Layer, run
from ._pairs import Pairs

_NAME = "parallel_moe_experts"

Group: TypeAlias = "distributed.ProcessGroup | None"


def parallel_moe_experts(
    x: Tensor,
    expert_ids: Tensor,
    routing_weights: Tensor,
    gate_up: Tensor,
    down: Tensor,
    *,
    group: Group = None,
    sm_limit: int | None = None,
    **keywords: Any,
) -> Tensor:
    """`moe_experts`, with the experts divided among the ranks of `group`. All must call it, and its backward pass.

    The host waits once, for the numbers of rows to exchange.

    Args:
        x, routing_weights: Of this rank's tokens, which may be none.
        expert_ids: Among all ranks' experts: rank r has r E to (r + 1) E - 1. Any other id adds nothing.
        gate_up, down: This rank's E experts.
        group: By default all processes.
        sm_limit: Occupy at most this many SMs, to leave room for communication. None keeps that of `options`.
        keywords: Those of `moe_experts`, for this rank's experts.

    Raises:
        TypeError, ValueError: This rank's call was refused, or the ranks disagree. No token was sent.
    """
    for name, value in keywords.items():
        if name not in Experts._fields:
            raise TypeError(f"{_NAME}: {name} is {value!r}, but neither it nor moe_experts has such a keyword")
    layer = checked(_NAME, x, expert_ids, routing_weights, Experts(gate_up, down, **keywords))
    options = updated(current.options, None, sm_limit, None, None)
    if not (distributed.is_available() and distributed.is_initialized()):
        raise ValueError(f"{_NAME}: there is no process group, but one is needed; call init_process_group first")
    if distributed.get_rank(group) < 0:
        raise ValueError(f"{_NAME}: group does not include this process, but only its members may call")

    count = gate_up.shape[0]
    pairs = Pairs(expert_ids // count, distributed.get_world_size(group))
    sent, received = _row_counts(layer, pairs.ends, group)

    def dispatched(rows: Tensor) -> Tensor:
        return _exchange(rows[: sum(sent)], sent, received, group)

    # Weighting a row where it is made spares the backward pass from keeping it.
    arrived = layer._replace(
        x=dispatched(pairs.of_tokens(layer.x)),
        routing_weights=dispatched(pairs.of_pairs(routing_weights.float())).unsqueeze(1),
        expert_ids=dispatched(pairs.of_pairs((expert_ids % count).int())).unsqueeze(1),
    )
    rows = _exchange(run(arrived, options), received, sent, group)
    rows = torch.nn.functional.pad(rows, (0, 0, 0, expert_ids.numel() - sum(sent)))
    return pairs.by_token(rows).sum(1, dtype=rows.dtype)  # without a type, autocast would widen it


def _row_counts(layer: Layer, ends: Tensor, group: Group) -> tuple[list[int], list[int]]:
    """The rows to send to each rank and to receive from it.

    With them goes all that the ranks must agree on, since otherwise a later exchange would hang or mix rows up.
    """
    terms = {
        "the number of experts": layer.gate_up.shape[0],
        "x's H": layer.x.shape[1],
        "x's type": TYPES.index(layer.x.dtype),
        "whether x needs a gradient": wants_gradient(layer.x),
        "whether routing_weights needs a gradient": wants_gradient(layer.routing_weights),
        "whether anything needs a gradient": wants_gradient(*layer),
    }
    sizes = ends.diff(prepend=ends.new_zeros(1))
    ours = torch.stack([sizes, *[torch.full_like(sizes, value) for value in terms.values()]], 1)
    theirs = torch.empty_like(ours)
    distributed.all_to_all_single(theirs, ours, group=group)
    sent, received, *columns = torch.cat([sizes.unsqueeze(0), theirs.T]).tolist()
    for (term, value), column in zip(terms.items(), columns, strict=True):
        if len(set(column)) > 1:
            shown = [TYPES[number] if term == "x's type" else type(value)(number) for number in column]
            raise ValueError(f"{_NAME}: {term} is {shown} by rank, but it must be the same on all")
    return sent, received


class _Exchange(torch.autograd.Function):
    """An all-to-all of rows. Their gradients go back the way they came."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, sent: list[int], received: list[int], group: Group) -> Tensor:
        ctx.way_back = received, sent, group
        result = rows.new_empty((sum(received), *rows.shape[1:]))
        distributed.all_to_all_single(result, rows.contiguous(), received, sent, group)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        return _exchange(grad, *ctx.way_back), None, None, None


_exchange: Run = _Exchange.apply
