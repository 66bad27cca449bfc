"""What `accelerate` recognises in plain modules, what it leaves, and where a recipe applies."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch
from accelerate_cases import (
    HIDDEN,
    MLP,
    Plain,
    assert_alike,
    batch,
    counts,
    cross_entropy,
    eager_calls,
    gradients,
    twins,
)
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn import functional
from torch.nn.utils import parametrize, prune

import raddle.torch
from raddle.torch import Linear, accelerate, acceleration_report, undo_acceleration
from raddle.torch._accelerate import fp8, layers

SCALE = 1.0


def variant(forward, **attributes):
    module = type("Variant", (MLP,), {"forward": forward})()
    for name, value in attributes.items():
        setattr(module, name, value)
    return module


class Halves(nn.Module):
    def __init__(self, order):
        super().__init__()
        self.both, self.down, self.order = nn.Linear(HIDDEN, 96, bias=False), nn.Linear(48, HIDDEN, bias=False), order

    def forward(self, x):
        both = self.both(x)
        if self.order == "interleaved":
            return self.down(functional.silu(both[..., ::2]) * both[..., 1::2])
        g, u = both.chunk(2, 1 if self.order == "axis 1" else -1)[:: -1 if self.order == "up first" else 1]
        return self.down(functional.silu(g) * u)


def clamped(self, x):
    g, u = self.w1(x).clamp(max=0.5), self.w3(x).clamp(-0.5, 0.5)
    return self.w2(g * torch.sigmoid(1.3 * g) * (u + 1))


def with_inner(change):
    def forward(self, x):
        return self.w2(self.change(self.act(self.w1(x)) * self.w3(x)))

    return variant(forward, change=change)


def with_doubled_gradient(h):
    if h.requires_grad and h.dtype == torch.float32:
        h.register_hook(lambda grad: 2 * grad)
    return h


FUSED = {
    "swiglu, reading its width": lambda: with_inner(lambda h: h[..., : h.shape[-1]][..., : h.size(-1)]),
    "swiglu": MLP,
    "geglu": lambda: variant(MLP.forward, act=nn.GELU()),
    "geglu_tanh": lambda: variant(
        lambda self, x: self.w2(self.w1(x) * functional.gelu(self.w3(x), approximate="tanh"))
    ),
    "clamped_swiglu": lambda: variant(clamped),
    "swiglu, in place": lambda: variant(MLP.forward, act=nn.SiLU(inplace=True)),
    "swiglu, gate first": lambda: Halves("gate first"),
    "swiglu, up first": lambda: Halves("up first"),
}
LEFT = {
    "relu": lambda: variant(MLP.forward, act=nn.ReLU()),
    "learnt activation": lambda: variant(MLP.forward, act=nn.PReLU()),
    "scaled result": lambda: variant(lambda self, x: MLP.forward(self, x) * 2),
    "residual": lambda: variant(lambda self, x: self.w2(self.act(self.w1(x)) * self.w3(x)) + x),
    "scaled input": lambda: variant(lambda self, x: self.w2(self.act(self.w1(x)) * self.w3(2 * x))),
    "distant clamp": lambda: variant(lambda self, x: self.w2((self.act(self.w1(x)) * self.w3(x)).clamp(max=6e4))),
    "detached": lambda: variant(lambda self, x: self.w2(self.act(self.w1(x)).detach() * self.w3(x))),
    "global": lambda: variant(lambda self, x: self.w2(self.act(self.w1(x)) * self.w3(x) * SCALE)),
    "by size": lambda: variant(lambda self, x: self.w2(self.act(self.w1(x)) * self.w3(x)) if len(x) > 9 else x),
    "by type": lambda: variant(
        lambda self, x: x * 2 if isinstance(x, torch.Tensor) else self.w2(self.act(self.w1(x)) * self.w3(x))
    ),
    "dropout": lambda: variant(lambda self, x: self.w2(functional.dropout(self.act(self.w1(x)) * self.w3(x), 1e-9))),
    "by length": lambda: with_inner(lambda h: 2 * h if h.shape[1] == 5 else h),
    "by count": lambda: with_inner(lambda h: 2 * h if h.numel() == 480 else h),
    "by autocast": lambda: with_inner(lambda h: 2 * h if torch.is_autocast_enabled() else h),
    "by autocast on the CPU": lambda: with_inner(lambda h: 2 * h if torch.is_autocast_enabled("cpu") else h),
    "across sequences": lambda: with_inner(lambda h: h.flip(0) if h.dim() == 3 else h),
    "hooked inside": lambda: with_inner(with_doubled_gradient),
    "bias": lambda: variant(MLP.forward, w2=nn.Linear(48, HIDDEN)),
    "interleaved": lambda: Halves("interleaved"),
}


def results(model, x, run=None):
    torch.manual_seed(1)
    x = x.clone().requires_grad_()
    return gradients(model, (model if run is None else run)(x).square().sum()) | {"x": x.grad}


@pytest.mark.parametrize("name", FUSED | LEFT)
def test_an_mlp_is_recognised_by_what_it_computes(device, name):
    stock, model = twins((FUSED | LEFT)[name]().to(device))
    x = 3 * torch.randn(2, 5, HIDDEN, device=device)
    with eager_calls() as calls:
        assert_alike(results(model, x), results(stock, x))
    assert [call["activation"] for call in calls["mlp"]] == ([name.partition(",")[0]] if name in FUSED else [])
    (entry,) = [entry for entry in acceleration_report(model) if entry.kind == "mlp"]
    assert entry.is_accelerated == (name in FUSED)
    assert entry.detail


def test_an_mlp_that_counts_axes_from_the_front_is_left():
    assert "gated_mlp" not in repr(accelerate(Halves("axis 1")))


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class Twice(nn.Module):
    def forward(self, weight):
        return 2 * weight


def replace_forward(module):
    inner = module.forward
    module.forward = lambda x: 2 * inner(x)


def replace_layer(model, name):
    parent, _, child = name.rpartition(".")
    old = model.get_submodule(name)
    new = Doubled(old.in_features, old.out_features, bias=False)
    new.weight = old.weight
    setattr(model.get_submodule(parent), child, new)


def quantise(layer):
    torchao = pytest.importorskip("torchao.quantization")
    torchao.quantize_(layer, torchao.Int8WeightOnlyConfig(version=2))


CHANGES = {
    "hook": lambda layer: layer.register_forward_hook(lambda _, x, y: 2 * y),
    "pre-hook": lambda layer: layer.register_forward_pre_hook(lambda _, x: 2 * x[0]),
    "backward hook": lambda layer: layer.register_full_backward_hook(lambda _, dx, dy: (2 * dx[0],)),
    "parametrisation": lambda layer: parametrize.register_parametrization(layer, "weight", Twice()),
    "pruning": lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    "forward": replace_forward,
    "bias": lambda layer: setattr(layer, "bias", nn.Parameter(torch.arange(layer.out_features) / 9)),
    "quantisation": quantise,
    "subclass": None,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", ["mlp.w1", "mlp.w2", "head"])
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_change_to_a_layer_is_never_fused_away(change, name, when):
    stock, given = Plain(cross_entropy), batch()
    model = copy.deepcopy(stock)
    if when == "after":
        accelerate(model)(**given)
    for each in (stock, model):
        CHANGES[change](each.get_submodule(name)) if CHANGES[change] else replace_layer(each, name)
    if when == "before":
        accelerate(model)
    if change == "quantisation":  # which has no gradient
        with torch.no_grad():
            assert_alike(model(**given)[0], stock(**given)[0])
    else:
        assert_alike(gradients(model, model(**given)[0]), gradients(stock, stock(**given)[0]))
    if name != "head":
        assert [entry.is_accelerated for entry in acceleration_report(model) if entry.kind == "mlp"] == [False]


def test_so_is_a_change_to_the_mlp_or_a_hook_on_all_modules(monkeypatch):
    stock, model = twins(
        variant(lambda self, x: self.w2(self.drop(self.act(self.w1(x)) * self.w3(x))), drop=nn.Dropout(0))
    )
    x = torch.randn(5, HIDDEN)

    def is_fused():
        with eager_calls() as calls:
            assert_alike(results(model, x), results(stock, x))
        return bool(calls["mlp"])

    def on_both(change):
        return [change(each) for each in (stock, model)]

    assert is_fused()
    on_both(lambda each: setattr(each.drop, "p", 0.5))
    assert not is_fused()
    on_both(nn.Module.eval)
    assert is_fused()
    on_both(lambda each: setattr(each, "act", nn.GELU()))
    assert is_fused()
    with nn.modules.module.register_module_forward_hook(lambda _, x, y: y + 1):
        assert not is_fused()
    hooks = on_both(lambda each: each.act.register_forward_hook(lambda _, x, y: y + 1))
    assert not is_fused()
    for hook in hooks:
        hook.remove()
    monkeypatch.setattr(type(stock), "forward", lambda self, x: self.w2(self.w1(x) + self.w3(x)))
    assert not is_fused()


def test_a_compiled_mlp_follows_its_module():
    torch.compiler.reset()
    stock, model = twins(MLP())
    x, compiled = torch.randn(5, HIDDEN), torch.compile(model, backend="aot_eager", fullgraph=True)
    for activation in (nn.SiLU(), nn.GELU(), nn.ReLU()):
        stock.act = model.act = activation
        assert_alike(results(model, x, compiled), results(stock, x))


TOOLS = {
    "fx": lambda model, ids: torch.fx.symbolic_trace(model, concrete_args={"labels": None})(ids, None),
    "export": lambda model, ids: torch.export.export(model, (ids,)).module()(ids),
    "strict export": lambda model, ids: torch.export.export(model, (ids,), strict=True).module()(ids),
    "make_fx": lambda model, ids: torch.fx.experimental.proxy_tensor.make_fx(lambda x: model(x))(ids * 0)(ids),
    "trace": lambda model, ids: torch.jit.trace(model, ids * 0)(ids),
    "vmap": lambda model, ids: torch.func.vmap(model)(ids),
    "grad": lambda model, ids: torch.func.grad(lambda w: torch.func.functional_call(model, w, ids).square().sum())(
        dict(model.named_parameters())
    ),
    "float64": lambda model, ids: model.double()(ids),
    "one token": lambda model, ids: model(ids[0, 0]),
    "keyword": lambda model, ids: model.mlp(x=model.embedding(ids)),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TOOLS)
def test_pytorchs_tools_take_the_model(name):
    if name == "trace" and not hasattr(torch.jit, "trace"):
        pytest.skip("this PyTorch has no TorchScript")
    (stock, model), ids = twins(Plain()), batch()["input_ids"]
    assert_alike(TOOLS[name](model, ids), TOOLS[name](stock, ids))


def test_fx_keeps_the_weights_of_an_mlp_whose_input_is_constant():
    class Shifted(nn.Module):
        def __init__(self):
            super().__init__()
            self.mlp, self.shift = MLP(), nn.Buffer(torch.randn(HIDDEN))

        def forward(self, x):
            return x + self.mlp(self.shift)

    (stock, model), x = twins(Shifted()), torch.randn(5, HIDDEN)
    assert_alike(results(model, x, torch.fx.symbolic_trace(model)), results(stock, x))


def test_it_is_the_same_model_through_copies_and_a_second_call_and_can_be_undone():
    model, given = Plain(cross_entropy), batch()
    parameters, text = list(model.state_dict(keep_vars=True).items()), repr(model)
    want = gradients(model, model(**given)[0])
    assert accelerate(accelerate(model, recipe="row")) is model
    assert "recipe" not in repr(model)
    assert len(model._forward_hooks) == 1
    assert [(name, id(x)) for name, x in model.state_dict(keep_vars=True).items()] == [
        (n, id(x)) for n, x in parameters
    ]
    assert isinstance(model.mlp, MLP)
    assert isinstance(model.head, Linear)
    for twin in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        with eager_calls() as calls:
            assert_alike(gradients(twin, twin(**given)[0]), want)
        assert counts(calls) == (1, 1, 0)
    undo_acceleration(model)
    assert (repr(model), type(model.mlp), type(model.head), model._forward_hooks) == (text, MLP, nn.Linear, {})


def test_the_report_says_what_runs_and_why_the_rest_does_not():
    model = Plain()
    model.layers = nn.ModuleList([MLP(), MLP(), LEFT["bias"](), Doubled(4, 4), Linear(4, 4, recipe="row")])
    assert not any(entry.is_accelerated for entry in acceleration_report(model))
    assert [" ".join(line.split()) for line in str(acceleration_report(accelerate(model))).splitlines()] == [
        "Accelerated:",
        "mlp mlp gated_mlp with swiglu",
        "head loss linear_cross_entropy, where a loss takes the logits",
        "head linear",
        "layers.* (2) mlp gated_mlp with swiglu",
        *[f"layers.2.{name} linear" for name in ("w2", "w3", "w1")],
        "Left as it was:",
        "layers.2 mlp w2 has a bias",
        "layers.3 linear Doubled has a forward pass of its own",
        "layers.4 linear it has a recipe of its own",
    ]


def test_bad_arguments_are_refused_before_anything_changes():
    model = Plain()
    for recipe in ("fp8", "", True, ["row"]):
        with pytest.raises(ValueError, match=r"accelerate: recipe is .*, but it must be 'tensor', 'row', 'block' or"):
            accelerate(model, recipe=recipe)
    assert "raddle" not in repr(model)
    with pytest.raises(TypeError, match=r"accelerate: model is a function, but it must be a torch\.nn\.Module"):
        accelerate(cross_entropy)


def test_it_needs_no_transformers():
    code = "import sys, torch, raddle.torch as r; assert 'torch._dynamo' not in sys.modules; "
    code += "r.accelerate(torch.nn.Linear(2, 2))(torch.ones(2)); assert 'transformers' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("x", "weight", "is_faster"),
    [
        ((2, 4096, 4096), (14336, 4096), True),
        ((8192, 4096), (4096, 4096), True),
        ((4096, 4096), (4096, 4096), False),
        ((2, 64, 4096), (14336, 4096), False),
        ((8192, 1, 4096), (14336, 4096), False),
        ((2, 4096, 1024), (3072, 1024), False),
    ],
)
def test_fp8_is_for_large_layers_and_many_tokens(x, weight, is_faster):
    assert fp8.is_faster(torch.empty(x, device="meta"), torch.empty(weight, device="meta")) == is_faster


@pytest.mark.parametrize("recipe", ["tensor", "row", "block"])
def test_a_recipe_applies_by_the_call_and_never_to_the_head(device, recipe, monkeypatch):
    for name, value in {"MIN_TOKENS": 14, "MIN_PRODUCTS": 0, "MIN_EXTENT": HIDDEN, "MIN_ELEMENTS": HIDDEN**2}.items():
        monkeypatch.setattr(fp8, name, value)
    stock = Plain(cross_entropy)
    stock.mlp = nn.Sequential(MLP(), nn.Linear(HIDDEN, HIDDEN), nn.Linear(HIDDEN, 8), nn.Linear(8, HIDDEN))
    stock, model = twins(stock.to(device), recipe=recipe)
    assert f"fp8 ({recipe}) from 14 tokens" in str(acceleration_report(model))
    seen, linear = [], layers.linear
    monkeypatch.setattr(layers, "linear", lambda *arguments: seen.append(arguments[3]) or linear(*arguments))
    for shape, expected in {(2, 7): recipe, (2, 6): None, (20, 1): None}.items():
        given = batch(*shape, device)
        seen.clear()
        with eager_calls() as calls:
            got = gradients(model, model(**given)[0])
        assert [calls["mlp"][0]["recipe"], *seen[:3]] == [expected, expected, None, None]
        assert not any(seen[3:])
        assert_alike(got, gradients(stock, stock(**given)[0]), *([0.15] if expected else []))


def test_only_a_layer_that_may_take_fp8_compiles_again_for_it(monkeypatch):
    monkeypatch.setattr(fp8, "MIN_TOKENS", 10)
    monkeypatch.setattr(fp8, "MIN_PRODUCTS", 0)
    for extent, graphs in ((2048, 1), (HIDDEN, 2)):
        torch.compiler.reset()
        monkeypatch.setattr(fp8, "MIN_EXTENT", extent)
        monkeypatch.setattr(fp8, "MIN_ELEMENTS", extent**2)
        model, counter = accelerate(MLP(), recipe="tensor"), CompileCounterWithBackend("aot_eager")
        compiled = torch.compile(model, backend=counter, fullgraph=True)
        for tokens in (4, 7, 12, 19, 5):
            x = torch.randn(tokens, HIDDEN)
            torch._dynamo.maybe_mark_dynamic(x, 0)
            assert_alike(compiled(x), model(x))
        assert counter.frame_count == graphs


def test_a_compiled_graph_keeps_its_own_small_gemms_unless_options_are_set(monkeypatch):
    monkeypatch.setattr(layers, "has_slow_calls", lambda weight: True)
    monkeypatch.setattr(layers, "MIN_COMPILED_ELEMENTS", 8 * HIDDEN + 1)
    stock, model = twins(nn.Sequential(nn.Linear(HIDDEN, HIDDEN), nn.Linear(HIDDEN, 8)))
    counter, x = CompileCounterWithBackend("aot_eager"), torch.randn(5, HIDDEN)
    compiled = torch.compile(model, backend=counter, fullgraph=True)
    for is_invariant, raddles in ((False, 1), (True, 2)):
        with raddle.torch.options(batch_invariant=is_invariant):
            assert_alike(compiled(x), stock(x))
        assert counter.graphs[-1].code.count("torch.ops.raddle._matmul") == raddles
