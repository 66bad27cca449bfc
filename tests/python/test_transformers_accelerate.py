"""Every causal architecture of the installed transformers gives the same results when it is accelerated."""

import copy

import pytest
import torch
from accelerate_cases import assert_alike, batch, counts, eager_calls, gradients, language_model, twins
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from raddle.torch import accelerate, acceleration_report
from raddle.torch._accelerate import norm

# These must build, and their gated MLPs and their experts modules must be this many and all be fused.
COMMON = dict.fromkeys(["llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "olmo2"], (2, 0))
COMMON |= dict.fromkeys(["phi3", "glm4", "cohere", "cohere2", "granite", "smollm3", "gemma4_text"], (2, 0))
COMMON |= dict.fromkeys(["mixtral", "qwen3_moe", "olmoe", "gpt_oss", "granitemoe"], (0, 2))
COMMON |= dict.fromkeys(["gpt2", "gpt_neox", "opt", "phi", "mamba2"], (0, 0))
COMMON |= {"qwen2_moe": (2, 2), "qwen3_next": (2, 2), "deepseek_v3": (2, 1), "glm4_moe": (2, 1)}
# Whether their norms are fused, unless all are. The others are layer norms, or need a gate.
NORMS = {name: set() for name in ("gpt2", "gpt_neox", "opt", "phi")}
NORMS |= {"cohere": {False}, "cohere2": {False}, "qwen3_next": {False, True}}
UNFUSED_LOSSES = {"prophetnet", "dory", "ergo"}  # a loss that is no cross_entropy, and two heads of other classes
# No small configuration is known for these, or text alone gives them no loss.
UNBUILT = ("bailing_hybrid", "blt", "cohere_compass", "dots3_note", "git", "kolibri1_1", "musicgen", "qwen4_exp")
UNBUILT += ("gemma4_assistant", "gemma4_unified_assistant")
TYPES = [name for name in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES if not name.startswith(UNBUILT) and name != "gemma3n"]


def step(model, given):
    torch.manual_seed(1)  # for any dropout
    outputs = model(**given, use_cache=False)
    return gradients(model, outputs.loss), outputs


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model_type", sorted({*TYPES, *COMMON}))
def test_the_loss_the_gradients_and_the_logits_are_stocks(model_type, monkeypatch):
    monkeypatch.setattr(norm, "has_kernel", lambda x: True)
    try:
        stock, given = language_model(model_type), batch()
        model = copy.deepcopy(stock)
        want, expected = step(stock, given)
    except Exception as error:  # in a later release
        if model_type in COMMON:
            raise
        pytest.skip(f"the stock model does not run from a small configuration: {error}")
    accelerate(model)
    with eager_calls() as calls:
        got, outputs = step(model, given)
    assert_alike(got, want)
    assert_alike(outputs.logits, expected.logits)
    assert model_type in UNFUSED_LOSSES or counts(calls)[1:] == (1, 0)
    if model_type in COMMON:
        report = acceleration_report(model)
        experts = [entry for entry in report if entry.kind == "experts" and entry.detail.startswith("moe_experts")]
        assert (len(calls["mlp"]), len(experts)) == COMMON[model_type]
        assert all(entry.is_accelerated for entry in report if entry.kind not in ("linear", "norm"))
        norms = {entry.name: entry.is_accelerated for entry in report if entry.kind == "norm"}
        # In newer releases, Mamba2's gated norm works on groups of a row.
        grouped = [name for name in norms if hasattr(model.get_submodule(name), "group_size")]
        assert not any(norms[name] for name in grouped)
        assert {norms[name] for name in norms if name not in grouped} == NORMS.get(model_type, {True})


@pytest.mark.parametrize(
    ("model_type", "settings", "softcap", "scale"),
    [
        ("gemma2", {"final_logit_softcapping": 0.7}, 0.7, 1),
        ("cohere", {"logit_scale": 0.25}, None, 0.25),
        ("granite", {"logits_scaling": 8.0}, None, 0.125),
    ],
)
def test_a_cap_and_a_scale_go_into_the_loss(model_type, settings, softcap, scale):
    (stock, model), given = twins(language_model(model_type, **settings)), batch()
    with eager_calls() as calls:
        got = step(model, given)[0]
    assert [(call["softcap"], call["logit_scale"]) for call in calls["loss"]] == [(softcap, scale)]
    assert_alike(got, step(stock, given)[0])


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("mixtral", {"output_router_logits": True, "router_aux_loss_coef": 0.5}),
        ("bamba", {"z_loss_coefficient": 0.5}),
    ],
)
def test_auxiliary_losses_count(model_type, settings):
    (stock, model), given = twins(language_model(model_type, **settings)), batch()
    got, outputs = step(model, given)
    assert_alike(got, step(stock, given)[0])
    alone = model.loss_function(outputs.logits, given["labels"], model.config.vocab_size)
    assert got["loss"] > alone + 0.1
