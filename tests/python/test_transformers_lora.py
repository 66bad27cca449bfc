"""peft's LoRA on stacked experts, beside peft's own merging of the weights."""

import collections
import copy
import sys

import peft
import pytest
import torch
from fp8_cases import relative_error
from grouped_cases import assert_same
from moe_cases import BOUNDS, E, arguments, assert_near, results_of
from test_transformers import LAYERS, MODELS, new_layer, small_model
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers_cases import build, experts_classes, tokens

from raddle.torch import accelerate
from raddle.transformers import _lora

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch", "ignore::UserWarning:peft")

BOTH = ["gate_up_proj", "up_proj", "down_proj"]
EXACT = BOUNDS[torch.float32]


def lora(names=BOTH, rank=3, **settings):
    """B is not zero, so that A has a gradient."""
    settings = {"target_modules": [], "lora_alpha": 5, "init_lora_weights": False} | settings
    return peft.LoraConfig(r=rank, target_parameters=names, **settings)


class Block(nn.Module):
    def __init__(self, experts):
        super().__init__()
        self.experts, self.settings = experts, experts.config

    def forward(self, x, expert_ids, routing_weights, **_):
        return self.experts(x, expert_ids, routing_weights)


def adapted(name, device="cpu", dtype=torch.float32, **settings):
    _, act_fn, layout = LAYERS[name]
    return peft.get_peft_model(Block(new_layer(device, act_fn, **layout).to(dtype)), lora(**settings))


def routed(device="cpu", dtype=torch.float32, **sizes):
    given = arguments(device, dtype, **sizes)
    inside = torch.tensor([0, 2, 3], device=device)[given["expert_ids"] % 3]
    return {"x": given["x"], "routing_weights": given["routing_weights"], "expert_ids": inside}


def results(model, implementation, given):
    model.settings._experts_implementation = implementation
    return results_of(model, given | dict(model.named_parameters()))


class NewMatrices(TorchDispatchMode):
    """Counts the tensors that are made in the shape of a model's stacked weights, in any order of the axes."""

    def __init__(self, model):
        super().__init__()
        self.shapes = [sorted(x.shape) for x in model.parameters() if x.ndim == 3]
        self.count = 0

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        made = [] if function.is_view else [x for x in tree_leaves(result) if isinstance(x, torch.Tensor)]
        self.count += sum(sorted(x.shape) in self.shapes for x in made)
        return result


def merges(model, given):
    """Whether raddle's results, which must be peft's, took a merged weight, a delta or the gradient of either."""
    with NewMatrices(model) as made:
        got = results(model, "raddle", given)
    assert_near(got, results(model, "batched_mm", given), EXACT)
    return made.count > 0


@pytest.mark.parametrize("name", LAYERS)
def test_every_layout_and_gate_is_right_without_merging(device, name):
    assert not merges(adapted(name, device), routed(device))


@pytest.mark.parametrize("layer", ["silu", "transposed", "unknown"])
@pytest.mark.parametrize("names", [["gate_up_proj"], ["down_proj"]])
def test_one_matrix_may_have_no_adapter(device, layer, names):
    assert not merges(adapted(layer, device, names=names, rank=8, use_rslora=True), routed(device))


def test_every_class_of_experts():
    for kind in experts_classes():
        model, given = peft.get_peft_model(Block(build(kind)), lora()), tokens(count=19)
        with NewMatrices(model) as made:
            got = results(model, "raddle", given)
        assert made.count == 0, kind
        assert_near(got, results(model, "eager", given), 2**-16)


@pytest.mark.parametrize("name", ["transposed", "unknown"])
def test_ids_outside_the_experts_add_nothing(device, name):
    model, given = adapted(name, device), routed(device)
    is_inside = torch.rand(given["expert_ids"].shape).to(device) < 0.7
    got = results(model, "raddle", given | {"expert_ids": given["expert_ids"].where(is_inside, E)})
    given["routing_weights"] = (given["routing_weights"].detach() * is_inside).requires_grad_()
    want = results(model, "batched_mm", given)
    assert_near(got, want | {"routing_weights": want["routing_weights"] * is_inside}, EXACT)


def test_no_tokens_give_zero_gradients(device):
    got = results(adapted("silu", device), "raddle", routed(device, tokens=0))
    assert len(got) == 7
    assert not any(x.any() for x in got.values())


@pytest.mark.parametrize("name", ["silu", "transposed"])
def test_several_disabled_and_merged_adapters(name):
    model, given = adapted(name), routed()
    with model.disable_adapter():
        assert not merges(model, given)
        plain = model(**given)
    model.add_adapter("other", lora(rank=2, lora_alpha=2))
    seen = [plain]
    for active in (["default"], ["other"], ["default", "other"]):
        model.base_model.set_adapter(active)
        assert not merges(model, given)
        seen.append(model(**given))
        assert all(relative_error(seen[-1], earlier) > 0.05 for earlier in seen[:-1])
    model.merge_adapter()
    assert relative_error(model(**given), seen[-1]) < EXACT
    with model.disable_adapter():  # which takes them out of the weights again
        assert relative_error(model(**given), plain) < EXACT


