"""Other libraries' grouped products, with their arguments."""

import torch
from torch import Tensor

from .._groups import check_axes
from ._checks import check_dense
from ._grouped import multiply
from ._matmul import matmul


def grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    offs: Tensor | None = None,
    bias: None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """`torch._grouped_mm` and `torch.nn.functional.grouped_mm`, without their rules on alignment and types.

    `offs` holds the running totals that divide T, and what lies past the last is zero in the result:

        [T,K] @ [G,K,N] -> [T,N]      [G,M,K] @ [K,T] -> [M,T]      [M,T] @ [T,N] -> [G,M,N]

    [G,M,K] @ [G,K,N] is a batched product, and takes no `offs`. As in PyTorch, a bias is refused.
    """
    if bias is not None:
        raise ValueError("grouped_mm: bias is given, but it must be None; grouped_matmul takes one")
    check_dense("grouped_mm", "mat_a", mat_a, mat_a, "mat_a")
    check_dense("grouped_mm", "mat_b", mat_b, mat_a, "mat_a")
    if mat_a.dim() == mat_b.dim() == 3:
        if offs is not None:
            raise ValueError("grouped_mm: offs is given, but it must be None when both operands have three axes")
        check_axes("grouped_mm", [("mat_a", mat_a, "GMK"), ("mat_b", mat_b, "GKN")])
        return matmul(mat_a, mat_b, out_dtype=out_dtype)
    if offs is None:
        raise ValueError("grouped_mm: offs is None, but it must be given unless both operands have three axes")
    a_axes, b_axes = ("GMK", "KT") if mat_a.dim() == 3 else ("TK", "GKN") if mat_b.dim() == 3 else ("MT", "TN")
    a, b = ("mat_a", mat_a, a_axes), ("mat_b", mat_b, b_axes)
    return multiply("grouped_mm", a, b, ("offs", offs, "G"), out_dtype=out_dtype)


def gmm(a: Tensor, b: Tensor, batch_sizes: Tensor, trans_b: bool = False) -> Tensor:
    """`grouped_gemm.ops.gmm`: `a` is [T,K], and `b` is [G,K,N], or [G,N,K] with `trans_b`.

    `batch_sizes` holds G counts, on the CPU or on a's device.
    """
    if isinstance(a, Tensor) and isinstance(batch_sizes, Tensor) and batch_sizes.is_cpu and not a.is_cpu:
        # The clone is not pinned, so it is read before `to` returns, and the caller may then change its own.
        batch_sizes = batch_sizes.clone().to(a.device, non_blocking=True)
    return multiply("gmm", ("a", a, "TK"), ("b", b, "GNK" if trans_b else "GKN"), ("batch_sizes", batch_sizes, "G"))
