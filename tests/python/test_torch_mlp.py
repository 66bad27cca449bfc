"""gated_mlp beside three linear layers in float64."""

import pytest
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import raddle.torch
from raddle.torch import gated_mlp

GATES = {
    "swiglu": ({}, lambda g, u: functional.silu(g) * u),
    "geglu": ({}, lambda g, u: functional.gelu(g) * u),
    "geglu_tanh": ({}, lambda g, u: functional.gelu(g, approximate="tanh") * u),
    "limited_swiglu": ({"limit": 0.9}, lambda g, u: functional.silu(g.clamp(max=0.9)) * u.clamp(-0.9, 0.9)),
    "clamped_swiglu": ({"alpha": 1.5, "limit": 99}, lambda g, u: g * torch.sigmoid(1.5 * g) * (u + 1)),
}


def operands(device, dtype=torch.float32, tokens=(2, 19), hidden=24, width=40):
    shapes = (*tokens, hidden), (width, hidden), (width, hidden), (hidden, width)
    scales = 1, hidden**-0.5, hidden**-0.5, max(width, 1) ** -0.5
    return [(torch.randn(s) * by).to(device, dtype).requires_grad_() for s, by in zip(shapes, scales, strict=True)]


def plain(x, gate, up, down, activation="swiglu"):
    return functional.linear(GATES[activation][1](functional.linear(x, gate), functional.linear(x, up)), down)


