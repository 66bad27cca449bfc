"""Humming's GEMM, with the kernel that its own heuristics pick."""

from collections.abc import Callable
from typing import NamedTuple

import rivals
import torch
from timing import Operands
from torch import Tensor


class Coding(NamedTuple):
    """The keywords of Humming's schemas."""

    weights: dict[str, object]
    tensors: Callable[..., Operands]  # from a trial's weight to its codes, in bytes along K, and their scales
    inputs: dict[str, object] | None = None  # None leaves them in bf16
    multiples: tuple[int, int] = (1, 1)  # that N and K are padded to


# With a bf16 scale for each 1x128, which is what Humming makes of a block-scaled checkpoint.
BLOCK_FP8 = Coding(
    {"b_dtype": "float8e4m3", "weight_scale_group_size": 128},
    lambda values, scale: (values, scale.repeat_interleave(128, 1).bfloat16()),
    {"a_dtype": "float8e4m3", "input_scale_group_size": 128},
)


class HummingGemm:
    """With `experts`, `m` counts the pairs of a token and an expert."""

    def __init__(self, coding: Coding, m: int, n: int, k: int, device: str, experts: int = 0) -> None:
        self.transform, self.forward, schema, tune = (
            rivals.installed(f"humming.{name}", device) for name in ("transform", "forward", "schema", "tune")
        )
        schemas = (
            schema.HummingWeightSchema(**coding.weights),
            coding.inputs and schema.HummingInputSchema(**coding.inputs),
        )
        self.coding, self.kind = coding, "indexed" if experts else "dense"
        self.config = self.transform.prepare_layer_config(
            n, k, *schemas, experts, *coding.multiples, torch_dtype=torch.bfloat16
        )
        self.tuning = tune.get_heuristics_config(self.config, m, gemm_type=self.kind)
        self.tile_rows = self.tuning["block_shape"][0]
        count = self.forward.ops.get_stream_k_locks_numel(torch.cuda.current_device())
        self.locks = torch.zeros(count, dtype=torch.int32, device=device)

    def packed(self, *weight: Tensor) -> Operands:
        codes, scales = self.coding.tensors(*weight)
        tensors = {"weight": codes.view(torch.int32), "weight_scale": scales}
        tensors = self.transform.transform_humming_tensors(self.config, tensors)
        return tensors["weight"], tensors["weight_scale"]

    def __call__(self, x: Tensor, packed: Operands, tables: Operands = (), top_k: int = 1, **activation: str) -> Tensor:
        """With experts, the result has a row for each pair, and `x` has one for each `top_k` of those."""
        values, scale, _ = self.forward.may_process_input(self.config, x, **activation)
        return self.forward.humming_forward(
            self.config,
            values,
            *packed,
            input_scale=scale,
            **dict(zip(("sorted_ids", "expert_ids", "num_tokens_padded"), tables, strict=False)),
            locks=self.locks,
            top_k=top_k,
            compute_config={"gemm_type": self.kind},
            tuning_config=self.tuning,
        )
