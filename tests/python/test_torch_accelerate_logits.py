"""The head's lazy logits: what folds into the loss, and that every other use gives what real logits give."""

import copy
import gc
import io
import weakref

import pytest
import torch
from accelerate_cases import (
    HIDDEN,
    VOCABULARY,
    Plain,
    assert_alike,
    batch,
    counts,
    cross_entropy,
    eager_calls,
    gradients,
    holds_logits,
    twins,
)
from torch import nn
from torch._dynamo.testing import AotEagerAndRecordGraphs, CompileCounterWithBackend
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from raddle.torch import options

SMOOTHED = nn.CrossEntropyLoss(label_smoothing=0.1)
WEIGHTS = torch.linspace(0.5, 2, VOCABULARY)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return -2 * grad


class Passed(Reversed):
    @staticmethod
    def forward(ctx, x):
        return x


def masked(z, y):
    flat, doubled = z.view(-1, VOCABULARY), z * 2
    z[..., :3] = -50.0  # which the view sees, and the product does not
    return cross_entropy(flat, y) + cross_entropy(doubled, y)


def with_metric(z, y):
    with torch.no_grad():
        largest = z.max()
    return cross_entropy(z, y) + largest


FOLDED = {
    "plain": cross_entropy,
    "module": lambda z, y: SMOOTHED(z.contiguous().float().flatten(0, 1), y.flatten()),
    "shifted": lambda z, y: cross_entropy(z[..., :-1, :].contiguous(), y[:, 1:], reduction="sum"),
    "last": lambda z, y: functional.cross_entropy(z[:, -1], target=y[:, -1]),
    "capped": lambda z, y: cross_entropy(torch.tanh(0.5 * z / 3) * 3 / 2, y),
    "classes first": lambda z, y: (functional.cross_entropy(z.transpose(1, 2), y, reduction="none") * y).sum(),
    "inferred": lambda z, y: functional.cross_entropy(z.to(y.device).reshape((y.numel(), -1)), y.view(-1)),
    "ignored": lambda z, y: cross_entropy(z, y.clamp(min=5), ignore_index=5),
}
UNFOLDED = {
    "class weights": lambda z, y: cross_entropy(z, y, weight=WEIGHTS),
    "probabilities": lambda z, y: functional.cross_entropy(z[0], WEIGHTS.expand(7, -1)),
    "fewer classes": lambda z, y: cross_entropy(z[..., :50].contiguous(), y.clamp(max=49)),
    "mixed classes": lambda z, y: functional.cross_entropy(z.view(VOCABULARY, -1), torch.ones(VOCABULARY).long()),
    "negated": lambda z, y: cross_entropy(z * -1, y),
    "divisor": lambda z, y: cross_entropy(2 / (z * z + 1), y),
    "rounded": lambda z, y: cross_entropy(z.div(2, rounding_mode="floor") + z, y),
    "capped twice": lambda z, y: cross_entropy(z.tanh().tanh(), y),
    "double": lambda z, y: cross_entropy(z.to(torch.float64), y),
    "chosen": lambda z, y: cross_entropy(z[:, torch.tensor([1, 1, 4])], y[:, :3]),
    "in a list": lambda z, y: cross_entropy(torch.cat([z, z * 2]), y.repeat(2, 1)),
    "changed": masked,
    "metric": with_metric,
    "z-loss": lambda z, y: cross_entropy(z, y) + z.logsumexp(-1).square().mean(),
    "function": lambda z, y: cross_entropy(Reversed.apply(z * 2), y),
    "identity function": lambda z, y: cross_entropy(Passed.apply(z), y),
    "checkpoint": lambda z, y: checkpoint(cross_entropy, z, y, use_reentrant=False),
    "reentrant": lambda z, y: checkpoint(cross_entropy, z, y, use_reentrant=True),
    "constructor": lambda z, y: cross_entropy(torch.as_tensor(z, dtype=torch.float64), y),
}
# torch.compile does not show this call to `__torch_function__`.
FOLDED_EAGERLY = {"new module": lambda z, y: nn.CrossEntropyLoss()(z.view(-1, VOCABULARY), y.view(-1))}
LOSSES = FOLDED | FOLDED_EAGERLY | UNFOLDED


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def results(model, run, given):
    loss, logits = run(**given)
    return gradients(model, loss) | {"logits": logits + 0}


