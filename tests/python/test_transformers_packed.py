"""Models of transformers with packed weights, beside stock ones that hold the same values."""

import copy
import json
import pickle

import pytest
import torch
import transformers
from accelerate_cases import assert_alike, batch, eager_calls, gradients, language_model
from packed_model_cases import assert_same_bits, expanded_into, packed_twins, packed_weights
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification
from transformers_cases import build, experts_classes, tokens

from raddle.torch import PackedWeight, accelerate, acceleration_report, quantize_weight, undo_acceleration
from raddle.torch._packed.modules import matrices_of, set_packed
from raddle.transformers import _packed_experts, from_pretrained

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")

# The format, the calls of gated_mlp and of moe_experts in a pass, and the names of the modules whose matrices stay.
MODELS = {
    "llama": ("int4", 2, 0, set()),
    "phi3": ("fp8", 0, 0, set()),
    "gpt_oss": ("mxfp4", 0, 2, {"router"}),
    "mixtral": ("nvfp4", 0, 2, {"gate"}),
    "qwen2_moe": ("nf4", 2, 2, {"gate", "shared_expert_gate"}),
}


@pytest.fixture
def experts_calls(monkeypatch):
    calls, real = [], _packed_experts.moe_experts

    def noted(*given, **keywords):
        calls.append(given)
        return real(*given, **keywords)

    monkeypatch.setattr(_packed_experts, "moe_experts", noted)
    return calls


def step(model, given):
    outputs = model(**given, use_cache=False)
    return gradients(model, outputs.loss) | {"logits": outputs.logits + 0}


@pytest.mark.parametrize("kind", MODELS)
def test_a_packed_model_is_the_expanded_one(device, kind, experts_calls):
    format, mlps, experts, staying = MODELS[kind]
    (dense, model), given = packed_twins(kind, format, device), batch(device=device)
    with eager_calls() as calls:
        assert_alike(step(model, given), step(dense, given))
    assert (len(calls["mlp"]), len(experts_calls), len(calls["loss"])) == (mlps, experts, 1)
    assert all(isinstance(weight, PackedWeight) for call in experts_calls for weight in call[3:])
    report = acceleration_report(model)
    assert {entry.name.split(".")[-2] for entry in report if entry.kind == "weight"} == staying | {
        "embed_tokens",
        "lm_head",
    }
    assert all(entry.detail.endswith(f"; {format} weights") for entry in report if entry.kind == "experts")
    got, want = (each.eval().generate(given["input_ids"], max_new_tokens=3, do_sample=False) for each in (model, dense))
    assert torch.equal(got, want)


def test_a_classifiers_head_stays():
    model = AutoModelForSequenceClassification.from_config(language_model().config)
    packed = packed_weights(accelerate(model, weights="int8"))
    assert len(packed) == 14
    assert "score.weight" not in packed


def experts_results(layer, given):
    y = layer(given["x"], given["expert_ids"], given["routing_weights"])
    leaves = {name: x for name, x in (given | dict(layer.named_parameters())).items() if x.requires_grad}
    return {"y": y} | dict(zip(leaves, torch.autograd.grad(y.square().sum(), list(leaves.values())), strict=True))


@pytest.mark.parametrize(
    ("name", "projections"),
    [
        ("GptOssExperts", ["gate_up_proj"]),
        ("GptOssExperts", ["down_proj"]),
        ("MixtralExperts", ["down_proj"]),
        ("NemotronHExperts", ["up_proj", "down_proj"]),
    ],
)
def test_experts_may_be_partly_packed_or_have_no_gate(name, projections):
    dense = build(next(kind for kind in experts_classes() if kind.__name__ == name))
    dense.config._experts_implementation = "eager"
    layer, given = copy.deepcopy(dense), tokens()
    for each in projections:
        set_packed(layer, each, quantize_weight(matrices_of(layer, each), "int8"))
    assert_alike(experts_results(layer, given), experts_results(expanded_into(dense, layer), given))


def test_experts_stay_packed_whatever_comes_later(experts_calls):
    (dense, model), given = packed_twins("mixtral"), batch()
    undo_acceleration(model)
    for each in (model, dense):
        each.set_experts_implementation("eager")
        each.model.layers[0].mlp.experts.act_fn.register_forward_hook(lambda module, given, y: y.tanh())
    assert_alike(step(model, given), step(dense, given))
    assert len(experts_calls) == 1
    assert "expanded in every call" in repr(acceleration_report(model))


def test_experts_with_a_forward_pass_of_their_own_stay():
    model = language_model("mixtral")
    experts = model.model.layers[0].mlp.experts
    own = type(experts)
    experts.__class__ = type("Doubled", (own,), {"forward": lambda self, *given: 2 * own.forward(self, *given)})
    (dense, model), given = packed_twins(model), batch()
    assert_alike(step(model, given), step(dense, given))
    assert "not packed: Doubled has a forward pass of its own" in repr(acceleration_report(model))


@pytest.mark.parametrize("kind", ["mixtral", "gpt_oss"])
def test_save_pretrained_writes_the_state_dict_and_stock_transformers_refuses_it(kind, tmp_path):
    model = packed_twins(kind, "int8")[1]
    model.save_pretrained(tmp_path, max_shard_size=30_000)
    settings = json.loads((tmp_path / "config.json").read_text())["quantization_config"]
    assert settings == {"quant_method": "raddle", "version": 1}
    other, given = packed_twins(kind, "int8")[1], batch()
    other.load_state_dict({key: x for path in tmp_path.glob("*.safetensors") for key, x in load_file(path).items()})
    for each in (other, pickle.loads(pickle.dumps(model))):
        assert_same_bits(each, model)
        assert torch.equal(each(**given).loss, model(**given).loss)
    with pytest.raises(RuntimeError, match="mismatch"):
        AutoModelForCausalLM.from_pretrained(tmp_path)


def assert_loads_again(model, folder):
    model.eval().save_pretrained(folder)
    again, ids = from_pretrained(folder), batch()["input_ids"][:1]
    assert type(again).__name__ == type(model).__name__
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=0)
    with torch.no_grad():
        torch.testing.assert_close(again(input_ids=ids).logits, model(input_ids=ids).logits)


def test_a_classifier_loads_again_in_its_own_class(tmp_path):
    model = AutoModelForSequenceClassification.from_config(language_model().config)
    assert_loads_again(accelerate(model, weights="int4"), tmp_path)


@pytest.mark.parametrize("weights", [None, "nvfp4"])
def test_a_model_without_a_causal_form_loads_again_in_its_own_class(weights, tmp_path):
    vision = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Mistral3Config(text_config=language_model("mistral").config.to_dict(), vision_config=vision)
    assert_loads_again(accelerate(transformers.Mistral3ForConditionalGeneration(config), weights=weights), tmp_path)


def test_the_tensors_say_what_is_packed_whatever_the_configuration_does(tmp_path):
    partly = language_model()
    accelerate(partly.model.layers[1], weights="nf4")
    assert_loads_again(partly, tmp_path / "partly")
    dense = AutoModelForCausalLM.from_config(partly.config)
    accelerate(partly, weights="nf4")
    assert_loads_again(dense, tmp_path / "dense")


def test_a_model_that_rescales_its_weights_is_refused():
    with pytest.raises(ValueError, match="rescales its weights in place"):
        accelerate(language_model("rwkv"), weights="int4")
