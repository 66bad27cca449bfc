"""fp8 operands and their values in float64, for both frameworks' tests.

Data are small multiples of 1/4 and scales are powers of two, so every sum is exact, even in the tensor cores' 14 bits.
"""

import torch
from cases import values

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
M, N, K = 24, 144, 272  # the last blocks are short
SIZES, TOKENS = [0, 37, 0, 1, 130], 176

BLOCKS = {  # of A and B
    "tensor": ((-1, -1), (-1, -1)),
    "row": ((1, -1), (-1, 1)),
    "block": ((1, 128), (128, 128)),
    "block_1d": ((1, 128), (128, 1)),
}


def scale_shape(shape, block):
    return (
        *shape[:-2],
        *[1 if side == -1 else -(-extent // side) for extent, side in zip(shape[-2:], block, strict=True)],
    )


def operand(shape, block, device="cpu", dtype=E4M3):
    scale = torch.randint(-1, 2, scale_shape(shape, block)).float().exp2()
    return values(*shape).to(dtype).to(device), scale.to(device)


def spread(scale, shape, block):
    """A scale for each element."""
    for axis, side in zip((-2, -1), block, strict=True):
        scale = scale.repeat_interleave(shape[axis] if side == -1 else side, axis).narrow(axis, 0, shape[axis])
    return scale


def dequantised(data, scale, block):
    return data.cpu().double() * spread(scale.cpu().double(), data.shape, block)


def factors(recipe, a_shape=(M, K), b_shape=(K, N), device="cpu", b_type=E4M3):
    """The first four arguments of a scaled product, and the two factors in float64."""
    a_block, b_block = BLOCKS[recipe]
    (a, scale_a), (b, scale_b) = operand(a_shape, a_block, device), operand(b_shape, b_block, device, b_type)
    return (a, b, scale_a, scale_b), (dequantised(a, scale_a, a_block), dequantised(b, scale_b, b_block))


def masked_product(x, w, sizes):
    return (x @ w) * (torch.arange(x.shape[1]) < torch.tensor(sizes)[:, None])[..., None]


def bits(x):
    return x.contiguous().view(torch.uint8).cpu()


def relative_error(got, want):
    return ((got.cpu().double() - want.cpu().double()).norm() / want.cpu().double().norm()).item()
