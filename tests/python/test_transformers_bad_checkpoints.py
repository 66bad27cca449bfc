"""What `from_pretrained` cannot load as its maker meant is an error that names the cause."""

import json
import re
import shutil

import pytest
import torch
from checkpoint_cases import ROOT, Copy, load, needs_checkpoints

pytestmark = needs_checkpoints

GROUP = "config_groups.group_0"
Q = "model.layers.0.self_attn.q_proj"
EXPERT = "model.layers.0.block_sparse_moe.experts.3.w3"


def refused(folder, *words, error=ValueError, **keywords):
    with pytest.raises(error) as caught:
        load(folder, **keywords)
    assert not [word for word in words if word not in str(caught.value)], caught.value


@pytest.mark.parametrize(
    ("case", "setting", "value"),
    [
        ("ct-int4", "quant_method", "hqq"),
        ("ct-int4", "quant_method", None),
        ("ct-int4", "transform_config", {"config_groups": {"u": {"type": "hadamard"}}}),
        ("ct-int4", "sparsity_config", {"format": "sparse-24-bitmask"}),
        ("ct-int4", "kv_cache_scheme", {"num_bits": 8, "type": "float"}),
        ("ct-int4", "config_groups", {}),
        ("ct-int4", "ignore", "lm_head"),
        ("ct-int4", f"{GROUP}.format", "marlin-24"),
        ("ct-int4", f"{GROUP}.output_activations", {"num_bits": 8}),
        ("ct-int4", f"{GROUP}.weights.num_bits", 3),
        ("ct-int4", f"{GROUP}.weights.type", "float"),
        ("ct-int4", f"{GROUP}.weights.strategy", "tensor"),
        ("ct-int4", f"{GROUP}.weights.group_size", 0),
        ("ct-int4", f"{GROUP}.weights.symmetric", "false"),
        ("ct-int4", f"{GROUP}.weights.actorder", "random"),
        ("ct-nvfp4", f"{GROUP}.weights.group_size", 32),
        ("gptq", "bits", 3),
        ("gptq", "bits", "four"),
        ("gptq", "checkpoint_format", "marlin"),
        ("gptq", "is_marlin_format", True),
        ("gptq", "pack_dtype", "int16"),
        ("gptq", "rotation", "hadamard"),
        ("gptq", "dynamic", {".*": {"bits": 2}}),
        ("gptq", "dynamic", {"(": {}}),
        ("awq", "version", "gemv"),
        ("awq", "backend", "llm-awq"),
        ("awq", "bits", 8),
        ("modelopt", "quant_algo", "NVFP4_AWQ"),
        ("modelopt", "kv_cache_scheme", {"num_bits": 8, "type": "float"}),
        ("fp8", "fmt", "e5m2"),
        ("fp8", "weight_block_size", [128]),
        ("fp8", "scale_fmt", "e4m3"),
        ("nf4", "bnb_4bit_quant_type", "fp4"),
        ("nf4", "load_in_8bit", True),
        # These raddle implements, but the tensors say otherwise.
        ("ct-int4", "ignore", ["re:.*q_proj"]),
        ("ct-int4-moe", f"{GROUP}.weights.symmetric", True),
        ("ct-scattered", f"{GROUP}.weights.actorder", "weight"),
        ("gptq", "dynamic", {"-:.*": {}}),
        ("gptq-zeros", "sym", True),
        ("gptq-zeros", "desc_act", False),
        ("awq", "zero_point", False),
        ("awq", "modules_to_not_convert", [Q]),
        ("awq", "quant_method", "fp8"),
        ("nf4", "bnb_4bit_use_double_quant", True),
    ],
)
def test_a_setting_is_refused_by_name(case, setting, value, tmp_path):
    copy = Copy(case, tmp_path)
    copy.set(setting, value)
    refused(copy.folder, "config.json", setting.rpartition(".")[2])


