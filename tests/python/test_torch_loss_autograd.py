"""raddle.torch.linear_cross_entropy makes its gradients in the forward pass. No use of autograd may notice that."""

import copy
import weakref

import pytest
import torch
from grouped_cases import assert_same
from loss_cases import BOUNDS, H, T, V, arguments, reference, stock, widened
from moe_cases import assert_near, results_of
from torch import distributed
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from raddle._options import Options
from raddle.torch import linear_cross_entropy

EXACT = BOUNDS[torch.float32]


def gradients_in(given):
    return {name: x.grad for name, x in given.items() if x.requires_grad}


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("frozen", [False, True])
def test_several_backward_passes(device, reduction, frozen):
    given = arguments(device, biased=not frozen)
    given["weight"].requires_grad_(not frozen)
    wide = widened(given)
    for function, leaves in ((linear_cross_entropy, given), (reference, wide)):
        loss = function(**leaves, reduction=reduction).sum()
        (loss * 3).backward(retain_graph=True)
        leaves["x"].grad.mul_(0.5)
        (loss * -7).backward(retain_graph=True)
        loss.backward()
    assert_near(gradients_in(given), gradients_in(wide), EXACT)


@pytest.mark.parametrize("default_device", [False, True])
def test_the_weight_gets_the_memory_that_the_forward_pass_filled(device, default_device):
    given, saved = arguments(device), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.data_ptr()) or x, lambda x: x):
        loss = linear_cross_entropy(**given) * 3
    with torch.device(device) if default_device else torch.enable_grad():
        loss.backward()
    assert given["weight"].grad.data_ptr() in saved


def test_the_backward_pass_releases_what_it_saved(device):
    given, saved = arguments(device), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: saved.append(weakref.ref(x.untyped_storage())) or x, lambda x: x
    ):
        loss = linear_cross_entropy(**given)
    torch.autograd.grad(loss, given["x"])
    assert sum(storage() is not None for storage in saved) == len(given)


@pytest.mark.parametrize(
    ("reduction", "dtype", "trained", "gemms"),
    [
        ("mean", torch.bfloat16, ("x", "weight"), 3),
        ("mean", torch.bfloat16, ("x",), 2),
        ("mean", torch.bfloat16, (), 1),
        ("none", torch.bfloat16, ("x",), 2),
        ("none", torch.bfloat16, ("x", "weight"), 4),
        ("mean", torch.float16, ("x", "weight"), 4),
    ],
)
def test_the_number_of_gemms(reduction, dtype, trained, gemms):
    given = {name: x.detach().requires_grad_(name in trained) for name, x in arguments(dtype=dtype).items()}
    with FlopCounterMode(display=False) as counter:
        loss = linear_cross_entropy(**given, reduction=reduction).sum()
        if trained:
            loss.backward()
    assert counter.get_total_flops() == gemms * 2 * T * H * V


def test_float16_takes_a_gradient_scalers_factor_before_it_rounds(device):
    given, keywords = arguments(device, torch.float16), {"reduction": "sum", "divisor": 2.0**24}
    scale = torch.tensor(2.0**20)
    got = results_of(linear_cross_entropy, given, scale, **keywords)
    assert_near(got, results_of(reference, widened(given), scale, **keywords), BOUNDS[torch.float16])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_with_a_float32_weight(device, dtype):
    given = {
        name: x.float().detach().requires_grad_() if x.requires_grad else x
        for name, x in arguments(device, dtype).items()
    }
    with torch.autocast(device, dtype):
        got = results_of(linear_cross_entropy, given)
    assert all(x.dtype == torch.float32 for x in got.values())
    assert_same(got["weight"], got["weight"].to(dtype).float())
    assert_near(got, results_of(reference, widened(given)), BOUNDS[dtype])


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(device, reentrant):
    given = arguments(device)
    want = results_of(linear_cross_entropy, given, torch.tensor(3.0))

    def run(x):
        return linear_cross_entropy(**given | {"x": x})

    (checkpoint(run, given["x"], use_reentrant=reentrant) * 3).backward()
    assert_same(gradients_in(given), {name: want[name] for name in ("x", "weight", "bias")})


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.layer = torch.nn.Embedding(V, H), torch.nn.Linear(H, H)

    def forward(self, ids, loss=linear_cross_entropy):
        return loss(self.layer(self.embedding(ids[:, :-1])), self.embedding.weight, ids[:, 1:]) / 3


def assert_trains_as_stock(model, plain, device):
    """With gradient accumulation."""
    for ids in torch.randint(V, (2, 3, 9), device=device):
        model(ids).backward()
        plain(ids, stock).backward()
    got = [x.grad.full_tensor() if hasattr(x.grad, "full_tensor") else x.grad for x in model.parameters()]
    assert_near(dict(enumerate(got)), dict(enumerate(x.grad for x in plain.parameters())), 4 * EXACT)


