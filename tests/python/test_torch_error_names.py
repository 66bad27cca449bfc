"""The library's refusals name the function that was called, and its own arguments."""

import re

import pytest
import torch

from raddle.torch import Linear, copy, grouped_matmul, grouped_wgrad, matmul, scaled_matmul

B, W, SIZES = torch.ones(4, 4), torch.ones(2, 4, 4), torch.tensor([2, 2], dtype=torch.int32)
FP8, ONE = torch.ones(16, 16).to(torch.float8_e4m3fn), torch.ones(())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: matmul(B, B, out=B), r"matmul: out \(.*\) overlaps a "),
        (lambda: matmul(B, B, c=B.int()), "matmul: c is i32 and the result is f32"),
        (lambda: matmul(B, B, c=B.int(), out=B.half()), "matmul: c is i32 and out is f16"),
        (lambda: grouped_matmul(B, W, SIZES, out=B), r"grouped_matmul: out \(.*\) overlaps x "),
        (lambda: grouped_matmul(B, W, SIZES, out=W[0]), r"grouped_matmul: out \(.*\) overlaps w "),
        (lambda: grouped_wgrad(B, W[0], SIZES, out=W), r"grouped_wgrad: out \(.*\) overlaps dy "),
        (lambda: scaled_matmul(FP8, FP8, ONE, ONE, recipe="tensor", out=FP8), r"scaled_matmul: out \(.*\) overlaps a "),
        (lambda: Linear(4, 6)(B.half()), "Linear: input is torch.float16 and weight is torch.float32"),
        (lambda: Linear(8, 6)(B), "Linear: input is 4x4 and weight is 6x8"),
        (lambda: copy(B, B.T), r"copy: target \(.*\) overlaps source "),
    ],
)
def test_a_refusal_has_the_callers_names(call, message):
    with pytest.raises((TypeError, ValueError), match=f"^{message}") as refusal:
        call()
    assert not re.search(r"\b([ABCD]|gemm)\b|`", str(refusal.value))


def test_users_text_in_a_refusal_is_not_renamed():
    with pytest.raises(ValueError, match=r"extras\['D'\] is 4x3"):
        matmul(B, B, expression="acc + D", extras={"D": B[:, :3]})
