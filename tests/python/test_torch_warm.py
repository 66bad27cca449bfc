"""`warm` and the shipped set hold every kernel that a model's calls are planned with."""

import functools
import os
import random
import subprocess
import sys
from pathlib import Path
from unittest import mock

import peft
import pytest
import torch
from accelerate_cases import language_model
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import raddle
import raddle.torch as rt
from raddle._native import KernelSet
from raddle.torch._accelerate import fp8
from raddle.torch._warm.layers import kernels_of

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch", "ignore::UserWarning:peft")

BF16 = torch.bfloat16
SIZES = {"hidden_size": 128, "intermediate_size": 256, "head_dim": 32, "vocab_size": 2304}
MODELS = {
    "llama": {},
    "qwen2": {"vocab_size": 512},
    "gemma2": {},
    "phi": {},
    "phi3": {"vocab_size": 2305},
    "qwen3_moe": {"moe_intermediate_size": 128},
    "qwen2_moe": {"moe_intermediate_size": 128, "shared_expert_intermediate_size": 128},
    "gpt_oss": {},
}


@pytest.fixture(scope="module")
def shipped():
    program = Path(raddle.__file__).parent / "_bin" / "raddle-compile"
    return set(subprocess.run([program, "list"], capture_output=True, text=True, check=True).stdout.split())


def planned(make_calls):
    kernels = KernelSet()
    kernels.add_calls(make_calls, None, for_any_tokens=False)
    assert kernels.names()
    return set(kernels.names())


def model_of(kind, dtype=BF16, **keywords):
    return rt.accelerate(language_model(kind, **SIZES | MODELS[kind]).to(dtype), **keywords)


def use(model):
    """Trains and generates. In a dry run, raddle's results are whatever their memory held."""
    for shape in [(1, 1), (3, 7), (65, 33)]:
        ids = torch.randint(3, 500, shape)
        loss = model(input_ids=ids, labels=ids).loss
        with torch.autocast("cpu", enabled=False):
            loss.backward()
        with torch.no_grad():
            model(input_ids=ids, logits_to_keep=1).logits.clone()
            model(input_ids=ids, labels=ids).logits.clone()


def warmed(model, training=True, dtype=None):
    """For sm_90, whatever GPU there is."""
    with mock.patch("torch.cuda.is_available", bool):
        return set(kernels_of(model, training, dtype).names())


@pytest.mark.parametrize("kind", MODELS)
def test_a_bf16_model_needs_only_shipped_kernels(kind, shipped):
    model = model_of(kind)
    assert planned(lambda: use(model)) - shipped == set()


@pytest.mark.parametrize(("kind", "format"), [("qwen2", "int4"), ("qwen3_moe", "int4"), ("gpt_oss", "mxfp4")])
def test_a_packed_model_needs_only_shipped_kernels(kind, format, shipped):
    model = model_of(kind, weights=format)
    assert planned(lambda: use(model)) - shipped == set()


def test_adapters_that_are_added_before_accelerate_need_no_kernels(shipped):
    model = language_model("llama", **SIZES).to(BF16)
    model = rt.accelerate(peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules="all-linear")))
    assert planned(lambda: use(model)) - shipped == set()
    assert "it is a LoRA adapter" in str(rt.acceleration_report(model))


def unwritten(*shape):
    return torch.empty(shape, dtype=BF16, requires_grad=True)


def both_passes(function, *tensors):
    with torch.no_grad():
        function(*tensors)
    out = function(*tensors)
    torch.autograd.grad(out, tensors, torch.empty_like(out))