@pytest.mark.parametrize("name", LOSSES)
def test_any_loss_is_right_and_the_foldable_ones_compute_no_logits(name):
    (stock, model), given = twins(Plain(LOSSES[name], bias=True)), batch()
    with eager_calls() as calls:
        gradients(model, model(**given)[0])
    assert (counts(calls)[1:] == (1, 0)) == (name not in UNFOLDED)
    assert_alike(results(model, model, given), results(stock, stock, given))


@pytest.mark.parametrize("name", LOSSES)
def test_so_they_are_when_compiled(name):
    (stock, model), given = twins(Plain(LOSSES[name], bias=True)), batch()
    backend = AotEagerAndRecordGraphs()
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    assert_alike(results(model, compiled, given), results(stock, stock, given))
    assert holds_logits(backend) == (name not in FOLDED)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_logits_that_are_read_later_have_their_gradient(is_compiled):
    (stock, model), given = twins(Plain(cross_entropy)), batch()

    def step(each, run):
        loss, logits = run(**given)
        with torch.no_grad():
            assert logits.argmax(-1).shape == (2, 7)
        return gradients(each, loss + logits.square().mean())

    run = torch.compile(model, backend="aot_eager", fullgraph=True) if is_compiled else model
    assert_alike(step(model, run), step(stock, stock))


def test_a_graph_break_before_the_loss_still_fuses():
    def loss(z, y):
        z = z / 2
        torch._dynamo.graph_break()
        return cross_entropy(z.float(), y)

    (stock, model), given = twins(Plain(loss)), batch()
    got, logits = torch.compile(model, backend="aot_eager")(**given)
    assert logits._member.value is None
    assert_alike(gradients(model, got) | {"logits": logits}, results(stock, stock, given))


@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_checkpoint_may_return_the_logits(is_reentrant, is_compiled):
    (stock, model), given = twins(Plain()), batch()

    def loss(each):
        logits = checkpoint(each.head, each.embedding(given["input_ids"]), use_reentrant=is_reentrant)
        return cross_entropy(logits, given["labels"])

    run = torch.compile(loss, backend="aot_eager") if is_compiled else loss
    assert_alike(gradients(model, run(model)), gradients(stock, loss(stock)))


def test_a_compiled_loss_takes_an_eager_models_logits():
    (stock, model), given = twins(Plain()), batch()
    for loss in (cross_entropy, UNFOLDED["z-loss"]):
        got = torch.compile(loss, backend="aot_eager")(model(given["input_ids"]), given["labels"])
        assert_alike(gradients(model, got), gradients(stock, loss(stock(given["input_ids"]), given["labels"])))


