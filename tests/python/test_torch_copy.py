"""raddle.torch's copies between layouts."""

import pytest
import torch
from fp8_cases import E4M3, bits
from grouped_cases import assert_same

from raddle.torch import copy, permute, transpose

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")


@pytest.mark.parametrize("dtype", [E4M3, torch.uint8, torch.bfloat16, torch.float32, torch.float64, torch.complex64])
def test_every_bit_is_kept(device, dtype):
    raw = torch.randint(0, 256, (3, 70, 33, dtype.itemsize), dtype=torch.uint8)  # with NaNs of any payload
    x = raw.to(device).view(dtype).squeeze(3)
    results = transpose(x), permute(x[:, ::2], (-1, 0, 1))
    assert [(y.dtype, y.is_contiguous()) for y in results] == [(dtype, True)] * 2
    wants = raw.transpose(1, 2), raw[:, ::2].permute(2, 0, 1, 3)
    assert_same([bits(y) for y in results], [want.flatten(2) for want in wants])


def test_copy_writes_only_its_target(device):
    source, memory = torch.randn(9, device=device).expand(5, 9), torch.zeros(9, 8, device=device)
    target, version = memory[:, :5].T, memory._version
    assert copy(source, target) is target
    assert memory._version > version
    assert_same(memory, torch.cat([source.T, source.new_zeros(9, 3)], 1))


def test_scalars_empty_tensors_and_lazy_views():
    x = torch.randn(3, 4, dtype=torch.complex64)
    for source in (x.conj(), x.conj().imag, x[:0], x.real > 0):
        assert_same(transpose(source), source.mT.resolve_conj().resolve_neg())
    assert_same(permute(torch.tensor(3), ()), torch.tensor(3))


def test_gradients():
    x = torch.randn(2, 3, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: permute(x, (1, 2, 0)), x)
    assert torch.autograd.gradgradcheck(transpose, x)
    weights = torch.randn(4, 2, dtype=torch.float64)
    each = torch.vmap(torch.func.grad(lambda x: (transpose(x) * weights).sum()), 1)
    assert_same(each(x.detach()), weights.T.expand(3, 2, 4))


def test_opcheck():
    options = False, 0, "", False
    torch.library.opcheck(torch.ops.raddle._permute.default, (torch.randn(2, 3, requires_grad=True), [1, 0], *options))
    torch.library.opcheck(torch.ops.raddle._copy_into.default, (torch.zeros(3, 2).T, torch.randn(2, 3), *options))


def test_compile(device):
    def function(x, target):
        copy(x.detach(), target)
        return permute(transpose(x), (2, -3, 1))

    torch.compiler.reset()
    x, target = torch.randn(2, 3, 4, device=device, requires_grad=True), torch.zeros(2, 4, 3, device=device).mT
    y = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")(x, target)
    assert_same([y, target, *torch.autograd.grad(y, x, y)], [x.transpose(0, 1), x, x])


X = torch.ones(4, 4)
REFUSALS = [
    (lambda: transpose(X[0]), ValueError, "x is 4, but it must have at least 2 axes"),
    (lambda: transpose(X.to(torch.complex128)), TypeError, "x is torch.complex128"),
    (lambda: transpose(X.to_sparse()), TypeError, "x is sparse"),
    (lambda: transpose(torch.ones([1] * 9)), ValueError, "the limit is 8"),
    (lambda: permute(X, (1, -1)), ValueError, r"dims is \(1, -1\)"),
    (lambda: permute(X, (0, 1, 2)), ValueError, r"dims is \(0, 1, 2\)"),
    (lambda: permute(X, 1), TypeError, "dims is 1"),
    (lambda: copy(X, X.int()), TypeError, "target is torch.int32"),
    (lambda: copy(X, X[:2]), ValueError, "target is 2x4"),
    (lambda: copy(X, X.T), ValueError, "overlap"),
    (lambda: copy(X, torch.ones(4).expand(4, 4)), ValueError, "copy: target"),
    (lambda: copy(X.clone().requires_grad_(), X), ValueError, "none flows through target"),
]


@pytest.mark.parametrize(("call", "error", "message"), REFUSALS, ids=[message for *_, message in REFUSALS])
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