def call_layers(draw, recipe):
    """The tensors are never written, so they take no memory."""
    tokens = int(2 ** draw.uniform(0, 14))
    hidden, width = [(128 if recipe else 8) * int(2 ** draw.uniform(0, 6 if recipe else 10)) for _ in range(2)]
    x, weight = unwritten(tokens, hidden), unwritten(width, hidden)
    layer = rt.Linear(hidden, width, draw.random() < 0.5, "meta", BF16, recipe=recipe).to_empty(device="cpu")
    both_passes(lambda x, _: layer(x), x, layer.weight)
    both_passes(functools.partial(rt.gated_mlp, recipe=recipe), x, weight, weight, unwritten(hidden, width))

    ids, shares = torch.zeros(tokens, 2, dtype=torch.int64), unwritten(tokens, 2)
    gate_up, down = unwritten(4, 2 * width, hidden), unwritten(4, hidden, width)
    both_passes(lambda x, *rest: rt.moe_experts(x, ids, *rest, recipe=recipe), x, shares, gate_up, down)
    sizes, stack = torch.tensor([tokens, 0, 0, 0]), draw.choice([down, gate_up.mT[..., :width]]).contiguous()
    stack = draw.choice([stack, unwritten(4, width, hidden).mT])
    both_passes(lambda x, w: rt.grouped_matmul(x, w, sizes=sizes, recipe=recipe), x, stack)
    if recipe is None:
        classes = unwritten(draw.choice([width, 32000, 50257]), hidden)
        both_passes(lambda x, w: rt.linear_cross_entropy(x, w, ids[:, 0]), x, classes)


@pytest.mark.parametrize("recipe", [None, "block"])
def test_layers_of_any_aligned_size_need_only_shipped_kernels(recipe, shipped):
    for seed in range(40):
        assert planned(functools.partial(call_layers, random.Random(seed), recipe)) - shipped == set(), seed


@pytest.mark.parametrize("kind", ["phi", "phi3", "gpt_oss"])
def test_warm_finds_all_that_an_f16_model_needs(kind):
    model = model_of(kind, torch.float16)
    assert planned(lambda: use(model)) - warmed(model) == set()


@pytest.mark.parametrize(("kind", "format"), [("llama", "nf4"), ("qwen3_moe", "nvfp4"), ("gpt_oss", "int8")])
def test_warm_finds_all_that_a_packed_model_and_its_adapters_need(kind, format):
    experts = [] if kind == "llama" else ["gate_up_proj", "down_proj"]
    config = peft.LoraConfig(r=8, target_modules=["q_proj"], target_parameters=experts)
    model = rt.accelerate(peft.get_peft_model(model_of(kind, weights=format), config))
    assert planned(lambda: use(model)) - warmed(model) == set()


@pytest.fixture
def low_thresholds(monkeypatch):
    for name, value in {"TOKENS": 100, "EXPERT_TOKENS": 100, "PRODUCTS": 1, "ELEMENTS": 1}.items():
        monkeypatch.setattr(fp8, f"MIN_{name}", value)
    for name in ("EXTENT", "EXPERT_EXTENT"):
        monkeypatch.setattr(fp8, f"MIN_{name}", 128)


@pytest.mark.parametrize(("kind", "recipe"), [("llama", "tensor"), ("qwen2", "block"), ("qwen3_moe", "row")])
def test_warm_finds_both_sides_of_the_threshold_for_fp8(kind, recipe, low_thresholds):
    model = model_of(kind, recipe=recipe)
    needed = planned(lambda: use(model))
    assert any("e4m3" in name for name in needed)
    assert needed - warmed(model) == set()


@pytest.mark.parametrize(
    ("kind", "recipe"), [("phi", None), ("gpt_oss", None), ("qwen2", "row"), ("qwen3_moe", "block")]
)
def test_warm_follows_autocast_and_options(kind, recipe, low_thresholds):
    model = model_of(kind, torch.float32, recipe=recipe)
    with torch.autocast("cpu", BF16), rt.options(batch_invariant=True):
        assert planned(lambda: use(model)) - warmed(model) == set()


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
def test_warm_follows_cuda_autocast_without_a_gpu():
    layer = rt.Linear(256, 256)
    with torch.autocast("cpu", BF16):
        needed = warmed(layer)
    with torch.autocast("cuda", BF16):
        assert needed <= warmed(layer)
    assert not needed <= warmed(layer)