def test_changing_token_counts_compile_twice():
    stock, model = twins(Plain(FOLDED["shifted"]))
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(model, backend=counter, fullgraph=True)
    for shape in ((2, 7), (3, 9), (4, 5), (2, 12)):
        given = batch(*shape)
        loss, logits = compiled(**given)
        assert logits._member.value is None
        assert_alike(gradients(model, loss) | {"logits": logits}, results(stock, stock, given))
    assert counter.frame_count == 2


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_loss_outside_a_plain_model_fuses_and_its_logits_outlast_any_change(is_compiled):
    (stock, model), given = twins(Plain()), batch()
    run = torch.compile(model, backend="aot_eager", fullgraph=True) if is_compiled else model
    logits, want = run(given["input_ids"]), stock(given["input_ids"])
    with eager_calls() as calls:
        got = gradients(model, cross_entropy(logits, given["labels"]))
    assert counts(calls) == (0, 1, 0)
    assert_alike(got, gradients(stock, cross_entropy(want, given["labels"])))
    model.head.weight.data.mul_(-2)
    assert_alike(logits, want)


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("is_fused", [False, True])
def test_logits_are_right_after_an_optimiser_step(is_compiled, is_fused):
    (stock, model), given = twins(Plain(cross_entropy, bias=True)), batch()
    loss, logits = (torch.compile(model, backend="aot_eager") if is_compiled else model)(**given)
    loss.backward()
    with eager_calls() as calls:
        torch.optim.AdamW(model.parameters(), lr=1, fused=is_fused).step()
    assert not calls["logits"]
    assert_alike(logits, stock(**given)[1])


@pytest.mark.parametrize("through_data", [False, True])
def test_any_other_change_of_the_weight_is_an_error_at_the_read(through_data):
    model = twins(Plain(cross_entropy))[1]
    logits = model(**batch())[1]
    with torch.no_grad():
        (model.head.weight.data if through_data else model.head.weight).mul_(-2)
    torch.optim.SGD(model.parameters()).step()
    with pytest.raises(RuntimeError, match="the head's weight has changed since the forward pass"):
        logits.sum()


