"""Plain modules whose linear layers `accelerate` has packed."""

import copy
import io
import operator
import weakref

import pytest
import torch
from accelerate_cases import HIDDEN, MLP, Plain, assert_alike, batch, cross_entropy, eager_calls, gradients
from packed_model_cases import FORMATS, assert_same_bits, packed_twins, packed_weights
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.checkpoint import checkpoint

from raddle.torch import accelerate, acceleration_report, quantize_weight, undo_acceleration
from raddle.torch._packed import modules
from raddle.torch._packed.modules import packed_of, set_packed

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")


def network():
    return nn.Sequential(nn.Linear(HIDDEN, HIDDEN), MLP())


def results(model, x):
    x = x.clone().requires_grad_()
    y = model(x)
    return gradients(model, y.float().square().sum()) | {"y": y, "dx": x.grad}


def details(model):
    return {(entry.name, entry.kind): entry.detail for entry in acceleration_report(model)}


@pytest.mark.parametrize("format", FORMATS)
def test_results_and_gradients_are_those_of_the_expanded_weights(device, format):
    (dense, model), x = packed_twins(network(), format, device), torch.randn(2, 5, HIDDEN, device=device)
    with eager_calls() as calls:
        assert_alike(results(model, x), results(dense, x))
    assert len(calls["mlp"]) == 1
    assert [weight.format for weight in packed_weights(model).values()] == [format] * 4
    assert isinstance(model[0], nn.Linear)
    assert f"raddle='{format}'" in repr(model[0])


def test_each_original_is_freed_before_the_next_is_packed(monkeypatch):
    model, alive = network(), []
    originals = [weakref.ref(x) for x in model.parameters() if x.dim() == 2]

    def noting(*arguments):
        set_packed(*arguments)
        alive.append(sum(each() is not None for each in originals))

    monkeypatch.setattr(modules, "set_packed", noting)
    accelerate(model, weights="int4")
    assert alive == [3, 2, 1, 0]


def test_the_report_says_what_stays_and_why():
    model = Plain(cross_entropy)
    model.first, model.second, model.score = nn.Linear(16, 16), nn.Linear(16, 16), nn.Linear(8, 1)
    model.second.weight = model.first.weight
    model.router, model.wide, model.conv = nn.Linear(8, 4), nn.Linear(16, 16).double(), nn.Conv1d(2, 2, 3)
    model.gate, model.experts = nn.Linear(8, 2), nn.ModuleList([nn.Linear(16, 16), nn.Linear(16, 16)])
    report = details(accelerate(model, weights="nf4"))
    left = {name: why.removeprefix("not packed: ") for (name, kind), why in report.items() if kind == "weight"}
    assert left == {
        "embedding.weight": "it is an embedding",
        "head.weight": "it is the head",
        "first.weight": "it is tied to another weight",
        "second.weight": "it is tied to another weight",
        "score.weight": "it is too narrow to gain",
        "router.weight": "it is a router",
        "gate.weight": "it is a router",
        "wide.weight": "its weight is torch.float64",
        "conv.weight": "Conv1d is neither a linear layer nor transformers' experts",
    }
    assert len(packed_weights(model)) == 5
    assert report["mlp", "mlp"] == "gated_mlp with swiglu; nf4 weights"
    assert report["experts.0", "linear"] == "nf4 weights"
    with eager_calls() as calls:
        model(**batch())
    assert len(calls["loss"]) == 1


def spoil(model):
    model[1].w1.weight.data[3, 3] = torch.nan


@pytest.mark.parametrize(
    ("prepare", "keywords", "message"),
    [
        (repr, {"weights": "int3"}, "weights is 'int3', but it must be one of"),
        (repr, {"weights": "int4", "recipe": "row"}, "packed weights take no recipe"),
        (spoil, {"weights": "int4"}, "1.w1.weight holds NaN or infinity"),
        (lambda model: model[1].w1.to("meta"), {"weights": "int4"}, "1.w1.weight is on the meta device"),
        (nn.Module.double, {"weights": "int4"}, "nothing to quantise: 0.weight, .* its weight is torch.float64"),
        (lambda model: accelerate(model, weights="nf4"), {"weights": "int4"}, "its weights are nf4 already"),
    ],
)
def test_a_refusal_changes_nothing(prepare, keywords, message):
    model = accelerate(network())
    prepare(model)
    before = repr(model), list(map(id, model.parameters()))
    with pytest.raises(ValueError, match=message):
        accelerate(model, **keywords)
    assert (repr(model), list(map(id, model.parameters()))) == before