def both_passes(function, tensors):
    result = function(*tensors)
    cotangent = torch.randn(result.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(result)
    return [result, *torch.autograd.grad(result, [x for x in tensors if x.requires_grad], cotangent)]


def errors(function, tensors, reference=plain):
    exact = both_passes(reference, [x.detach().double().requires_grad_(x.requires_grad) for x in tensors])
    pairs = zip(both_passes(function, tensors), exact, strict=True)
    return torch.stack([(got - want).norm() / want.norm() for got, want in pairs]).detach()


@pytest.mark.parametrize("activation", GATES)
def test_every_gate_and_its_gradients(device, activation):
    def ours(*tensors):
        return gated_mlp(*tensors, activation=activation, **GATES[activation][0])

    assert errors(ours, operands(device), lambda *tensors: plain(*tensors, activation)).max() < 1e-5


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_errors_are_no_larger_than_those_of_three_linear_layers(device, dtype):
    shape = ((3, 700), 1000, 2760) if device == "cuda" else ((70,), 72, 136)
    tensors = operands(device, dtype, *shape)
    assert (errors(gated_mlp, tensors) <= errors(plain, tensors)).all()


@pytest.mark.parametrize("recipe", ["tensor", "row", "block"])
@pytest.mark.parametrize("width", [136, 256])
def test_a_recipe_is_as_close_as_in_linear_layers(device, recipe, width):
    def layers(x, *weights):
        def linear(x, weight):
            layer = raddle.torch.Linear(1, 1, bias=False, recipe=recipe)
            return torch.func.functional_call(layer, {"weight": weight}, x)

        return linear(functional.silu(linear(x, weights[0])) * linear(x, weights[1]), weights[2])

    x, *weights = operands(device, torch.bfloat16, (1100 if device == "cuda" else 70,), 144, width)
    tensors = [(x * torch.rand_like(x[:, :1])).detach().requires_grad_(), *weights]
    ours = errors(lambda *tensors: gated_mlp(*tensors, recipe=recipe), tensors)
    assert (ours > 0.01).all()
    assert (ours < 1.1 * errors(layers, tensors)).all()


@pytest.mark.parametrize("wanted", range(4))
def test_one_gradient_alone(device, wanted):
    tensors = [x.detach().requires_grad_(index == wanted) for index, x in enumerate(operands(device, torch.float16))]
    assert errors(gated_mlp, tensors).max() < 1e-3


def test_the_halves_of_one_weight_and_transposed_storage(device):
    x, gate, up, down = operands(device, torch.float16)
    tensors = [x, torch.cat([gate, up]).detach().requires_grad_(), down.detach().T.contiguous().requires_grad_()]

    def through(function):
        return lambda x, both, down: function(x, *both.chunk(2), down.T)

    assert errors(through(gated_mlp), tensors, through(plain)).max() < 1e-3


@pytest.mark.parametrize("recipe", [None, "row", "block"])
@pytest.mark.parametrize("shape", [((0,), 16, 128), ((3,), 16, 0)])
def test_empty_extents_give_zeros(device, shape, recipe):
    tensors = operands(device, torch.bfloat16, *shape)
    results = both_passes(lambda *tensors: gated_mlp(*tensors, recipe=recipe), tensors)
    for got, like in zip(results, [tensors[0], *tensors], strict=True):
        assert torch.equal(got, torch.zeros_like(like))


def test_autocast_checkpoints_and_inference_give_the_same_bits(device):
    tensors = operands(device)
    expected = both_passes(lambda *tensors: gated_mlp(*[x.bfloat16() for x in tensors]), tensors)
    with torch.autocast(device, torch.bfloat16):
        for function in (gated_mlp, lambda *tensors: checkpoint(gated_mlp, *tensors, use_reentrant=False)):
            assert all(map(torch.equal, both_passes(function, tensors), expected))
        with torch.inference_mode():
            assert torch.equal(gated_mlp(*tensors), expected[0])


def test_one_compiled_graph_takes_any_token_count(device):
    compiled = torch.compile(gated_mlp, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for tokens in (19, 50):
            tensors = operands(device, torch.bfloat16, (2, tokens))
            assert all(map(torch.equal, both_passes(compiled, tensors), both_passes(gated_mlp, tensors)))


def test_second_derivatives_and_torch_func(device):
    def penalty(function):
        def run(*tensors):
            return torch.autograd.grad(function(*tensors).square().sum(), tensors[0], create_graph=True)[0]

        return run

    tensors = operands(device)
    assert errors(penalty(gated_mlp), tensors, penalty(plain)).max() < 1e-5
    tangents = tuple(torch.randn_like(x) for x in tensors)
    for transform in (
        lambda f: torch.func.jvp(f, tuple(tensors), tangents)[1],
        lambda f: torch.vmap(torch.func.grad(lambda *x: f(*x).sum(), 1), (0, None, None, None))(*tensors),
    ):
        torch.testing.assert_close(transform(gated_mlp), transform(plain), rtol=1e-4, atol=1e-4)


def test_flops_are_those_of_three_linear_layers():
    counts = []
    for function in (gated_mlp, plain):
        with FlopCounterMode(display=False) as counter:
            function(*operands("cpu")).sum().backward()
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1] > 0


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", [None, "tensor", "block"])
def test_a_row_keeps_its_bits_in_any_batch_and_under_replay(recipe):
    x, *weights = (x.detach() for x in operands("cuda", torch.bfloat16, (1024,), 1024, 2816))
    with raddle.torch.options(batch_invariant=True):
        whole = gated_mlp(x, *weights, recipe=recipe)
        for count in (1, 17, 257):
            assert torch.equal(gated_mlp(x[:count], *weights, recipe=recipe), whole[:count])
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            replayed = gated_mlp(x, *weights, recipe=recipe)
    x.copy_(x.flip(0))
    graph.replay()
    assert torch.equal(replayed, whole.flip(0))


def test_refusals_name_the_arguments():
    x, gate, up, down = operands("cpu")
    with pytest.raises(ValueError, match="gated_mlp: x is 2x19x24, gate is 40x24, up is 40x24 and down is 40x24, but"):
        gated_mlp(x, gate, up, down.T)
    with pytest.raises(TypeError, match=r"gated_mlp: up is torch\.float16, but it must have x's type"):
        gated_mlp(x, gate, up.half(), down)
    with pytest.raises(ValueError, match="gated_mlp: activation is 'silu', but it must be one of"):
        gated_mlp(x, gate, up, down, activation="silu")
    with pytest.raises(ValueError, match="gated_mlp: recipe is 'fp8'"):
        gated_mlp(x, gate, up, down, recipe="fp8")