def test_the_base_weights_and_biases_may_train_too():
    model, given = adapted("transposed").requires_grad_(), routed()
    assert_near(results(model, "raddle", given), results(model, "batched_mm", given), EXACT)


def test_the_adapters_alone_may_train():
    model, given = adapted("silu"), {name: x.detach() for name, x in routed().items()}
    assert not merges(model, given)


def test_second_derivatives():
    model, given = adapted("silu"), routed()

    def slope(x, **others):
        return torch.autograd.grad(model(x, **others).square().sum(), x, create_graph=True)[0]

    found = []
    for implementation in ("raddle", "batched_mm"):
        model.settings._experts_implementation = implementation
        found.append(results_of(slope, given | dict(model.named_parameters())))
    assert_near(*found, EXACT)


def hook_on_the_experts(model):
    model.experts.get_base_layer().register_forward_hook(lambda module, _, y: y * module.down_proj.std())


def forward_of_its_own(model):
    inner = model.experts.base_layer
    inner.forward = lambda *given, forward=inner.forward: 2 * forward(*given)


def subclass_of_the_wrapper(model):
    class Halved(type(model.experts)):
        def get_delta_factors(self, name):
            return *super().get_delta_factors(name)[:2], 0.5

    model.experts.__class__ = Halved


@pytest.mark.parametrize("change", [hook_on_the_experts, forward_of_its_own, subclass_of_the_wrapper])
def test_what_is_not_recognised_is_left_to_peft(change):
    model = adapted("silu")
    change(model)
    assert merges(model, routed())


def test_an_adapter_on_a_bias_is_left_to_peft():
    assert merges(adapted("transposed", names=["down_proj", "gate_up_proj_bias"]), routed())


def test_peft_still_refuses_mixed_batches():
    with pytest.raises(ValueError, match="mixed adapter batches"):
        adapted("silu").experts(*routed().values(), adapter_names=["default"])


@pytest.mark.parametrize("name", ["silu", "transposed"])
def test_float32_adapters_on_bf16_weights_are_no_further_from_float32_than_pefts(device, name):
    model, given = adapted(name, device, torch.bfloat16, rank=16), routed(device, torch.bfloat16, tokens=1024)
    wide = {name: x.detach().float().requires_grad_() if x.requires_grad else x for name, x in given.items()}
    want = results(copy.deepcopy(model).float(), "batched_mm", wide)
    ours, stock = (results(model, implementation, given) for implementation in ("raddle", "grouped_mm"))
    assert {x.dtype for name, x in ours.items() if "lora" in name} == {torch.float32}
    assert_near(ours, want, BOUNDS[torch.bfloat16])
    errors = [sum(relative_error(got[name], x) for name, x in want.items()) for got in (ours, stock)]
    assert errors[0] <= errors[1]


@pytest.mark.parametrize(("name", "counts"), [("silu", (19, 7, 30)), ("unknown", (19,))])
def test_it_compiles_whole_under_autocast_with_changing_token_counts(name, counts):
    model, batches = adapted(name), [routed(tokens=count) for count in counts]
    exact = results(model, "batched_mm", batches[0])
    torch.compiler.reset()
    with torch.autocast("cpu", torch.bfloat16):
        wants = [results(model, "raddle", given) for given in batches]
        model.compile(fullgraph=True, backend="aot_eager")
        for given, want in zip(batches, wants, strict=True):
            assert_same(results(model, "raddle", given), want)
    assert_near(wants[0], exact, BOUNDS[torch.bfloat16])


@pytest.mark.parametrize(("peft_first", "reentrant"), [(False, False), (True, True)])
@pytest.mark.parametrize("kind", MODELS)
def test_accelerated_models_under_checkpointing(device, kind, peft_first, reentrant):
    base, ids = small_model(kind, device), torch.randint(64, (2, 12)).to(device)
    base.set_experts_implementation("eager")
    base.gradient_checkpointing_enable({"use_reentrant": reentrant})

    def with_lora(model):
        torch.manual_seed(1)
        config = lora(["experts.gate_up_proj", "experts.down_proj"], target_modules=["q_proj"])
        return peft.get_peft_model(model, config)

    def gradients(model):
        model(ids, labels=ids).loss.backward()
        return {name: x.grad for name, x in model.named_parameters() if x.requires_grad}

    want = gradients(with_lora(copy.deepcopy(base)))
    model = accelerate(with_lora(base)) if peft_first else with_lora(accelerate(base))
    with NewMatrices(model) as made:
        got = gradients(model)
    assert_near(got, want, 2**-16)
    assert (len(got), made.count) == (12, 0)


def test_peft_may_be_imported_after_raddle(monkeypatch):
    real = peft.tuners.lora.ParamWrapper
    members = {"__module__": real.__module__, "forward": nn.Module.forward, "get_delta_factors": real.get_delta_factors}
    kind = type(real.__name__, (nn.Module,), members)
    monkeypatch.delitem(sys.modules, real.__module__)
    monkeypatch.setattr(nn.modules.module, "_global_module_registration_hooks", collections.OrderedDict())
    _lora.install()
    assert kind.forward is nn.Module.forward
    kind().base_layer = nn.Identity()
    assert kind.forward.__module__ == _lora.__name__
