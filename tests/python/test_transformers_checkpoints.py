"""`from_pretrained` gives the weights and the logits that each format's maker does."""

import importlib.util
import json
import shutil

import pytest
import torch
import transformers
from checkpoint_cases import ROOT, Copy, assert_matches, load, needs_checkpoints
from packed_model_cases import packed_weights
from safetensors.torch import load_file

import raddle.transformers

pytestmark = [needs_checkpoints, pytest.mark.filterwarnings("error:from_pretrained")]

# How many weights of each format stay packed.
PACKED = {
    "plain": {},
    "plain-moe": {},
    "ct-int4": {"int4": 14},
    "ct-int8-channel": {"int8": 4},
    "ct-int4-moe": {"int4": 6},
    "ct-scattered": {"int4": 7},
    "ct-mxfp4": {"mxfp4": 6},
    "ct-nvfp4": {"nvfp4": 9},
    "ct-groups": {"int4": 10, "int8": 5, "nvfp4": 1},
    "gptq": {"int4": 7, "int8": 4},
    "gptq-zeros": {"int4": 8},
    "gptq-v1-8": {"int8": 7},
    "gptq-v2-8": {"int8": 4},
    "gptq-moe": {"int4": 6},
    "gptq-short-group": {"int4": 6},
    "awq": {"int4": 7},
    "awq-moe": {"int4": 18},
    "gpt-oss": {"mxfp4": 2},
    "modelopt": {"nvfp4": 14},
    "modelopt-moe": {"nvfp4": 6},
    "modelopt-gpt_oss": {"nvfp4": 6},
    "modelopt-granitemoe": {"nvfp4": 6},
    "fp8": {"fp8": 6},
    "fp8-short-blocks": {"fp8": 18},
    "fp8-32x32": {"fp8": 6},
    "nf4": {"nf4": 12},
    "nf4-double": {"nf4": 8},
    "nf4-across-rows": {"nf4": 4},
}
EXPANDED = {
    "ct-embedding": ({"int4": 14}, "model.embed_tokens.weight.*Embedding"),
    "ct-some-experts": ({"int4": 5}, "experts.down_proj.*unquantised"),
    "fp8-fp4-experts": ({"fp8": 7, "mxfp4": 2}, "o_a_proj.*forward pass of its own"),
    "gptq-conv1d": ({}, "c_attn.*Conv1D"),
    "modelopt-llama4_text": ({"nvfp4": 7}, "experts.down_proj.*Llama4TextExperts"),
}


def formats_of(model):
    formats = [weight.format for weight in packed_weights(model).values()]
    return {format: formats.count(format) for format in formats}


def logits_of(model):
    with torch.no_grad():
        return model(torch.arange(3, 20, device=model.device)[None]).logits


def test_no_makers_package_is_installed():
    assert not [
        x for x in ("bitsandbytes", "compressed_tensors", "gptqmodel", "modelopt") if importlib.util.find_spec(x)
    ]


@pytest.mark.parametrize("case", PACKED)
def test_a_checkpoint_matches_its_maker(case, device):
    model = load(ROOT / case, device_map=device)
    assert formats_of(model) == PACKED[case]
    assert {x.device.type for x in (*model.parameters(), *model.buffers())} == {device}
    assert not model.training
    assert_matches(model, case)


@pytest.mark.parametrize("case", EXPANDED)
def test_what_cannot_run_packed_is_expanded_with_a_warning(case, device):
    formats, warning = EXPANDED[case]
    with pytest.warns(UserWarning, match=warning):
        model = load(ROOT / case, device_map=device)
    assert formats_of(model) == formats
    assert_matches(model, case)


def test_llama_4s_experts_stay_packed_as_a_list_of_mlps(tmp_path):
    model, expected = load(ROOT / "ct-listed-experts"), torch.load(ROOT / "ct-listed-experts/expected.pt")
    assert formats_of(model) == {"int4": 12}
    with torch.no_grad():
        torch.testing.assert_close(model(expected["tokens"]).logits, expected["logits"])
    model.save_pretrained(tmp_path / "saved")
    assert torch.equal(logits_of(load(tmp_path / "saved")), logits_of(model))
    copy, name = Copy("ct-listed-experts", tmp_path), "model.layers.0.feed_forward.experts.1.up_proj.weight"
    with copy.tensors() as tensors:
        del tensors[name]
    with pytest.raises(ValueError, match=f"lacks {name}"):
        load(copy.folder)


def test_gate_and_up_in_different_orders_are_expanded(tmp_path):
    copy, name = Copy("gptq-moe", tmp_path), "model.layers.0.block_sparse_moe.experts.2.w3"
    with copy.tensors() as tensors:
        tensors[f"{name}.g_idx"] = 3 - tensors[f"{name}.g_idx"]
        tensors |= {f"{name}.{part}": tensors[f"{name}.{part}"].flip(0) for part in ("scales", "qzeros")}
    with pytest.warns(UserWarning, match="gate_up_proj.*different groups"):
        assert_matches(load(copy.folder), "gptq-moe")