@pytest.mark.parametrize(
    ("case", "setting", "value", "word"),
    [
        ("ct-int4", f"{GROUP}.weights.num_bits", 8, "weight_packed"),
        ("ct-int4", f"{GROUP}.weights.group_size", 64, "weight_scale"),
        ("ct-int4", f"{GROUP}.weights.symmetric", False, "weight_zero_point"),
        ("ct-int4", f"{GROUP}.weights.actorder", "group", "weight_g_idx"),
        ("ct-int4", f"{GROUP}.targets", ["re:.*mlp"], "no group's target"),
        ("gptq-v1-8", "bits", 4, "qzeros"),
        ("gptq-v1-8", "group_size", 128, "scales"),
        ("awq", "group_size", 64, "scales"),
        ("fp8", "weight_block_size", [64, 128], "weight_scale_inv"),
    ],
)
def test_a_tensor_that_disagrees_with_a_setting_is_named(case, setting, value, word, tmp_path):
    copy = Copy(case, tmp_path)
    copy.set(setting, value)
    refused(copy.folder, word)


def test_the_wrong_version_of_gptq_shows_in_symmetric_zero_points(tmp_path):
    copy = Copy("gptq", tmp_path)
    for key in ("format", "checkpoint_format"):
        copy.set(key, "gptq_v2")
    refused(copy.folder, "qzeros", "gptq_v2")


def test_two_files_of_settings_must_agree(tmp_path):
    copy = Copy("gptq-zeros", tmp_path)
    with copy.json("quantize_config.json") as settings:
        settings["checkpoint_format"] = settings["format"] = "gptq_v2"
    refused(copy.folder, "config.json: quantization_config", "quantize_config.json", "gptq_v2")


def test_a_kv_cache_in_hf_quant_config_is_refused(tmp_path):
    copy = Copy("modelopt", tmp_path)
    with copy.json("hf_quant_config.json") as settings:
        settings["quantization"]["kv_cache_quant_algo"] = "FP8"
    refused(copy.folder, "hf_quant_config.json", "kv_cache_quant_algo")


@pytest.mark.parametrize(("case", "word"), [("fp8", "float8_e4m3fn"), ("nf4", "uint8"), ("ct-int4", "weight_packed")])
def test_codes_without_settings_are_not_taken_for_values(case, word, tmp_path):
    copy = Copy(case, tmp_path)
    with copy.json() as config:
        del config["quantization_config"]
    refused(copy.folder, word)


@pytest.mark.parametrize(
    ("case", "prefix"),
    [
        ("ct-scattered", Q),
        ("ct-nvfp4", f"{Q}.weight"),
        ("gptq-moe", EXPERT),
        ("awq", Q),
        ("gpt-oss", "model.layers.0.mlp.experts.down_proj"),
        ("modelopt", Q),
        ("fp8-32x32", EXPERT),
        ("nf4-across-rows", "model.layers.0.mlp.down_proj"),
        ("plain-moe", EXPERT),
        ("awq", "model.norm"),
    ],
)
@pytest.mark.parametrize("damage", ["missing", "short", "of another type"])
def test_every_tensor_of_a_layer_is_checked(case, prefix, damage, tmp_path):
    copy = Copy(case, tmp_path)
    with copy.tensors() as whole:
        names = [name for name in whole if name.startswith(prefix)]
    assert names
    for name in names:
        with copy.tensors() as tensors:
            tensors |= whole
            tensor = tensors.pop(name)
            if damage == "short":
                tensors[name] = tensor[:-1] if tensor.numel() > 1 else tensor.repeat(2)
            elif damage != "missing":
                tensors[name] = tensor.float().to(torch.int16)
        refused(copy.folder, prefix.removesuffix(".weight"))


@pytest.mark.parametrize(
    ("case", "name", "tensor"),
    [
        ("modelopt", f"{Q}.pre_quant_scale", torch.ones(128)),
        ("ct-int4", f"{Q}.bias", torch.ones(128)),
        ("ct-int4", f"{Q}.weight", torch.ones(128, 128)),
        ("ct-int4", f"{Q}.weight_global_scale", torch.ones(1)),
        ("ct-int4", f"{Q}.weight_scale", torch.full((128, 1), torch.nan)),
        ("ct-int4", "model.layers.2.input_layernorm.weight", torch.ones(128)),
        ("gptq-moe", f"{EXPERT}.bias", torch.ones(128)),
        ("gptq-moe", f"{EXPERT}.g_idx", torch.full((128,), 4, dtype=torch.int32)),
        ("plain-moe", EXPERT.replace("3.w", "4.w") + ".weight", torch.ones(128, 128)),
        ("nf4", f"{Q}.weight.quant_map", torch.linspace(-1, 1, 16)),
    ],
)
def test_a_tensor_that_would_change_the_result_is_named(case, name, tensor, tmp_path):
    copy = Copy(case, tmp_path)
    with copy.tensors() as tensors:
        tensors[name] = tensor
    refused(copy.folder, name.rpartition(".")[0])