def test_warm_takes_the_type_that_the_parameters_will_have():
    assert warmed(model_of("llama", torch.float32), dtype=torch.float16) == warmed(model_of("llama", torch.float16))


def test_without_training_there_is_no_backward_pass():
    layer = rt.Linear(256, 256, dtype=BF16)
    with torch.no_grad():
        forward = planned(lambda: [layer(unwritten(tokens, 256)) for tokens in (1, 100, 10_000)])
    assert forward <= warmed(layer, training=False)
    assert len(warmed(layer, training=False)) < len(warmed(layer)) / 2


def test_warm_leaves_the_model_as_it_is_and_needs_none_of_its_memory():
    model, calls = model_of("qwen3_moe"), []
    expected = warmed(model)
    for module in model.modules():
        module.register_forward_hook(lambda *_: calls.append("forward"))
    for parameter in model.parameters():
        parameter.register_hook(lambda _: calls.append("backward"))
    state = torch.get_rng_state()
    with torch.inference_mode():
        assert warmed(model) == expected
    assert calls == []
    assert all(x.grad is None for x in model.parameters())
    assert torch.equal(torch.get_rng_state(), state)
    assert warmed(model.to("meta")) == expected


def test_warm_sees_the_whole_weights_of_a_sharded_model(tmp_path):
    model = model_of("llama")
    expected = warmed(model)
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        mesh = init_device_mesh("cpu", (1,))
        for module in [*model.model.layers, model]:
            fully_shard(module, mesh=mesh)
        assert warmed(model) == expected
    finally:
        torch.distributed.destroy_process_group()


ONE_KERNEL = """
import torch, raddle.torch as rt
with rt.options(kernel="multistage_64x64x", batch_invariant=True):
    print(*[rt.warm(rt.Linear(64, 64, dtype=torch.float16), training=False) for _ in range(2)])
"""


def test_warm_compiles_once_and_shows_its_progress_on_a_terminal(tmp_path):
    screen, terminal = os.openpty()
    environment = os.environ | {"RADDLE_CACHE_DIR": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    settings = {"env": environment, "stderr": terminal, "text": True}
    assert subprocess.check_output([sys.executable, "-c", ONE_KERNEL], **settings).split() == ["1", "0"]
    assert "1 of 1 kernels" in os.read(screen, 1000).decode()
    assert len(list(tmp_path.iterdir())) == 1
    for descriptor in (screen, terminal):
        os.close(descriptor)


@pytest.mark.gpu
def test_after_warm_a_layer_compiles_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("RADDLE_CACHE_DIR", str(tmp_path))
    layer = rt.Linear(256, 256, device="cuda", dtype=torch.float16)
    with rt.options(kernel="multistage"), torch.no_grad():
        assert rt.warm(layer, training=False) > 0
        before = set(tmp_path.iterdir())
        for tokens in (1, 100, 10_000):
            x = torch.randn(tokens, 256, device="cuda", dtype=torch.float16)
            torch.testing.assert_close(layer(x), nn.Linear.forward(layer, x), rtol=2e-3, atol=2e-3)
    assert set(tmp_path.iterdir()) == before


def test_warm_refuses_what_it_cannot_use(tmp_path, monkeypatch):
    layer = rt.Linear(64, 64, dtype=torch.float16)
    with pytest.raises(TypeError, match="warm: model is a Tensor"):
        rt.warm(torch.ones(1))
    with pytest.raises(TypeError, match="warm: dtype is 'bf16'"):
        rt.warm(layer, dtype="bf16")
    with pytest.warns(UserWarning, match="call accelerate first"):
        assert rt.warm(nn.Linear(8, 8)) == 0
    (tmp_path / "file").touch()
    monkeypatch.setenv("RADDLE_CACHE_DIR", str(tmp_path / "file"))
    with pytest.raises(RuntimeError, match="warm: cannot write to the cache"):
        rt.warm(layer)