@pytest.mark.parametrize("case", ["ct-groups", "gptq-moe", "gpt-oss", "fp8-short-blocks", "nf4"])
def test_a_loaded_model_saves_and_loads_with_the_same_bits(case, tmp_path):
    model = raddle.transformers.from_pretrained(ROOT / case)
    model.save_pretrained(tmp_path, max_shard_size="100KB")
    assert json.loads((tmp_path / "config.json").read_text())["quantization_config"]["quant_method"] == "raddle"
    again = raddle.transformers.from_pretrained(tmp_path)
    assert formats_of(again) == PACKED[case]
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert torch.equal(logits_of(again), logits_of(model))


@pytest.mark.parametrize(
    ("case", "file"), [("gptq-v2-8", "quantize_config.json"), ("modelopt", "hf_quant_config.json"), ("awq", None)]
)
def test_settings_may_have_a_file_of_their_own(case, file, tmp_path):
    copy = Copy(case, tmp_path)
    with copy.json() as config:
        del config["quantization_config"]
    if file is None:  # as early releases of AutoAWQ wrote it
        (copy.folder / "quantize_config.json").unlink()
        (copy.folder / "quant_config.json").write_text('{"w_bit": 4, "q_group_size": 128, "version": "GEMM"}')
    assert_matches(load(copy.folder), case)


def test_the_two_files_of_settings_add_up(tmp_path):
    copy = Copy("gptq-v2-8", tmp_path)
    with copy.json() as config:
        config["quantization_config"] = {"quant_method": "GPTQ", "bits": 8}
    assert_matches(load(copy.folder), "gptq-v2-8")


def test_dynamic_rules_keep_the_order_of_their_own_file(tmp_path):
    copy = Copy("gptq", tmp_path)
    with copy.json() as config:
        config["quantization_config"]["dynamic"] = dict(reversed(config["quantization_config"]["dynamic"].items()))
    assert_matches(load(copy.folder), "gptq")


def test_an_autogptq_checkpoint_has_its_own_file_name_and_biases_of_zero(tmp_path):
    copy = Copy("gptq", tmp_path)
    with copy.tensors() as tensors:
        tensors["model.layers.0.self_attn.o_proj.bias"] = torch.zeros(128, dtype=torch.float16)
        del tensors["model.layers.0.self_attn.o_proj.g_idx"]
    (copy.folder / "model.safetensors").rename(copy.folder / "gptq_model-4bit-128g.safetensors")
    assert_matches(load(copy.folder), "gptq")


def test_early_compressed_tensors_stored_what_a_symmetric_layer_does_not_need(tmp_path):
    copy, name = Copy("ct-int4", tmp_path), "model.layers.0.mlp.down_proj"
    with copy.tensors() as tensors:
        tensors[f"{name}.weight_zero_point"] = torch.zeros(128, 2, dtype=torch.int8)
        tensors[f"{name}.weight_g_idx"] = torch.full((256,), -1, dtype=torch.int32)
    assert_matches(load(copy.folder), "ct-int4")


@pytest.mark.parametrize("store", [lambda x: x.view(torch.uint8), torch.Tensor.float])
def test_powers_of_two_may_be_bytes_or_floats(store, tmp_path):
    copy = Copy("fp8-32x32", tmp_path)
    with copy.tensors() as tensors:
        tensors |= {name: store(x) for name, x in tensors.items() if name.endswith("_scale_inv")}
    assert_matches(load(copy.folder), "fp8-32x32")


def test_fp8_experts_may_be_stacked_already(tmp_path):
    copy, experts = Copy("fp8", tmp_path), "model.layers.0.mlp.experts"
    with copy.tensors() as tensors:
        for end in ("", "_scale_inv"):
            for whole, parts in {"gate_up": ["gate", "up"], "down": ["down"]}.items():
                each = [
                    torch.cat([tensors.pop(f"{experts}.{e}.{x}_proj.weight{end}") for x in parts]) for e in range(4)
                ]
                tensors[f"{experts}.{whole}_proj{end}"] = torch.stack(each)
    assert_matches(load(copy.folder), "fp8")


def test_layers_that_predict_further_tokens_are_left_out(tmp_path):
    copy = Copy("fp8-short-blocks", tmp_path)
    with copy.tensors() as tensors:
        tensors |= {
            name.replace("layers.1", "layers.2"): x.clone() for name, x in tensors.items() if "layers.1" in name
        }
    with copy.json() as config:
        config["num_nextn_predict_layers"] = 1
    with pytest.raises(ValueError, match=r"layers\.2.*has no place"):  # so far, it is a layer like any other
        load(copy.folder)
    with copy.tensors() as tensors:
        tensors["model.layers.2.enorm.weight"] = torch.ones(128)
    assert_matches(load(copy.folder), "fp8-short-blocks")


