"""Which RMS norms `accelerate` recognises, and which of their calls run fused. The CPU takes a GPU's decisions here."""

import copy
import pickle

import pytest
import torch
from accelerate_cases import HIDDEN, assert_alike, gradients, twins
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from raddle.torch import accelerate, acceleration_report, undo_acceleration
from raddle.torch._accelerate import norm

HAS_KERNEL = norm.has_kernel


class Llama(nn.Module):
    def __init__(self, width=HIDDEN):
        super().__init__()
        self.weight, self.tiny = nn.Parameter(torch.randn(width) / 3), 1e-2

    def unit(self, x):
        x = x.float()
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.tiny)

    def forward(self, x, gate=None):
        return self.weight * self.unit(x if gate is None else x * gate).to(x.dtype)


def variant(forward, width=HIDDEN):
    return type("Variant", (Llama,), {"forward": forward})(width)


FUSED = {
    "llama": Llama.forward,
    "in float32": lambda self, x: (self.weight * self.unit(x)).to(x.dtype),
    "gemma": lambda self, x: (self.unit(x) * (1.0 + self.weight.float())).type_as(x),
    "division": lambda self, x: (x / (x.float().square().mean(-1, True) + 1e-6).sqrt()).type_as(x) * self.weight,
}
LEFT = {
    "float32 result": lambda self, x: self.weight * self.unit(x),
    "in 16 bits": lambda self, x: self.weight * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.tiny),
    "eps outside": lambda self, x: self.weight * (x / (x.float().pow(2).mean(-1, True).sqrt() + 1e-8)).type_as(x),
    "centred": lambda self, x: Llama.forward(self, x - x.mean(-1, keepdim=True)),
    "axis 1": lambda self, x: self.weight * (x / (x.float().pow(2).mean(1, True) + 1e-6).sqrt()).type_as(x),
    "scaled": lambda self, x: 1.001 * self.weight * self.unit(x).type_as(x),
    "distant clamp": lambda self, x: self.weight * self.unit(x.clamp(max=6e4)).type_as(x),
    "detached": lambda self, x: self.weight * (x / (x.detach().float().pow(2).mean(-1, True) + 1).sqrt()).type_as(x),
    "by size": lambda self, x: self.weight * (self.unit(x).type_as(x) if len(x) < 99 else x),
    "by device": lambda self, x: self.weight * (x if x.is_cuda else self.unit(x).type_as(x)),
    "by type": lambda self, x: self.weight * (x if x.dtype == torch.float16 else self.unit(x).type_as(x)),
    "by mode": lambda self, x: self.weight * (self.unit(x).type_as(x) if torch.is_grad_enabled() else x),
}


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """The input of each call of `rms_norm` that is not a probe's."""
    seen, rms_norm = [], torch.rms_norm

    def noting(x, *others):
        seen.extend([x] if x.shape[-1] % HIDDEN == 0 else [])
        return rms_norm(x, *others)

    monkeypatch.setattr(norm, "has_kernel", lambda x: True)
    monkeypatch.setattr(torch, "rms_norm", noting)
    return seen


def results(model, x, run=None):
    x = x.detach().requires_grad_()
    y = (model if run is None else run)(x)
    grad = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(y.device)
    return gradients(model, (y.float() * grad).sum()) | {"loss": y.detach(), "x": x.grad}


@pytest.mark.parametrize("name", FUSED | LEFT)
def test_a_norm_is_recognised_by_what_it_computes(device, name, calls):
    stock, model = twins(variant((FUSED | LEFT)[name]).to(device))
    x = torch.randn(2, 5, HIDDEN, device=device)
    assert_alike(results(model, x), results(stock, x))
    (entry,) = [entry for entry in acceleration_report(model) if entry.kind == "norm"]
    assert len(calls) == entry.is_accelerated == (name in FUSED)
    assert entry.detail


@pytest.mark.parametrize("name", FUSED)
@pytest.mark.parametrize(("dtype", "scale"), [(torch.bfloat16, 1), (torch.float16, 1), (torch.float16, 1e3)])
@pytest.mark.parametrize("width", [128, 1024])
def test_the_error_is_no_larger_than_stocks(device, name, dtype, scale, width, calls):
    """Where both round once, they differ only by float32's own errors, which the factor allows for."""
    stock, model = twins(variant(FUSED[name], width).to(device, dtype))
    x = (scale * torch.randn(4, 64, width, device=device)).to(dtype)
    exact, got, theirs = results(copy.deepcopy(stock).float(), x.float()), results(model, x), results(stock, x)
    assert len(calls) == 1
    for key, want in exact.items():
        assert got[key].dtype == dtype
        assert (got[key] - want).norm() <= 1.001 * (theirs[key] - want).norm(), key