def test_a_saved_model_needs_its_version_and_every_tensor(tmp_path):
    copy = Copy("awq", tmp_path)
    load(ROOT / "awq").save_pretrained(copy.folder)
    copy.set("version", 2)
    refused(copy.folder, "quantization_config.version")
    copy.set("version", 1)
    with copy.tensors() as whole:
        assert f"{Q}.weight.zeros" in whole
    for part in ("", ".codes", ".scales", ".zeros"):
        with copy.tensors() as tensors:
            tensors |= whole
            del tensors[f"{Q}.weight{part}"]
        refused(copy.folder, f"{Q}.weight")


def test_a_missing_expert_is_named(tmp_path):
    copy = Copy("gptq-moe", tmp_path)
    with copy.tensors() as tensors:
        for name in [name for name in tensors if name.startswith(EXPERT)]:
            del tensors[name]
    refused(copy.folder, f"lacks {EXPERT}")


@pytest.mark.parametrize(
    ("case", "change", "word"),
    [
        ("ct-int4", {"intermediate_size": 128}, "mlp.down_proj"),
        ("ct-int4", {"num_hidden_layers": 3}, "model.layers.2"),
        ("ct-int4", {"num_hidden_layers": 1}, "model.layers.1"),
        ("ct-int4", {"attention_bias": True}, "k_proj.bias"),
        ("plain", {"tie_word_embeddings": False}, "lm_head.weight"),
        ("fp8-fp4-experts", {"expert_dtype": "fp8"}, "experts"),
        ("fp8-fp4-experts", {"expert_dtype": "int4"}, "expert_dtype"),
    ],
)
def test_a_configuration_of_another_model_is_refused(case, change, word, tmp_path):
    copy = Copy(case, tmp_path)
    with copy.json() as config:
        config |= change
    refused(copy.folder, word)


@pytest.mark.parametrize("size", [0, 100, -1])
def test_a_truncated_shard_is_named(size, tmp_path):
    shard = shutil.copytree(ROOT / "ct-int4", tmp_path / "model") / "model-00002-of-00003.safetensors"
    shard.write_bytes(shard.read_bytes()[:size])
    refused(shard.parent, shard.name, "truncated", error=OSError)


@pytest.mark.parametrize("file", ["model-00002-of-00003.safetensors", "config.json"])
def test_a_missing_file_is_named(file, tmp_path):
    (shutil.copytree(ROOT / "ct-int4", tmp_path / "model") / file).unlink()
    refused(tmp_path / "model", file, error=FileNotFoundError)


@pytest.mark.parametrize(
    "file", ["config.json", "generation_config.json", "quantize_config.json", "model.safetensors.index.json"]
)
def test_damaged_json_is_named(file, tmp_path):
    (shutil.copytree(ROOT / "gptq", tmp_path / "model") / file).write_text('{"bits": ')
    refused(tmp_path / "model", file, "not valid JSON")


def test_an_index_stays_inside_its_folder(tmp_path):
    index = shutil.copytree(ROOT / "gptq", tmp_path / "model") / "model.safetensors.index.json"
    index.write_text(re.sub("model-00001", "../model/model-00001", index.read_text()))
    refused(index.parent, "outside its folder")


def test_an_adapter_is_not_passed_over(tmp_path):
    folder = Copy("awq", tmp_path).folder
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA"}))
    refused(folder, "adapter_config.json", "peft")


@pytest.mark.parametrize(
    ("keyword", "value", "error"),
    [
        ("device_map", {"model": "cpu", "lm_head": "cuda:0"}, ValueError),
        ("device_map", "disk", ValueError),
        ("device_map", "cuda:99", ValueError),
        ("dtype", torch.int8, ValueError),
        ("quantization_config", {"load_in_4bit": True}, ValueError),
        ("ignore_mismatched_sizes", True, ValueError),
        ("tp_plan", "auto", ValueError),
        ("hiden_size", 64, TypeError),
    ],
)
def test_a_keyword_is_refused_by_name(keyword, value, error):
    refused(ROOT / "awq", keyword, error=error, **{keyword: value})