def test_a_stored_causal_mask_is_left_out(tmp_path):
    copy = Copy("gptq-conv1d", tmp_path)
    with copy.tensors() as tensors:
        tensors["transformer.h.0.attn.bias"] = torch.ones(1, 1, 4, 4, dtype=torch.bool).tril()
        tensors["transformer.h.0.attn.masked_bias"] = torch.tensor(-1e4)
    with pytest.warns(UserWarning, match="Conv1D"):
        assert_matches(load(copy.folder), "gptq-conv1d")


def test_a_text_model_leaves_out_the_vision_tower(tmp_path):
    text = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "head_dim": 16}
    text |= {"intermediate_size_mlp": 64, "num_local_experts": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    vision = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision |= dict.fromkeys(["vision_output_dim", "projector_input_dim", "projector_output_dim"], 32)
    config = transformers.Llama4Config(text_config=text, vision_config=vision)
    whole = transformers.Llama4ForConditionalGeneration(config).eval()
    whole.save_pretrained(tmp_path)
    torch.testing.assert_close(logits_of(load(tmp_path)), logits_of(whole.language_model))


def test_embeddings_stay_tied_unless_the_head_is_quantised():
    tied = load(ROOT / "nf4")
    assert tied.lm_head.weight is tied.model.embed_tokens.weight
    untied = load(ROOT / "gptq-zeros", tie_word_embeddings=True)
    assert not untied.config.tie_word_embeddings
    assert_matches(untied, "gptq-zeros")


def test_pytorchs_own_files_load(tmp_path):
    file = Copy("awq", tmp_path).folder / "model.safetensors"
    torch.save(load_file(file), file.with_name("pytorch_model.bin"))
    file.unlink()
    assert_matches(load(file.parent), "awq")


@pytest.mark.parametrize(
    ("keywords", "dtype"),
    [({}, torch.float16), ({"dtype": "auto"}, torch.float16), ({"torch_dtype": "bfloat16"}, torch.bfloat16)],
)
def test_the_type_is_the_checkpoints_or_the_callers(keywords, dtype):
    model = raddle.transformers.from_pretrained(ROOT / "gptq-moe", **keywords)
    assert model.dtype == logits_of(model).dtype == dtype
    assert {x.dtype for x in model.parameters() if x.is_floating_point()} == {dtype}


def test_keywords_reach_the_configuration():
    keywords = {"attn_implementation": "eager", "use_cache": False, "num_hidden_layers": 1, "device_map": {"": "cpu"}}
    model = load(ROOT / "ct-int4", **keywords)
    assert (model.config._attn_implementation, model.config.use_cache, len(model.model.layers)) == ("eager", False, 1)
    assert load(ROOT / "ct-int4").config._attn_implementation == "sdpa"


def test_a_given_configuration_is_used_and_left_as_it_was():
    config = transformers.AutoConfig.from_pretrained(ROOT / "awq", rms_norm_eps=0.25)
    before = config.to_dict()
    assert load(ROOT / "awq", config=config).model.norm.variance_epsilon == 0.25
    assert config.to_dict() == before


def test_the_model_is_accelerated_and_generates_by_its_own_settings(tmp_path):
    folder = Copy("gpt-oss", tmp_path).folder
    transformers.GenerationConfig(max_new_tokens=3, eos_token_id=[1000]).save_pretrained(folder)
    model = load(folder)
    assert (model.config._experts_implementation, model.name_or_path) == ("raddle", str(folder))
    assert model.generate(torch.tensor([[5, 6]])).shape == (1, 5)


def test_a_name_on_the_hub_is_found_by_revision_and_subfolder(tmp_path):
    repository = tmp_path / "models--maker--model"
    (repository / "refs").mkdir(parents=True)
    for revision, commit, case in [("main", "a" * 40, "awq"), ("other", "b" * 40, "gptq")]:
        (repository / "refs" / revision).write_text(commit)
        shutil.copytree(ROOT / case, repository / "snapshots" / commit / "inner")
    hub = {"cache_dir": tmp_path, "local_files_only": True, "subfolder": "inner", "token": False}
    assert_matches(load("maker/model", **hub), "awq")
    assert_matches(load("maker/model", revision="other", **hub), "gptq")


def test_transformers_own_loader_is_as_it_was():
    from transformers.quantizers import auto

    tables = auto.AUTO_QUANTIZER_MAPPING, auto.AUTO_QUANTIZATION_CONFIG_MAPPING
    before = [dict(table) for table in tables]
    load(ROOT / "gptq-moe")
    assert list(tables) == before
    with pytest.raises(ImportError, match=r"(?i)gptq"):
        transformers.AutoModelForCausalLM.from_pretrained(ROOT / "gptq-moe")
    model = transformers.AutoModelForCausalLM.from_pretrained(ROOT / "plain-moe", dtype=torch.float32)
    assert type(model.lm_head) is torch.nn.Linear
    assert model.config._experts_implementation != "raddle"
    assert_matches(model, "plain-moe")