@pytest.mark.parametrize("compiled", [False, True])
def test_tied_weights(device, compiled):
    model = Tied().to(device)
    plain = copy.deepcopy(model)
    if compiled:
        model.compile(fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")
    assert_trains_as_stock(model, plain, device)


def test_fsdp2(device, tmp_path, monkeypatch):
    from torch.distributed.fsdp import fully_shard

    for library in ("GLOO", "NCCL"):
        monkeypatch.setenv(f"{library}_SOCKET_IFNAME", "lo")
    backend = "nccl" if device == "cuda" else "gloo"
    distributed.init_process_group(backend, (tmp_path / "store").as_uri(), world_size=1, rank=0)
    try:
        model = Tied().to(device)
        plain = copy.deepcopy(model)
        fully_shard(model, mesh=distributed.init_device_mesh(device, (1,)), reshard_after_forward=True)
        ids = torch.zeros(1, dtype=torch.long, device=device)
        with pytest.raises(TypeError, match="is a DTensor"):
            linear_cross_entropy(plain.embedding(ids), model.embedding.weight, ids)
        assert_trains_as_stock(model, plain, device)
    finally:
        distributed.destroy_process_group()


@pytest.mark.parametrize(("reduction", "frozen"), [("sum", False), ("none", False), ("none", True)])
def test_a_compiled_loss_serves_any_token_count_and_divisor(device, reduction, frozen):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("inductor" if device == "cuda" else "aot_eager")
    fast = torch.compile(linear_cross_entropy, fullgraph=True, dynamic=True, backend=counter)
    graphs = []
    for tokens in (T, 50, 9):
        given = arguments(device, torch.bfloat16, tokens, biased=not frozen)
        given["weight"].requires_grad_(not frozen)
        keywords = {"reduction": reduction, "softcap": 5.0, "divisor": tokens + 1 if reduction == "sum" else None}
        assert_same(results_of(fast, given, **keywords), results_of(linear_cross_entropy, given, **keywords))
        graphs.append(counter.frame_count)
    assert graphs[0] == graphs[-1]


def test_the_operators_pass_pytorchs_checks(device):
    given = arguments(device)
    tensors = given["x"], given["weight"], given["bias"], given["target"], None
    settings = "mean", -100, 0.0, None, 1.0, 16, *Options()
    detached = [x if x is None else x.detach() for x in tensors]
    calls = {
        "_loss": ([True] * 3, *tensors, *settings),
        "_loss_backward": (torch.ones((), device=device), [True] * 3, *detached, *settings),
    }
    for name, call in calls.items():
        assert set(torch.library.opcheck(getattr(torch.ops.raddle, name).default, call).values()) == {"SUCCESS"}


def test_a_program_that_was_exported_without_gradients_has_them():
    class Loss(torch.nn.Module):
        def forward(self, **given):
            return linear_cross_entropy(**given)

    given = arguments()
    program = torch.export.export(Loss(), (), {name: x.detach() for name, x in given.items()})
    assert_near(results_of(program.module(), given), results_of(reference, widened(given)), EXACT)


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"reduction": "none", "softcap": 3.0, "logit_scale": 0.5},
        {"reduction": "sum", "divisor": 7, "label_smoothing": 0.1},
    ],
)
def test_second_derivatives(device, keywords):
    def penalty_of(loss):
        def penalty(**given):
            leaves = [x for x in given.values() if x.requires_grad]
            slopes = torch.autograd.grad(loss(**given, **keywords).square().sum(), leaves, create_graph=True)
            return sum(slope.square().sum() for slope in slopes)

        return penalty

    given = arguments(device)
    want = results_of(penalty_of(reference), widened(given))
    assert_near(results_of(penalty_of(linear_cross_entropy), given), want, EXACT)


def test_a_batch_of_incoming_gradients(device):
    given, factors = arguments(device), torch.tensor([1.0, -3.0], device=device)
    (got,) = torch.autograd.grad(linear_cross_entropy(**given), given["x"], factors, is_grads_batched=True)
    (want,) = torch.autograd.grad(reference(**given), given["x"])
    torch.testing.assert_close(got, factors[:, None, None] * want)


def test_transforms_are_refused():
    given = arguments()
    x = given["x"]

    def run(x):
        return linear_cross_entropy(**given | {"x": x})

    with pytest.raises(RuntimeError, match=r"called under torch\.func"):
        torch.func.grad(run)(x)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        run(torch.autograd.forward_ad.make_dual(x.detach(), torch.ones_like(x)))


@pytest.mark.gpu
def test_a_cuda_graph_follows_the_targets_and_the_incoming_gradient():
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        given, cotangent = arguments("cuda", torch.bfloat16, 300, 64, 4099), torch.ones((), device="cuda")
        results_of(linear_cross_entropy, given, cotangent, chunk_tokens=128)
    with torch.cuda.graph(graph, stream=stream):
        got = results_of(linear_cross_entropy, given, cotangent, chunk_tokens=128)
    for incoming, ignored in ((1, 0), (0.3, 200), (1, 17)):
        given["target"].random_(4099)[:ignored] = -100
        cotangent.fill_(incoming)
        graph.replay()
        assert_same(got, results_of(linear_cross_entropy, given, cotangent, chunk_tokens=128))
        assert_near(got, results_of(reference, widened(given), cotangent), BOUNDS[torch.bfloat16])
