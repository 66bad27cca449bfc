"""An accelerated model of transformers, with the tools that train, save and run such models."""

import copy
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from accelerate import cpu_offload
from accelerate_cases import (
    assert_alike,
    batch,
    counts,
    eager_calls,
    gradients,
    holds_logits,
    language_model,
    twins,
)
from peft import LoraConfig, get_peft_model
from torch._dynamo.testing import AotEagerAndRecordGraphs
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

from raddle.torch import accelerate, acceleration_report, undo_acceleration
from raddle.torch._accelerate import folding, fp8
from raddle.transformers import _experts

ONE_LAYER = {"num_hidden_layers": 1, "layer_types": ["full_attention"]}


def step(model, given, run=None):
    return gradients(model, (model if run is None else run)(**given, use_cache=False).loss)


@pytest.mark.parametrize("model_type", ["llama", "qwen2_moe"])
def test_it_saves_generates_and_pickles_as_stock(model_type, tmp_path):
    stock, model = twins(language_model(model_type).eval(), recipe="block")
    for name, each in (("stock", stock), ("accelerated", model)):
        each.save_pretrained(tmp_path / name)
    for file in ("config.json", "model.safetensors"):
        assert (tmp_path / "stock" / file).read_bytes() == (tmp_path / "accelerated" / file).read_bytes()
    assert json.loads((tmp_path / "stock/config.json").read_text())["architectures"] == [type(model).__name__]
    ids = batch()["input_ids"]
    want = stock.generate(ids, max_new_tokens=4, do_sample=False)
    for each in (
        model,
        pickle.loads(pickle.dumps(model)),
        AutoModelForCausalLM.from_pretrained(tmp_path / "accelerated"),
    ):
        assert torch.equal(each.generate(ids, max_new_tokens=4, do_sample=False), want)
    assert undo_acceleration(model).config._experts_implementation == stock.config._experts_implementation


@pytest.mark.parametrize("return_dict", [False, True])
def test_without_labels_the_logits_are_an_ordinary_tensor(return_dict):
    (stock, model), ids = twins(language_model()), batch()["input_ids"]
    logits = model(ids, return_dict=return_dict)[0]
    assert type(logits) is torch.Tensor
    assert_alike(logits, stock(ids).logits)


@pytest.mark.parametrize("count", [49, torch.tensor(41)])
def test_the_loss_gets_a_gradient_of_exactly_one_when_gradients_accumulate(count, monkeypatch):
    (stock, model), given = twins(language_model()), batch() | {"num_items_in_batch": count}
    seen, loss_of = [], folding.linear_cross_entropy

    def watched(*arguments, **keywords):
        loss = loss_of(*arguments, **keywords)
        loss.register_hook(seen.append)
        return loss

    monkeypatch.setattr(folding, "linear_cross_entropy", watched)
    assert_alike(step(model, given), step(stock, given))
    assert seen == [1]


def test_a_custom_loss_function_is_called():
    (stock, model), given = twins(language_model()), batch()
    stock.loss_function = model.loss_function = lambda logits, **_: logits.log_softmax(-1)[..., 3].mean()
    assert_alike(step(model, given), step(stock, given))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("settings", [{}, {"bf16": True}, {"label_smoothing_factor": 0.1}], ids=str)
def test_trainer_accumulates_and_evaluates(settings, tmp_path):
    rows = [{name: x[0] for name, x in batch(1).items()} for _ in range(8)]
    rows[0]["labels"][:5] = -100  # so that the batches have different counts

    def run(model):
        before = copy.deepcopy(model.state_dict())
        sizes = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "max_steps": 2}
        arguments = TrainingArguments(
            tmp_path, use_cpu=True, optim="sgd", learning_rate=0.1, save_strategy="no", **sizes, **settings
        )
        trainer = Trainer(model, arguments, train_dataset=rows, eval_dataset=rows)
        with eager_calls() as calls:
            losses = [trainer.train().training_loss, trainer.evaluate()["eval_loss"]]
        logits = torch.from_numpy(trainer.predict(rows).predictions)
        updates = {name: x - before[name] for name, x in model.state_dict().items()}
        return updates, torch.tensor(losses), logits, counts(calls)

    (*want, _), (*got, count) = map(run, twins(language_model()))
    for pair in zip(got, want, strict=True):
        assert_alike(*pair, 2**-4 if settings.get("bf16") else 1e-4)
    assert count == ((10, 0, 5) if "label_smoothing_factor" in settings else (10, 5, 0))


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_gradient_checkpointing(is_reentrant):
    (stock, model), given = twins(language_model("qwen2_moe")), batch()
    model.gradient_checkpointing_enable({"use_reentrant": is_reentrant})
    with eager_calls() as calls:
        got = step(model, given)
    assert counts(calls) == (4, 1, 0)
    assert_alike(got, step(stock, given))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"target_modules": ["q_proj"]}, (2, 1, 0)),
        ({"target_modules": "all-linear"}, (0, 1, 0)),
        ({"target_modules": ["up_proj", "lm_head"], "use_dora": True}, (0, 0, 1)),
        ({"target_modules": ["q_proj"], "modules_to_save": ["lm_head"]}, (2, 1, 0)),
    ],
)
def test_peft(when, settings, expected):
    def adapted(model):
        torch.manual_seed(2)
        return get_peft_model(model, LoraConfig(r=2, init_lora_weights=False, task_type="CAUSAL_LM", **settings))

    stock, given = language_model(), batch()
    model = copy.deepcopy(stock)
    model = accelerate(adapted(model)) if when == "before" else adapted(accelerate(model))
    stock = adapted(stock)
    with eager_calls() as calls:
        got = step(model, given)
    assert counts(calls)[:2] == expected[:2]
    assert len(calls["logits"]) <= expected[2]
    assert_alike(got, step(stock, given))
    assert_alike(*[each.merge_and_unload()(given["input_ids"]).logits for each in (model, stock)])


