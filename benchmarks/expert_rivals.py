"""Other libraries' experts layers as peers, for the operands of experts.py. Each is checked as raddle's side is.

Ids and routing weights reach each in the types that its own router gives, and that conversion is not timed.
"""

import functools
from collections.abc import Callable

import experts
import rivals
from humming_rival import BLOCK_FP8, Coding, HummingGemm
from racing import Side
from timing import Operands
from torch import Tensor

VLLM_MOE = "vllm.model_executor.layers.fused_moe"
SWIGLU = {"activation_type": "binary_split", "activation_impl": "__fdividef(a * b, 1.f + __expf(-a))"}


def as_routed(x: Tensor, ids: Tensor, weights: Tensor, dy: Tensor) -> Operands:
    return x, ids.int(), weights.float(), dy


def side_of(ours: Side, pass_name: str, forward: experts.Forward) -> Side:
    return ours._replace(run=functools.partial(experts.run, pass_name, forward), prepare=as_routed)


def vllm(ours: Side, device: str) -> dict[str, Side]:
    """The forward pass, with weights in bf16 or in block-scaled fp8."""
    if not (library := rivals.installed(f"{VLLM_MOE}.fused_moe", device)):
        return {}

    def forward(x: Tensor, ids: Tensor, weights: Tensor, gate_up: Tensor, down: Tensor, *scales: Tensor) -> Tensor:
        config = None
        if scales:
            config = library.FusedMoEQuantConfig.make(
                gate_up.dtype, block_shape=[128, 128], w1_scale=scales[0], w2_scale=scales[1]
            )
        return library.fused_experts(x, gate_up, down, weights, ids, quant_config=config)

    return {"vllm": side_of(ours, "forward", forward)}


def humming(ours: Side, row: experts.Row, device: str, coding: Coding = BLOCK_FP8) -> dict[str, Side]:
    """The forward pass.

    Humming neither sorts the pairs nor sums them, so vLLM's kernels do, as when vLLM serves with it. Without vLLM, it
    is given its pairs sorted, which is not timed, and PyTorch sums them.
    """
    if not rivals.installed("humming", device):
        return {}
    sorter = rivals.installed(f"{VLLM_MOE}.moe_align_block_size", device)
    summer = rivals.installed(f"{VLLM_MOE}.moe_fused_mul_sum", device)

    @functools.cache  # made on first use, so that a refusal is this row's alone
    def projections() -> list[HummingGemm]:
        return [HummingGemm(coding, row.tokens * row.top_k, n, k, device, row.experts) for n, k in row.matrix_shapes]

    def pack(gate_up: Tensor, down: Tensor, *scales: Tensor) -> Operands:
        first, second = projections()
        return *first.packed(gate_up, *scales[:1]), *second.packed(down, *scales[1:])

    def tables_of(sort: Callable[[int], Operands]) -> Operands:
        """Three for each GEMM. They share one sort if their tiles are equally tall."""
        sort = functools.cache(sort)
        return tuple(table for each in projections() for table in sort(each.tile_rows))

    def pairs(x: Tensor, tables: Operands, packed: Operands) -> Tensor:
        first, second = projections()
        both = first(x, packed[:2], tables[:3], row.top_k)
        return second(both, packed[2:], tables[3:], 1, **SWIGLU).unflatten(0, (-1, row.top_k))

    def forward(x: Tensor, ids: Tensor, weights: Tensor, *packed: Tensor) -> Tensor:
        tables = tables_of(lambda rows: sorter.moe_align_block_size(ids, rows, row.experts))
        return summer.moe_fused_mul_sum(pairs(x, tables, packed), weights)

    def presort(x: Tensor, ids: Tensor, weights: Tensor, _: Tensor) -> Operands:
        generate = rivals.installed("humming.testing.data", device).generate_moe_tensors
        return x, weights, *tables_of(lambda rows: generate(ids, row.experts, "indexed", rows)[2:])

    def run_presorted(x: Tensor, weights: Tensor, *others: Tensor) -> list[Tensor]:
        return [(weights[:, None] @ pairs(x, others[:6], others[6:])).squeeze(1)]

    if sorter and summer:
        return {"humming": side_of(ours, "forward", forward)._replace(prepare_shared=pack)}
    return {"humming_presorted": ours._replace(run=run_presorted, prepare=presort, prepare_shared=pack)}


def sonic_moe(ours: Side, device: str) -> dict[str, Side]:
    """Both passes in bf16. These are the stages of its top-k layer that follow the router, which raddle's layer lacks.

    It gets its preferred weights, in which the rows of gate and up take turns.
    """
    if not (library := rivals.installed("sonicmoe.functional", device)):
        return {}

    def forward(x: Tensor, ids: Tensor, weights: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
        (tokens, top_k), count = ids.shape, len(down)
        sizes, borders, *orders = (ids.new_empty(length) for length in (count, count + 1, *[ids.numel()] * 3))
        library.TC_topk_router_metadata_triton(ids, count, sizes, borders, *orders)
        rest = top_k, *orders, None, False, library.ActivationType.SWIGLU
        inner = library._UpProjection.apply(x, gate_up.permute(1, 2, 0), None, borders, ids.numel(), *rest, False)
        return library._DownProjection.apply(*inner, down.permute(1, 2, 0), None, weights, borders, tokens, *rest)

    def regrouped(gate_up: Tensor, *runs: int) -> Tensor:
        return gate_up.unflatten(1, runs).transpose(1, 2).flatten(1, 2)

    def is_right(results: list[Tensor], *operands: Tensor) -> bool:
        *others, d_gate_up, d_down = results
        return ours.is_right([*others, regrouped(d_gate_up, -1, 2), d_down], *operands)

    def interleave(gate_up: Tensor, down: Tensor) -> Operands:
        return regrouped(gate_up, 2, -1), down

    return {"sonic_moe": side_of(ours, "train", forward)._replace(is_right=is_right, prepare_shared=interleave)}
