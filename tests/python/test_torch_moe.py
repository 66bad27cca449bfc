"""raddle.torch.moe_experts."""

import pytest
import torch
from grouped_cases import assert_same
from moe_cases import BOUNDS, TOP, WIDTH, E, H, T, arguments, assert_near, random_ids, reference, results_of
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from raddle.torch import moe_experts, options, quantize

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")

GATES = {
    "swiglu": {},
    "geglu": {"activation": "geglu", "interleaved": True},
    "geglu_tanh": {"activation": "geglu_tanh"},
    "gpt-oss": {"activation": "clamped_swiglu", "interleaved": True},
    "clamped": {"activation": "clamped_swiglu", "alpha": 0.9, "limit": 1},
    "limited": {"activation": "limited_swiglu", "limit": 1},
}
# Two or three products in a row, each with the 3.7% of rounding both factors to e4m3.
FP8_BOUND = 0.09


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        self.calls[function.__name__.removesuffix(".default")] = arguments
        return function(*arguments, **keywords or {})


@pytest.mark.parametrize(
    ("gate", "dtype"), [*((gate, torch.float32) for gate in GATES), ("swiglu", torch.bfloat16), ("geglu", torch.half)]
)
def test_results_and_gradients(device, gate, dtype):
    given = arguments(device, dtype)
    got = results_of(moe_experts, given, **GATES[gate])
    assert {x.dtype for x in got.values()} == {dtype}
    assert_near(got, results_of(reference, given, **GATES[gate]), BOUNDS[dtype])
    assert not got["gate_up"][1].any()


@pytest.mark.parametrize(("hidden", "width"), [(H, WIDTH), (16, 16), (16, 8)])
@pytest.mark.parametrize("is_logical", [False, True])
@pytest.mark.parametrize("by_columns", [False, True])
def test_weights_in_either_order_get_gradients_with_their_strides(device, hidden, width, is_logical, by_columns):
    given = arguments(device, torch.bfloat16, hidden=hidden, width=width, biased=False)
    want = results_of(reference, given)
    for name in ("gate_up", "down"):
        w, want[name] = (x.detach().mT if is_logical else x.detach() for x in (given[name], want[name]))
        given[name] = (w.mT.contiguous().mT if by_columns else w.contiguous()).requires_grad_()
    got = results_of(moe_experts, given)
    assert_near(got, want, BOUNDS[torch.bfloat16])
    assert all(got[name].stride() == given[name].stride() for name in ("gate_up", "down"))


def test_outside_ids_add_nothing_whatever_their_tokens_and_weights(device):
    given = arguments(device, torch.bfloat16)
    given["expert_ids"][0] = E
    want = results_of(moe_experts, given)
    is_outside = (given["expert_ids"] < 0) | (given["expert_ids"] >= E)
    given["routing_weights"].detach()[is_outside] = given["x"].detach()[0] = torch.nan
    given["expert_ids"] = given["expert_ids"].masked_fill(is_outside, -7).int()
    assert_same(results_of(moe_experts, given), want)
    assert not want["result"][0].any()
    assert not want["routing_weights"][is_outside].any()


def test_no_tokens(device):
    got = results_of(moe_experts, arguments(device, torch.bfloat16, tokens=0))
    assert got["result"].shape == (0, H)
    assert not any(x.any() for x in got.values())


def test_every_run_has_the_same_bits(device):
    given = arguments(device, torch.bfloat16, tokens=700)
    first = results_of(moe_experts, given)
    for _ in range(3):
        assert_same(results_of(moe_experts, given), first)
    with torch.no_grad():
        assert_same(moe_experts(**given), first["result"])


def test_a_sum_gives_a_gradient_without_strides(device):
    given = arguments(device, torch.bfloat16)
    want = results_of(moe_experts, given, torch.ones(T, H))
    moe_experts(**given).sum().backward()
    assert_same({name: x.grad for name, x in given.items() if x.requires_grad} | {"result": want["result"]}, want)