def test_later_calls_and_undoing_leave_packed_weights_packed():
    (dense, model), x = packed_twins(network()), torch.randn(5, HIDDEN)
    before = copy.deepcopy(model)
    steps = [
        lambda: accelerate(model, weights="int4"),
        lambda: undo_acceleration(model),
        lambda: accelerate(model, recipe="row"),
    ]
    for step, fused in zip(steps, (1, 0, 1), strict=True):
        step()
        with eager_calls() as calls:
            assert_alike(model(x), dense(x))
        assert len(calls["mlp"]) == fused
        assert_same_bits(model, before)
    accelerate(model.append(nn.Linear(HIDDEN, HIDDEN)), weights="int8")
    assert [weight.format for weight in packed_weights(model).values()] == ["int4"] * 4 + ["int8"]


def test_an_mlp_may_be_partly_packed_and_still_honours_hooks():
    dense, x = MLP(), torch.randn(5, HIDDEN)
    model, weight = copy.deepcopy(dense), quantize_weight(dense.w1.weight, "int8")
    set_packed(model.w1, "weight", weight)
    dense.w1.weight.requires_grad_(False).copy_(weight.dequantize(torch.float32))
    accelerate(model)
    with eager_calls() as calls:
        assert_alike(results(model, x), results(dense, x))
        for each in (model, dense):
            each.w1.register_forward_hook(lambda module, given, y: 2 * y)
        assert_alike(results(model, x), results(dense, x))
    assert len(calls["mlp"]) == 1


def test_set_packed_refuses_what_would_not_run():
    class Scaled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    weight = quantize_weight(torch.randn(4, 8), "int4")
    for module, message in (
        (Scaled(8, 4), "Scaled has a forward pass of its own"),
        (nn.Embedding(4, 8), "neither a linear layer"),
        (nn.Linear(4, 8), "weight of Linear is 8x4, but the packed weight is 4x8"),
    ):
        with pytest.raises(ValueError, match=message):
            set_packed(module, "weight", weight)
        assert packed_of(module) is None


def test_casts_leave_the_weights_whole_and_moves_move_them(device):
    (dense, model), x = packed_twins(network(), "nvfp4"), torch.randn(5, HIDDEN)
    before = copy.deepcopy(model)
    model.to(torch.bfloat16).half().to(device)
    assert_same_bits(model, before.to(device))
    assert (model[0].weight.dtype, model[0].weight.device.type) == (torch.float16, device)
    assert_alike(model(x.to(device).half()).float().cpu(), dense(x), 4e-3)
    with pytest.raises(TypeError, match="would destroy a packed weight"):
        model.type(torch.float32)
    assert {weight.device.type for weight in packed_weights(model.to("meta")).values()} == {"meta"}


@pytest.mark.parametrize("way", ["in place", "assign", "meta", "other scales"])
def test_a_state_dict_loads_into_a_model_packed_from_other_values(device, way):
    model, x = packed_twins(network(), "int4", device)[1], torch.randn(5, HIDDEN, device=device)
    other = network().to("meta" if way == "meta" else device, torch.float16 if way == "other scales" else None)
    other = accelerate(other, weights="int4").float()
    state, before = model.state_dict(), other[0].packed_weight
    assert [key for key in state if key[0] == "0"] == [
        "0.bias",
        "0.weight",
        *[f"0.weight.{x}" for x in ("codes", "scales", "zeros")],
    ]
    other.load_state_dict(state, assign=way in ("assign", "meta"))
    assert_same_bits(other, model)
    assert torch.equal(other(x), model(x))
    assert (other[0].packed_weight is before) == (way == "in place")


def test_a_state_dict_that_does_not_fit_is_refused():
    model = accelerate(network(), weights="int8")
    state, before = model.state_dict(), copy.deepcopy(model)
    narrow = accelerate(nn.Sequential(nn.Linear(16, HIDDEN), MLP()), weights="int8")
    for given, message in (
        (
            accelerate(network(), weights="fp8").state_dict(),
            "0.weight is fp8 of 32x32, but the model's is int8 of 32x32",
        ),
        (state | {key: x for key, x in narrow.state_dict().items() if key[0] == "0"}, "0.weight is int8 of 32x16"),
        (network().state_dict(), "0.weight is dense, but the model's is packed"),
        (state | {"0.weight": state["0.weight"] + 1}, "0.weight is stored in version 2"),
        ({key: x for key, x in state.items() if "0.weight" not in key}, 'Missing key.*: "0.weight". '),
        (state | {"0.weight.extra": state["0.bias"]}, 'Unexpected key.*: "0.weight.extra". '),
    ):
        with pytest.raises(RuntimeError, match=message):
            model.load_state_dict(given)
    assert_same_bits(model, before)
    with pytest.raises(RuntimeError, match=r"size mismatch for 0\.weight"):
        network().load_state_dict(state, strict=False)
    with pytest.raises(RuntimeError, match="only be loaded with assign=True"):
        accelerate(network().to("meta"), weights="int8")[1].load_state_dict(model[1].state_dict())


