"""Grouped products in float64, by loops that PyTorch can differentiate, for both frameworks' tests."""

import itertools

import torch

SIZES = [0, 37, 0, 0, 1, 130, 0]
TOKENS, K, N = 176, 64, 32  # most tests use these, so that a GPU compiles few kernels


def spans(sizes):
    return [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]


def looped_matmul(x, w, sizes, bias=None):
    biases = [0] * len(sizes) if bias is None else bias.expand(len(sizes), -1)
    parts = [x[rows] @ matrix + row for rows, matrix, row in zip(spans(sizes), w, biases, strict=True)]
    return torch.cat([*parts, x.new_zeros(len(x) - sum(sizes), w.shape[2])])


def looped_wgrad(x, dy, sizes):
    return torch.stack([x[rows].T @ dy[rows] for rows in spans(sizes)])


def in_float64(function, inputs, cotangent):
    """The result and every input's gradient, each rounded once to its type."""
    leaves = [x.detach().cpu().double().requires_grad_() for x in inputs]
    result = function(*leaves)
    gradients = torch.autograd.grad(result, leaves, cotangent.cpu().double())
    return [x.detach().to(like.dtype) for x, like in zip([result, *gradients], [cotangent, *inputs], strict=True)]


def assert_same(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0, check_device=False)