@pytest.mark.parametrize("when", ["before", "after"])
def test_offloading(when):
    stock, given = language_model(), batch()
    model, device = copy.deepcopy(stock), torch.device("cpu")
    model = accelerate(cpu_offload(model, device)) if when == "before" else cpu_offload(accelerate(model), device)
    with torch.no_grad():
        got, want = model(**given), stock(**given)
    assert_alike({"loss": got.loss, "logits": got.logits}, {"loss": want.loss, "logits": want.logits})


def test_fsdp2(tmp_path):
    command = [sys.executable, Path(__file__).with_name("accelerate_rank.py"), tmp_path]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    processes = [subprocess.Popen([*command, str(rank)], env=environment) for rank in range(2)]
    try:
        assert not any(process.wait(300) for process in processes)
    finally:
        for process in processes:
            process.kill()


@pytest.mark.parametrize(("model_type", "way"), [("gemma2", "whole"), ("qwen2_moe", "whole"), ("llama", "parts")])
def test_compiled_it_has_no_break_and_no_logits(model_type, way):
    torch.compiler.reset()
    stock, model = twins(language_model(model_type, **ONE_LAYER if way == "whole" else {}))
    backend = AotEagerAndRecordGraphs()
    run = torch.compile(model, backend=backend, fullgraph=True) if way == "whole" else model
    if way == "parts":
        for layer in model.model.layers:
            layer.compile(backend=backend, fullgraph=True)
    for length in (7, 9, 5):
        given = batch(2, length) | {"num_items_in_batch": 2 * length - 3, "use_cache": False}
        got, want = run(**given), stock(**given)
        assert_alike(gradients(model, got.loss), gradients(stock, want.loss))
        assert_alike(got.logits, want.logits)
    assert len(backend.graphs) == 2
    assert not holds_logits(backend)
    assert all("raddle._mlp." in graph.code for graph in backend.fw_graphs)


@pytest.mark.gpu
def test_inductor_takes_the_head_and_the_loss_with_lazy_logits_as_a_result():
    torch.compiler.reset()
    stock, model = twins(language_model().cuda())
    hidden, labels = torch.randn(2, 7, stock.config.hidden_size, device="cuda"), batch(device="cuda")["labels"]

    def tail(each):
        logits = each.lm_head(each.model.norm(hidden))
        return each.loss_function(logits, labels, each.config.vocab_size), logits

    (loss, logits), want = torch.compile(tail, fullgraph=True)(model), tail(stock)
    assert_alike(gradients(model, loss), gradients(stock, want[0]))
    assert logits._member.value is None
    assert_alike(logits, want[1])


def test_experts_take_fp8_only_with_many_tokens_each(device, monkeypatch):
    stock, model = twins(language_model("qwen3_moe").to(device), recipe="row")
    assert "no fp8" in next(entry.detail for entry in acceleration_report(model) if entry.kind == "experts")
    monkeypatch.setattr(fp8, "MIN_EXPERT_EXTENT", 16)
    monkeypatch.setattr(fp8, "MIN_EXPERT_TOKENS", 7)
    seen, experts = [], _experts.moe_experts
    monkeypatch.setattr(_experts, "moe_experts", lambda *a, **k: seen.append(k["recipe"]) or experts(*a, **k))
    for length in (7, 6):
        given = batch(2, length, device)
        assert_alike(model(**given).loss, stock(**given).loss, 0.02)
    assert seen == ["block", "block", None, None]


@pytest.mark.gpu
@pytest.mark.parametrize("model_type", ["llama", "gemma2", "phi3", "qwen2_moe"])
@pytest.mark.parametrize("mode", ["eager", "default", "reduce-overhead"])
def test_bf16_is_no_further_from_float32_than_stock(model_type, mode):
    torch.compiler.reset()
    # With every expert chosen, no rounding changes the routing, which would swamp the errors that are compared.
    routing = {"num_experts": 4, "num_experts_per_tok": 4} if model_type == "qwen2_moe" else {}
    wide, given = language_model(model_type, **routing).cuda().bfloat16().float(), batch(8, 64, "cuda")
    stock, model = twins(copy.deepcopy(wide).bfloat16())
    want = step(wide, given)

    def error(got):
        return torch.stack([(got[name] - x).norm() for name, x in want.items()]).norm()

    run = model if mode == "eager" else torch.compile(model, mode=mode, fullgraph=True)
    for _ in range(3):  # CUDA graphs are recorded in the second call
        model.zero_grad()
        outputs = run(**given, use_cache=False)
        got = gradients(model, outputs.loss)
    assert error(got) < 1.1 * error(step(stock, given))
    assert_alike(outputs.logits, stock(**given).logits, 2**-4)


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", ["tensor", "row", "block"])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_large_model_trains_in_fp8(recipe, is_compiled):
    torch.compiler.reset()
    sizes = {"hidden_size": 4096, "intermediate_size": 4096, "num_attention_heads": 32, "head_dim": 128}
    config = language_model().config
    config.update(sizes | {"num_hidden_layers": 1})
    with torch.device("cuda"):
        stock, model = twins(AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16), recipe=recipe)
    given = batch(2, 3072, "cuda")
    assert f"gated_mlp with swiglu; fp8 ({recipe})" in str(acceleration_report(model))
    got = step(model, given, torch.compile(model, fullgraph=True) if is_compiled else None)
    assert_alike(got, step(stock, given), 0.25)
    assert not torch.equal(got["lm_head.weight"], step(accelerate(model), given)["lm_head.weight"])