def saved(x):
    torch.save(x, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


READS = {
    "numpy": lambda z: torch.from_numpy(z.numpy()),
    "list": lambda z: torch.tensor(z.tolist()),
    "copy": copy.deepcopy,
    "saved": saved,
    "constructor": torch.tensor,
    "data": lambda z: z.data,
    "assigned": lambda z: torch.empty(z.shape).copy_(z),
    "iterated": lambda z: torch.stack(list(z)),
    "dlpack": torch.from_dlpack,
}


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize("name", READS)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_evaluation_computes_logits_only_for_a_reader(name, mode):
    (stock, model), given = twins(Plain(cross_entropy)), batch()
    with mode(), eager_calls() as calls:
        (loss, logits), want = model(**given), stock(**given)
        assert (logits.shape, logits.dtype, logits.dim(), len(logits)) == ((2, 7, VOCABULARY), torch.float32, 3, 2)
    assert counts(calls) == (1, 1, 0)
    got = READS[name](logits)
    assert not got.requires_grad
    assert_alike({"loss": loss, "logits": got}, dict(zip(("loss", "logits"), want, strict=True)))


def test_a_hook_on_the_logits_sees_the_gradient():
    (stock, model), given = twins(Plain()), batch()

    def step(each):
        logits = each(given["input_ids"])
        logits.register_hook(lambda grad: 3 * grad)
        removed = logits.register_hook(lambda grad: 0 * grad)
        loss = cross_entropy(logits, given["labels"])
        removed.remove()
        return gradients(each, loss)

    assert_alike(step(model), step(stock))


@pytest.mark.parametrize("is_read_first", [False, True])
def test_so_does_one_that_comes_after_the_loss(is_read_first):
    def shifted(logits, labels):
        return cross_entropy(logits[:, :-1].contiguous() / 2, labels[:, 1:])

    (stock, model), given = twins(Plain(shifted, bias=True)), batch()

    def step(each):
        loss, logits = each(**given)
        if is_read_first:
            logits.sum()
        logits.register_hook(lambda grad: grad.clamp(min=0))
        logits.retain_grad()
        loss /= 4
        return gradients(each, loss) | {"logits": logits.grad}

    with eager_calls() as calls:
        assert_alike(step(model), step(stock))
    assert len(calls["loss"]) == 1


@pytest.mark.parametrize("has_z_loss", [False, True])
def test_autograd_grad_takes_the_logits_as_an_input(has_z_loss):
    (stock, model), given = twins(Plain(cross_entropy)), batch()

    def step(each):
        loss, logits = each(**given)
        loss = 3 * loss + logits.logsumexp(-1).square().mean() if has_z_loss else loss
        found = torch.autograd.grad(loss, [logits, each.head.weight], create_graph=True)
        with pytest.raises(RuntimeError, match="used in the graph"):
            torch.autograd.grad(loss, [logits, torch.ones(1, requires_grad=True)], retain_graph=True)
        return gradients(each, loss + found[0].square().sum()) | dict(zip(("logits", "weight"), found, strict=True))

    assert_alike(step(model), step(stock))


@pytest.mark.parametrize("way", ["backward", "grad", "compiled"])
def test_the_logits_outlast_an_update_by_hand(way):
    torch.compiler.reset()
    (stock, model), given = twins(Plain(cross_entropy)), batch()
    loss, logits = (torch.compile(model, backend="aot_eager") if way == "compiled" else model)(**given)
    weight = model.head.weight
    with eager_calls() as calls:
        weight.data -= torch.autograd.grad(loss, weight)[0] if way == "grad" else gradients(model, loss)["head.weight"]
    assert not calls["logits"]
    assert_alike(logits, stock(**given)[1])


def test_kept_logits_outlast_loading_and_share_one_copy_of_the_weight():
    (stock, model), given = twins(Plain(cross_entropy)), batch()
    with torch.no_grad():
        kept = [model(**given)[1] for _ in range(3)]
    model.load_state_dict(Plain().state_dict())
    assert len({logits._member.family.source.weight.data_ptr() for logits in kept}) == 1
    assert_alike(torch.stack(kept), stock(**given)[1].expand(3, -1, -1, -1))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_the_logits_ignore_later_changes_to_the_input_and_to_what_is_frozen(mode):
    stock, model = twins(Plain().requires_grad_(False))
    with mode():
        x = torch.randn(2, 7, HIDDEN)
        got, want = model.head(x), stock.head(x)
        x += 1
    model.requires_grad_()
    assert not (got + 0).requires_grad
    assert_alike(got, want)


def test_a_loss_takes_its_settings_as_tensors_too():
    settings = {"ignore_index": torch.tensor(-100), "label_smoothing": torch.tensor(0.1)}
    (stock, model), given = twins(Plain(lambda *both: cross_entropy(*both, **settings))), batch()
    assert_alike(gradients(model, model(**given)[0]), gradients(stock, stock(**given)[0]))


def test_a_function_refuses_logits_that_were_changed_in_place():
    model, given = twins(Plain())[1], batch()
    logits = model(given["input_ids"])
    logits.div_(2)
    with pytest.raises(RuntimeError, match=r"give it logits\.clone"):
        Reversed.apply(logits).sum().backward()


def test_a_late_read_follows_the_forward_passs_autocast_and_options(monkeypatch):
    (stock, model), given = twins(Plain(cross_entropy)), batch()
    with torch.autocast("cpu"):
        (loss, logits), want = model(**given), stock(**given)
    assert_alike(gradients(model, loss) | {"z": logits}, gradients(stock, want[0]) | {"z": want[1]}, 2**-5)
    with options(sm_limit=3):
        logits = model(**given)[1]
    from raddle.torch._accelerate import folding
    from raddle.torch._options import current

    seen, linear = [], folding.linear
    monkeypatch.setattr(folding, "linear", lambda *arguments: seen.append(current.options) or linear(*arguments))
    with torch.autocast("cpu"):
        assert logits.clone().dtype == torch.float32
    assert [each.sm_limit for each in seen] == [3]


def test_nothing_outlives_the_outputs():
    model = twins(Plain(cross_entropy))[1]
    gc.disable()
    try:
        loss, logits = model(**batch())
        family, weight = weakref.ref(logits._member.family), weakref.ref(model.head)
        del logits, model
        assert family() is None
        assert weight() is None
        assert loss.requires_grad
    finally:
        gc.enable()
