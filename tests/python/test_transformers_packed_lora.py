"""peft's LoRA over packed weights, beside peft's own over the same weights expanded."""

import copy

import peft
import pytest
import torch
from accelerate_cases import assert_alike, batch, gradients, language_model
from packed_model_cases import assert_same_bits, packed_twins, packed_weights
from transformers import Trainer, TrainingArguments

from raddle.torch import accelerate
from raddle.torch._packed import stored

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch", "ignore::UserWarning")

EXPERTS = ["experts.gate_up_proj", "experts.down_proj"]
TARGETS = {
    "modules": ("llama", {"target_modules": ["q_proj", "up_proj"]}),
    "dora": ("llama", {"target_modules": ["q_proj"], "use_dora": True}),
    "linear parameter": ("llama", {"target_modules": [], "target_parameters": ["o_proj.weight", "up_proj.weight"]}),
    "all-linear": ("qwen3_moe", {"target_modules": "all-linear"}),
    "experts": ("gpt_oss", {"target_modules": ["v_proj"], "target_parameters": EXPERTS}),
    "with a bias": ("gpt_oss", {"target_modules": [], "target_parameters": [EXPERTS[1], "experts.down_proj_bias"]}),
}


def config(targets):
    """B is not zero, so that A has a gradient."""
    return peft.LoraConfig(r=3, lora_alpha=5, init_lora_weights=False, **TARGETS[targets][1])


def with_lora(model, targets):
    torch.manual_seed(1)
    return peft.get_peft_model(model, config(targets))


def adapted_twins(targets, device="cpu"):
    dense, model = packed_twins(TARGETS[targets][0], "nf4", device)
    dense.set_experts_implementation("eager")
    return with_lora(dense, targets), with_lora(model, targets)


def step(model, given):
    return gradients(model, model(**given, use_cache=False).loss)


@pytest.mark.parametrize("targets", TARGETS)
def test_gradients_are_those_over_the_expanded_weights(device, targets):
    (dense, model), given = adapted_twins(targets, device), batch(device=device)
    want = step(dense, given)
    assert len(want) > 4
    assert_alike(step(model, given), want)
    with model.disable_adapter(), dense.disable_adapter():
        assert_alike(model(**given).loss, dense(**given).loss)
        assert abs(model(**given).loss - want["loss"]) > 1e-4


@pytest.mark.parametrize("reentrant", [False, True])
def test_peft_may_come_first_and_layers_may_be_checkpointed(reentrant):
    base, given = language_model("gpt_oss"), batch()
    base.gradient_checkpointing_enable({"use_reentrant": reentrant})
    first = accelerate(with_lora(copy.deepcopy(base), "experts"), weights="mxfp4")
    second = with_lora(accelerate(base, weights="mxfp4"), "experts")
    second.gradient_checkpointing_disable()
    assert_same_bits(first, second)
    assert_alike(step(first, given), step(second, given))


def test_two_adapters_and_a_hook():
    (dense, model), given = adapted_twins("experts"), batch()
    for each in (dense, model):
        torch.manual_seed(2)
        each.add_adapter("other", config("experts"))
        each.base_model.set_adapter(["default", "other"])
        each.model.model.layers[0].mlp.experts.get_base_layer().register_forward_hook(lambda module, given, y: 2 * y)
    assert_alike(step(model, given), step(dense, given))


@pytest.mark.parametrize("targets", ["modules", "experts"])
def test_adapters_are_floats_and_no_expanded_weight_is_kept(device, targets):
    model = language_model(TARGETS[targets][0], intermediate_size=40).to(device, torch.bfloat16)
    model, saved = with_lora(accelerate(model, weights="int4"), targets), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        loss = model(**batch(device=device)).loss
    shapes = {tuple(sorted(weight.shape)) for weight in packed_weights(model).values()}
    assert not [x.shape for x in saved if x.is_floating_point() and tuple(sorted(x.shape)) in shapes]
    found = gradients(model, loss)
    assert len(found) > 8
    assert all(x.dtype == torch.float32 and x.norm() > 0 for x in found.values())


def test_adapters_are_saved_and_loaded_without_unpacking_the_model(tmp_path, monkeypatch):
    (dense, base), given = packed_twins("gpt_oss"), batch()
    model = with_lora(copy.deepcopy(base), "experts")
    with monkeypatch.context() as patch:
        patch.delattr(stored, "to_stored")
        model.save_pretrained(tmp_path)
        loaded = peft.PeftModel.from_pretrained(base, tmp_path)
    assert torch.equal(loaded(**given).loss, model(**given).loss)
    assert_alike(peft.PeftModel.from_pretrained(dense, tmp_path).merge_and_unload()(**given).loss, model(**given).loss)
    assert len(stored.stored_names(model.state_dict())) == 12


@pytest.mark.parametrize("targets", ["modules", "experts"])
def test_merging_is_refused_before_anything_changes(targets):
    model, given = adapted_twins(targets)[1], batch()
    before = model(**given).loss
    for merge in (model.merge_adapter, model.merge_and_unload):
        with pytest.raises(ValueError, match="is packed, so merging would round its adapter away"):
            merge()
    layer = next(each for each in model.modules() if isinstance(each, peft.tuners.lora.LoraLayer))
    for is_safe in (False, True):
        with pytest.raises(RuntimeError, match="a packed weight cannot be changed"):
            layer.merge(safe_merge=is_safe)
    assert torch.equal(model(**given).loss, before)


def test_a_merged_adapter_is_not_quantised():
    model = with_lora(language_model(), "modules")
    model.merge_adapter()
    with pytest.raises(ValueError, match="q_proj has a merged adapter"):
        accelerate(model, weights="int4")
    assert not packed_weights(model)


def test_trainer_trains_and_resumes(tmp_path):
    rows = [{name: x[0] for name, x in batch(1).items()} for _ in range(4)]
    dense, model = adapted_twins("experts")
    resumed, before = copy.deepcopy(model), peft.get_peft_model_state_dict(copy.deepcopy(model))

    def changes(model, checkpoint=None):
        sizes = {"per_device_train_batch_size": 2, "max_steps": 2, "save_steps": 1}
        arguments = TrainingArguments(tmp_path, use_cpu=True, optim="sgd", learning_rate=1.0, **sizes)
        Trainer(model, arguments, train_dataset=rows).train(checkpoint)
        return {name: x - before[name] for name, x in peft.get_peft_model_state_dict(model).items()}

    want = changes(dense)
    assert_alike(changes(model), want, 1e-4)
    assert_alike(changes(resumed, str(tmp_path / "checkpoint-1")), want, 1e-4)


def test_one_graph_serves_every_length(device):
    dense, model = (each.model.model.layers[0].mlp for each in adapted_twins("experts", device))
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for length, stance in ((5, "default"), (9, "fail_on_recompile")):
        x = torch.randn(2, length, 32, device=device)
        with torch.compiler.set_stance(stance):
            got = gradients(model, compiled(x)[0].square().sum())
        assert_alike(got, gradients(dense, dense(x)[0].square().sum()))