LAYOUTS = {
    "one token": (lambda x: x[0, 0, 0], True),
    "heads first": (lambda x: x.transpose(1, 2), True),
    "rotated": (lambda x: x.permute(2, 0, 1, 3), True),
    "some heads": (lambda x: x[:, :, 1:3], True),
    "some heads first": (lambda x: x[:, :, 1:3].transpose(1, 2), True),
    "columns": (lambda x: x.mT.contiguous().mT, False),
    "broadcast": (lambda x: x[:, :1].expand(x.shape), False),
    "one column": (lambda x: x[..., :1], False),
    "scalar": (lambda x: x[0, 0, 0, 0], False),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_result_has_stocks_strides(device, name, calls):
    (stock, model), (view, is_fused) = twins(Llama().to(device)), LAYOUTS[name]
    x = view(torch.randn(2, 3, 4, HIDDEN, device=device))
    got, want = results(model, x), results(stock, x)
    assert_alike(got, want)
    assert (got["loss"].stride(), len(calls)) == (want["loss"].stride(), is_fused)


class Marked(torch.Tensor):
    pass


def tangent(model, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(model(forward_ad.make_dual(x, x.flip(0)))).tangent


OWN = {
    "gate": lambda model, x: model(x, x),
    "keyword": lambda model, x: model(x=x),
    "float32 weight": lambda model, x: model(x.bfloat16()),
    "float32 input": lambda model, x: model.bfloat16()(x),
    "float64": lambda model, x: model.double()(x.double()),
    "empty": lambda model, x: model(x[:0]),
    "subclass": lambda model, x: model(x.as_subclass(Marked)),
    "forward mode": tangent,
    "vmap": lambda model, x: torch.func.vmap(model)(x),
    "fx": lambda model, x: torch.fx.symbolic_trace(nn.Sequential(model))(x),
    "export": lambda model, x: torch.export.export(model, (x,)).module()(x),
    "trace": lambda model, x: torch.jit.trace(model, x, check_trace=False)(x),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", OWN)
def test_other_calls_run_the_modules_own_code(device, name, calls):
    if name == "trace" and not hasattr(torch.jit, "trace"):
        pytest.skip("this PyTorch has no TorchScript")
    (stock, model), x = twins(Llama().to(device)), torch.randn(5, HIDDEN, device=device)
    torch.testing.assert_close(OWN[name](model, x), OWN[name](stock, x), rtol=0, atol=0)
    assert not calls


def test_only_a_gpu_has_the_kernel(device, calls, monkeypatch):
    monkeypatch.setattr(norm, "has_kernel", HAS_KERNEL)
    accelerate(Llama().to(device))(torch.randn(5, HIDDEN, device=device))
    assert len(calls) == (device == "cuda")


@pytest.mark.parametrize("name", FUSED)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_autocast_changes_nothing(device, name, dtype, calls):
    stock, model = twins(variant(FUSED[name]).to(device, dtype))
    x = torch.randn(5, HIDDEN, device=device, dtype=dtype)
    with torch.autocast(device, torch.bfloat16):
        got, want = model(x), stock(x)
        assert torch.is_autocast_enabled(device)
    assert (got.dtype, len(calls)) == (want.dtype, 1)
    assert torch.equal(got, model(x))


def test_second_derivatives_are_stocks(device, calls):
    (stock, model), x = twins(Llama().to(device)), torch.randn(5, HIDDEN, device=device)

    def slope(module):
        return lambda x: torch.autograd.grad(module(x).sin().sum(), x, create_graph=True)[0]

    assert_alike(results(model, x, slope(model)), results(stock, x, slope(stock)))
    assert len(calls) == 1


@pytest.mark.parametrize("mode", [lambda: torch.device("cpu"), lambda: FlopCounterMode(display=False)])
def test_a_checkpoint_may_recompute_outside_a_mode(device, mode, calls):
    (stock, model), x = twins(Llama().to(device)), torch.randn(5, HIDDEN, device=device)

    def run(x):
        with mode():
            return checkpoint(model, x, use_reentrant=False)

    assert_alike(results(model, x, run), results(stock, x))
    assert len(calls) == 2


def test_it_compiles_to_stocks_graph_once(device):
    graphs = []
    for model in twins(nn.Sequential(Llama(), Llama()).to(device)):
        torch.compiler.reset()
        counter = CompileCounterWithBackend("aot_eager")
        compiled = torch.compile(model, backend=counter, fullgraph=True)
        for tokens in (4, 7, 12):
            x = torch.randn(tokens, HIDDEN, device=device)
            torch._dynamo.mark_dynamic(x, 0)
            assert_alike(compiled(x), model(x))
        (graph,) = counter.graphs
        graphs.append([node.target for node in graph.graph.nodes if node.op != "placeholder"])
    assert graphs[0] == graphs[1]


def test_it_follows_its_module_and_can_be_undone(calls):
    (stock, model), x = twins(Llama()), torch.randn(5, HIDDEN)
    stock.tiny = model.tiny = 0.7
    for twin in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_alike(twin(x), stock(x))
    assert len(calls) == 3
    stock.unit = model.unit = torch.tanh
    assert_alike(model(x), stock(x))
    assert not any(entry.is_accelerated for entry in acceleration_report(model))
    assert (type(undo_acceleration(model)), vars(model).keys(), len(calls)) == (Llama, vars(stock).keys(), 3)
