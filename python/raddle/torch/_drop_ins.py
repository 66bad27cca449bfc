"""Other libraries' grouped GEMMs, with their arguments."""

import torch
from torch import Tensor

from .._groups import check_axes, check_numbers
from ._checks import check_dense
from ._grouped import multiply
from ._kinds import as_node, is_foreign, is_proxy
from ._matmul import matmul_as_given


def grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    offs: Tensor | None = None,
    bias: None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """Replaces `torch._grouped_mm` and `torch.nn.functional.grouped_mm`, without their rules on alignment and types.

    `offs` holds the running totals that divide T. The result is not padded, and is zero past the last offset.

    - [T,K] @ [G,K,N] gives [T,N].
    - [G,M,K] @ [K,T] gives [M,T].
    - [M,T] @ [T,N] gives [G,M,N].
    - [G,M,K] @ [G,K,N] is a batched GEMM, and takes no `offs`.

    As in PyTorch, a bias is refused and autocast casts nothing. Operands that raddle has no kernel for, such as a
    quantised tensor subclass, go to PyTorch's function.
    """
    if is_proxy(mat_a, mat_b, offs):
        return as_node(grouped_mm, mat_a, mat_b, offs, bias, out_dtype)  # type: ignore[no-any-return]
    if is_foreign(mat_a, mat_b, offs):
        return torch._grouped_mm(mat_a, mat_b, offs=offs, bias=bias, out_dtype=out_dtype)
    if bias is not None:
        raise ValueError("grouped_mm: bias is given, but it must be None; grouped_matmul takes one")
    a_is_batch, b_is_batch = getattr(mat_a, "ndim", 0) == 3, getattr(mat_b, "ndim", 0) == 3
    if offs is not None and not (a_is_batch and b_is_batch):
        a_axes, b_axes = ("GMK", "KT") if a_is_batch else ("TK", "GKN") if b_is_batch else ("MT", "TN")
        a, b = ("mat_a", mat_a, a_axes), ("mat_b", mat_b, b_axes)
        return multiply("grouped_mm", a, b, ("offs", offs, "G"), out_dtype=out_dtype, casts=False)
    check_dense("grouped_mm", "mat_a", mat_a, mat_a, "mat_a")
    check_dense("grouped_mm", "mat_b", mat_b, mat_a, "mat_a")
    if offs is not None:
        raise ValueError("grouped_mm: offs is given, but it must be None when both operands have three axes")
    if not (a_is_batch and b_is_batch):
        raise ValueError("grouped_mm: offs is None, but it must be given unless both operands have three axes")
    check_axes("grouped_mm", [("mat_a", mat_a, "GMK"), ("mat_b", mat_b, "GKN")])
    return matmul_as_given(mat_a, mat_b, out_dtype=out_dtype)


def gmm(a: Tensor, b: Tensor, batch_sizes: Tensor, trans_b: bool = False) -> Tensor:
    """Replaces `grouped_gemm.ops.gmm`. `a` is [T,K], and `b` is [G,K,N], or [G,N,K] with `trans_b`.

    `batch_sizes` holds G counts, on the CPU, where they are checked, or on a's device, as a CUDA graph needs.
    """
    if is_proxy(a, b, batch_sizes, trans_b):
        return as_node(gmm, a, b, batch_sizes, trans_b)  # type: ignore[no-any-return]
    if is_foreign(a, b):
        return _looped(a, b.mT if trans_b else b, batch_sizes.tolist())
    left, right = ("a", a, "TK"), ("b", b, "GNK" if trans_b else "GKN")
    return multiply("gmm", left, right, ("batch_sizes", batch_sizes, "G"), takes_host_numbers=True)


def _looped(a: Tensor, b: Tensor, sizes: list[int]) -> Tensor:
    """One of PyTorch's GEMMs for each group, as in the original."""
    if not torch.compiler.is_compiling():
        check_numbers("gmm", "batch_sizes", sizes, False, a.shape[0], False)
    *groups, rest = a.split([*sizes, a.shape[0] - sum(sizes)])
    products = [rows @ matrix for rows, matrix in zip(groups, b, strict=True)]
    return torch.cat([*products, a.new_zeros((rest.shape[0], b.shape[2]))])