def test_copies_go_through_the_stored_layout(device):
    model, x, file = packed_twins(network(), "nvfp4", device)[1], torch.randn(5, HIDDEN, device=device), io.BytesIO()
    torch.save(model, file)
    assert model[0].packed_weight.cpu().numpy().tobytes() not in file.getvalue()
    assert b"Layout" not in file.getvalue()
    for other in (torch.load(io.BytesIO(file.getvalue()), weights_only=False), copy.deepcopy(model)):
        assert_same_bits(other, model)
        assert torch.equal(other(x), model(x))
        assert other[0].packed_weight.data_ptr() != model[0].packed_weight.data_ptr()
        assert [name for name, _ in other.named_parameters()] == [name for name, _ in model.named_parameters()]


READS = [
    lambda w: torch.ones(3, w.shape[1], dtype=w.dtype, device=w.device) @ w.T,
    lambda w: nn.functional.linear(w[:2], w.data),
    lambda w: torch.cat(w.t().chunk(2), 1).to(torch.float64).reshape(-1),
    lambda w: w.detach().clone().mul_(2) + w.norm(dim=1),
]


def assign_data(layer):
    layer.weight.data = torch.zeros_like(layer.weight)


WRITES = [
    lambda layer: layer.weight.mul_(2),
    lambda layer: operator.iadd(layer.weight.data, 1),
    lambda layer: layer.weight.T[0].zero_(),
    lambda layer: operator.setitem(layer.weight, 0, 1.0),
    lambda layer: torch.add(layer.weight, 1, out=layer.weight),
    assign_data,
]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_the_weight_attribute_reads_rightly_and_refuses_changes(device, mode):
    dense, layer = packed_twins(nn.Linear(HIDDEN, HIDDEN), "int4", device)
    with mode():
        for read in READS:
            assert_alike(read(layer.weight), read(dense.weight))
        assert layer.weight.tolist() == copy.deepcopy(layer.weight).tolist() == dense.weight.tolist()
        for write in (*WRITES, lambda layer: nn.init.normal_(layer.weight), nn.Linear.reset_parameters):
            with pytest.raises(RuntimeError, match="a packed weight cannot be changed"):
                write(layer)
    for value in (dense.weight, dense.weight.data, None):
        with pytest.raises(RuntimeError, match="is packed, so it cannot be replaced"):
            layer.weight = value
    with pytest.raises(RuntimeError, match="gets no gradient"):
        layer.weight.requires_grad = True
    with pytest.raises(RuntimeError, match="no dense memory"):
        layer.weight.data_ptr()


def test_compiled_code_reads_the_weight_attribute_rightly_and_refuses_changes():
    dense, layer = packed_twins(nn.Linear(HIDDEN, HIDDEN))
    got = torch.compile(lambda: [read(layer.weight) for read in READS], fullgraph=True, backend="aot_eager")()
    assert_alike(dict(enumerate(got)), dict(enumerate(read(dense.weight) for read in READS)))
    assert {type(x) for x in got} == {torch.Tensor}
    for write in WRITES:
        with pytest.raises(RuntimeError, match="a packed weight cannot be changed"):
            torch.compile(write, backend="eager")(layer)


def test_one_graph_serves_every_number_of_tokens(device):
    (dense, model), backend = packed_twins(network(), "mxfp4", device), CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(lambda x: model(x), fullgraph=True, dynamic=True, backend=backend)
    for count in (3, 40):
        x = torch.randn(count, HIDDEN, device=device, requires_grad=True)
        got, want = ({"y": y, "dx": torch.autograd.grad(y.square().sum(), x)[0]} for y in (compiled(x), dense(x)))
        assert_alike(got, want)
    assert backend.frame_count == 1


def test_autocast_and_checkpointing(device):
    (dense, model), x = packed_twins(network(), "int4", device), torch.randn(5, HIDDEN, device=device)
    for each in (dense, model):
        each.forward = lambda x, each=each: checkpoint(nn.Sequential.forward, each, x, use_reentrant=False)
    with torch.autocast(device, torch.bfloat16):
        got, want = results(model, x), results(dense, x)
    assert got["y"].dtype == torch.bfloat16
    assert_alike(got, want, 2e-2)


def test_a_model_that_was_packed_in_inference_mode_passes_gradients_on():
    model = network()
    with torch.inference_mode():
        accelerate(model, weights="int4")
    assert not any(x.is_inference() for x in model.parameters())
    assert results(model, torch.randn(5, HIDDEN))["dx"].norm() > 0