@pytest.mark.parametrize("index", range(6))
def test_only_wanted_gradients_are_computed_with_the_calls_options(index):
    given = arguments()
    name, want = list(given)[index], results_of(moe_experts, given)
    given = {key: x if key == name else x.detach() for key, x in given.items()}
    with options(sm_limit=1):
        y = moe_experts(**given)
    with Calls() as seen:
        y.backward(torch.ones_like(y))
    assert seen.calls["_moe_backward"][2] == [place == index for place in range(10)]
    assert seen.calls["_moe_backward"][-3] == 1
    assert not [call for call in seen.calls if "zeros" in call or "copy" in call]
    assert_same(results_of(moe_experts, given)[name], want[name])


def test_one_buffer_is_kept_and_only_for_gradients():
    given, saved = arguments(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.detach()), lambda x: x):
        moe_experts(**given)
    assert [x.shape for x in saved if x.data_ptr() not in map(torch.Tensor.data_ptr, given.values())] == [
        (T * TOP, 2 * WIDTH)
    ]
    with torch.no_grad(), Calls() as seen:
        moe_experts(**given)
    assert seen.calls["_moe"][0] is False


def test_autocast(device):
    given = arguments(device)
    with torch.autocast(device, torch.bfloat16):
        got = results_of(moe_experts, given)
    assert (got["result"].dtype, got["down"].dtype) == (torch.bfloat16, torch.float32)
    assert_near(got, results_of(reference, given), BOUNDS[torch.bfloat16])


@pytest.mark.parametrize("names", [("x",), ("down",), ("x", "gate_up", "down")])
def test_autocast_leaves_float64_alone(names):
    given = arguments()
    with torch.autocast("cpu", torch.bfloat16), pytest.raises(TypeError, match=f"{names[0]} is torch.float64"):
        moe_experts(**given | {name: given[name].double() for name in names})


@pytest.mark.parametrize("dtype", [torch.float8_e8m0fnu, torch.bfloat16, torch.float16])
def test_narrow_scales_act_as_their_float32_values(device, dtype):
    given, scales = arguments(device, torch.bfloat16, hidden=144, width=80), {}
    for name in ("gate_up", "down"):
        given[name], scale = quantize(given[name].detach(), (128, 128))
        scales[f"{name}_scale"] = scale.to(dtype)
    want = results_of(moe_experts, given | {name: x.float() for name, x in scales.items()}, recipe="block")
    assert_same(results_of(moe_experts, given | scales, recipe="block"), want)
    assert want["result"].any()


def test_fp8_is_near_and_takes_quantised_weights_in_either_order(device):
    given = arguments(device, torch.bfloat16, hidden=272, width=144)
    got = results_of(moe_experts, given, recipe="block")
    assert_near(got, results_of(reference, given), FP8_BOUND)
    assert not torch.equal(got["result"], moe_experts(**given))
    del got["gate_up"], got["down"]
    ready = {}
    for name in ("gate_up", "down"):
        ready[name], ready[f"{name}_scale"] = quantize(given[name].detach(), (128, 128))
    for weights in (ready, {name: x.mT for name, x in ready.items()}):
        with torch.autocast(device, torch.bfloat16):
            assert_same(results_of(moe_experts, given | weights, recipe="block"), got)


@pytest.mark.parametrize("ready", [None, "gate_up", "down"])
def test_fp8_reads_float_weights_in_the_forward_pass_alone_and_anew_in_each_call(device, ready):
    given = arguments(device, torch.bfloat16, hidden=272, width=144)
    want = results_of(moe_experts, given, recipe="block")
    if ready:
        given[ready], given[f"{ready}_scale"] = quantize(given[ready].detach(), (128, 128))
    floats = [name for name in ("gate_up", "down") if name != ready]
    before = results_of(moe_experts, given, recipe="block")
    assert_same(before, {name: want[name] for name in before})

    y = moe_experts(**given, recipe="block")
    [dx] = torch.autograd.grad(y.sum(), given["x"], retain_graph=True)
    for name in floats:
        given[name].data.mul_(-2)
    assert torch.equal(torch.autograd.grad(y.sum(), given["x"])[0], dx)
    changed = given | {name: given[name].detach().clone().requires_grad_() for name in floats}
    after = results_of(moe_experts, given, recipe="block")
    assert_same(after, results_of(moe_experts, changed, recipe="block"))
    assert not torch.equal(after["result"], before["result"])


@pytest.mark.parametrize("where", ["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("fp8", [None, torch.float8_e4m3fn, torch.float8_e5m2])
def test_a_few_tokens_agree_with_many_and_keep_their_bits_on_request(request, where, fp8):
    if where == "sim":
        request.getfixturevalue("simulator")
    many = {
        name: x.detach() for name, x in arguments(where.replace("sim", "cpu"), torch.bfloat16, 40, 272, 144).items()
    }
    for name in ("gate_up", "down") if fp8 else ():
        many[name], many[f"{name}_scale"] = quantize(many[name], (128, 128), dtype=fp8)
    many["expert_ids"][0] = torch.tensor([2, E, 0])
    many["routing_weights"][0, 1] = torch.nan
    few = many | {name: many[name][:2] for name in ("x", "expert_ids", "routing_weights")}
    recipe = "block" if fp8 else None
    with options(batch_invariant=True):
        want = moe_experts(**many, recipe=recipe)[:2]
        assert torch.equal(moe_experts(**few, recipe=recipe), want)
    got = moe_experts(**few, recipe=recipe)
    assert not torch.equal(got, want)
    if fp8:
        stored = {name: few[name].mT.contiguous().mT for name in ("gate_up", "down")}
        assert torch.equal(moe_experts(**few | stored, recipe=recipe), got)
    assert_near({"result": got}, {"result": want}, BOUNDS[torch.bfloat16])


def test_fake_tensors():
    with FakeTensorMode():
        given = arguments()
        y = moe_experts(**given)
        assert (y.shape, torch.autograd.grad(y.sum(), given["down"])[0].shape) == ((T, H), (E, H, WIDTH))


def test_opcheck():
    with Calls() as seen:
        # With an outside id, some of the rows that are kept would be left unset, and so differ between runs.
        results_of(moe_experts, arguments() | {"expert_ids": torch.randint(E, (T, TOP))}, **GATES["clamped"])
    for name, has_gradients in (("_moe", True), ("_moe_backward", False)):
        given = [
            x.detach().requires_grad_(has_gradients and x.is_floating_point()) if torch.is_tensor(x) else x
            for x in seen.calls[name]
        ]
        assert set(torch.library.opcheck(getattr(torch.ops.raddle, name).default, given).values()) == {"SUCCESS"}


def test_a_compiled_layer_serves_any_token_count(device):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("inductor" if device == "cuda" else "aot_eager")
    fast = torch.compile(moe_experts, fullgraph=True, dynamic=True, backend=counter)
    graphs = []
    for tokens, limit in ((T, 1.0), (50, 1.0), (50, 0.5)):
        given, gate = arguments(device, torch.bfloat16, tokens), {"activation": "clamped_swiglu", "limit": limit}
        assert_same(results_of(fast, given, **gate), results_of(moe_experts, given, **gate))
        graphs.append(counter.frame_count)
    assert graphs[0] == graphs[1]


def test_a_program_exported_without_gradients_still_trains():
    class Layer(torch.nn.Module):
        def forward(self, **given):
            return moe_experts(**given)

    given = arguments()
    program = torch.export.export(Layer(), (), {name: x.detach() for name, x in given.items()})
    assert_same(results_of(program.module(), given), results_of(moe_experts, given))


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [1, 7, 64, 256])
def test_a_cuda_graph_follows_the_routing(tokens):
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        given = arguments("cuda", torch.bfloat16, tokens, hidden=128, width=64)
        cotangent = torch.randn_like(given["x"])
        results_of(moe_experts, given, cotangent)
    with torch.cuda.graph(graph, stream=stream):
        got = results_of(moe_experts, given, cotangent)
    for ids in (random_ids(tokens), torch.tensor(1), torch.tensor(E), random_ids(tokens)):
        given["expert_ids"].copy_(ids)
        given["routing_weights"].detach().uniform_()
        graph.replay()
        assert_same(got, results_of(moe_experts, given, cotangent))
        assert_near({"result": got["result"]}, {"result": reference(**given).detach()}, BOUNDS[torch.bfloat16])


FP8, SCALE = torch.zeros(E, H, WIDTH, dtype=torch.float8_e4m3fn), torch.ones(E, 1, 1)
REFUSALS = [
    ({"x": torch.ones(1, T, H)}, ValueError, r"x is 1x19x24, but it must be \[T,H\]"),
    ({"x": torch.ones(T, H).double()}, TypeError, "x is torch.float64"),
    ({"x": torch.ones(T, 5)}, ValueError, "with x's H of 5"),
    ({"expert_ids": [0]}, TypeError, "expert_ids is a list"),
    ({"expert_ids": torch.ones(T, TOP)}, TypeError, "expert_ids is torch.float32"),
    ({"routing_weights": torch.ones(T, E)}, ValueError, "routing_weights is 19x4, .* with one k"),
    ({"down": torch.ones(E, WIDTH, H)}, ValueError, "gate_up is 4x32x24 and down is 4x16x24"),
    ({"down": torch.ones(E, H, WIDTH).half()}, TypeError, "down is torch.float16, but it must have x's type"),
    ({"down": torch.ones(E, H, WIDTH, device="meta")}, ValueError, "down is on meta"),
    ({"down_bias": torch.ones(H)}, ValueError, "down_bias is 24, but it must be 4x24"),
    ({"activation": "silu"}, ValueError, "activation is 'silu'"),
    ({"limit": 7.0}, ValueError, "limit is 7.0, but only 'clamped_swiglu' or 'limited_swiglu' has one"),
    ({"activation": "limited_swiglu"}, ValueError, "limit is None, but 'limited_swiglu' needs one"),
    ({"activation": "limited_swiglu", "limit": 1, "alpha": 1}, ValueError, "alpha is 1, but only 'clamped_swiglu' has"),
    ({"activation": "clamped_swiglu", "limit": -1}, ValueError, "limit is -1.0"),
    ({"activation": "clamped_swiglu", "alpha": torch.nan}, ValueError, "alpha is nan"),
    ({"activation": "clamped_swiglu", "alpha": "1"}, TypeError, "alpha is '1'"),
    ({"interleaved": 1}, TypeError, "interleaved is 1"),
    ({"recipe": "row"}, ValueError, "recipe is 'row'"),
    ({"down": FP8, "recipe": "block"}, TypeError, "come with down_scale"),
    ({"down": FP8, "down_scale": SCALE}, ValueError, "scales need recipe='block'"),
    ({"down_scale": SCALE, "recipe": "block"}, TypeError, "down, which has a scale, is torch.float32"),
    ({"down": FP8, "down_scale": SCALE[0], "recipe": "block"}, ValueError, "down_scale is 1x1, but it must be 4x1x1"),
    ({"down": FP8, "down_scale": SCALE.byte(), "recipe": "block"}, TypeError, "down_scale is torch.uint8"),
    ({"down": FP8.clone().requires_grad_(), "down_scale": SCALE, "recipe": "block"}, ValueError, "fp8 weights get"),
]


@pytest.mark.parametrize(("changes", "error", "message"), REFUSALS, ids=[message for *_, message in REFUSALS])
def test_refusals(changes, error, message):
    with pytest.raises(error, match=message):
        moe_experts(**arguments() | changes)


@pytest.mark.parametrize("gate", GATES)
def test_second_derivatives_and_batches_of_gradients(device, gate):
    given, cotangents = arguments(device), torch.randn(2, T, H, device=device)

    def derivatives(function):
        def routed(x, routing_weights, **others):  # by x, as a model's are
            return function(x, routing_weights=routing_weights * x[:, :TOP].sigmoid(), **others, **GATES[gate]).float()

        def penalty(**given):
            gradients = torch.autograd.grad(routed(**given).square().sum(), leaves, create_graph=True)
            return torch.cat([x.flatten() for x in gradients])

        leaves = [x for x in given.values() if x.requires_grad]
        batches = torch.autograd.grad(routed(**given), leaves, cotangents, is_grads_batched=True)
        return results_of(penalty, given) | dict(enumerate(batches))

    assert_near(derivatives(moe_experts), derivatives(reference), 2**-16)


def test_other_derivatives_are_refused():
    given = arguments()
    x = given.pop("x")
    with pytest.raises(RuntimeError, match=r"create_graph.* with a recipe"):
        torch.autograd.grad(moe_experts(x, **given, recipe="block").sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match=r"under torch\.func"):
        torch.func.grad(lambda x: moe_experts(x, **given).sum())(x)
    with torch.autograd.forward_ad.dual_level(), torch.no_grad(), pytest.raises(NotImplementedError, match="jvp"):
        moe_experts(torch.autograd.forward_ad.make_dual(x.detach(), x.detach()), **given)
