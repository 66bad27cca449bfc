"""Users' expressions in raddle.torch. On the CPU, the kernels run on the simulator."""

import pytest
import torch
from cases import values
from expression_cases import (
    ITS_PLACE,
    MISTAKE,
    REFUSALS,
    M,
    N,
    check_grouped,
    dense_call,
    dense_result,
    grouped_call,
)
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode

from raddle.torch import grouped_matmul, matmul, options

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")

NO_DERIVATIVE = "a derivative is wanted, but a product with an expression has none"


@pytest.fixture
def device(device, simulator):
    torch.compiler.reset()
    return device


@pytest.mark.parametrize("batch", [(), (2,), (3, 2)])
def test_every_kind_of_extra(device, batch):
    a, b, keywords = dense_call(batch, device=device)
    want = dense_result(a, b, keywords)
    assert torch.equal(matmul(a, b, **keywords), want)
    out = torch.empty_like(want)
    assert matmul(a, b, out=out, **keywords) is out
    assert torch.equal(out, want)
    assert out._version > 0


def test_groups_have_their_own_extras(device):
    x, w, sizes, keywords = grouped_call(device)
    check_grouped(grouped_matmul(x, w, sizes, **keywords), x, w, sizes, keywords)
    out = torch.ones(M, N, device=device)
    assert grouped_matmul(x, w, offsets=sizes.cumsum(0).int(), out=out, **keywords) is out
    check_grouped(out, x, w, sizes, keywords)


def test_a_compile_error_points_at_the_text(device):
    a, b, _ = dense_call(device=device)
    out = torch.ones(M, N, device=device)
    with pytest.raises(ValueError, match=ITS_PLACE):
        matmul(a, b, out=out, expression=MISTAKE)
    assert out.eq(1).all()


def test_one_graph_serves_every_size(device):
    def function(a, b, keywords, out):
        matmul(a, b, out=out, **keywords)
        return matmul(a, b, **keywords)

    counter = CompileCounterWithBackend("inductor" if device == "cuda" else "aot_eager")
    fast = torch.compile(function, fullgraph=True, dynamic=True, backend=counter)
    for rows, half in [(M, 0.5), (M - 4, 0.5), (M, 4.0)]:
        a, b, keywords = dense_call(rows=rows, device=device)
        keywords["extras"]["half"] = half
        out, want = torch.empty(rows, N, device=device), dense_result(a, b, keywords)
        before = counter.frame_count
        assert torch.equal(fast(a, b, keywords, out), want)
        assert torch.equal(out, want)
        assert rows == M or counter.frame_count == before


def test_a_compiled_grouped_product_follows_the_options(device):
    x, w, sizes, keywords = grouped_call(device)
    fast = torch.compile(grouped_matmul, fullgraph=True, dynamic=True, backend="aot_eager")
    check_grouped(fast(x, w, sizes, **keywords), x, w, sizes, keywords)
    for function in (grouped_matmul, fast):
        with options(kernel="no such kernel"), pytest.raises(ValueError, match="no such kernel"):
            function(x, w, sizes, **keywords)


def test_fake_tensors():
    with FakeTensorMode():
        a, b, keywords = dense_call((3, 2))
        dense = matmul(a, b, **keywords)
        vector = matmul(a, b[:, 0], expression="acc * gain", extras={"gain": torch.ones(M)})
        *operands, keywords = grouped_call()
        grouped = grouped_matmul(*operands, **keywords)
    assert (dense.shape, dense.dtype) == ((3, 2, M, N), torch.float32)
    assert (vector.shape, vector.dtype) == ((3, 2, M), torch.bfloat16)
    assert (grouped.shape, grouped.dtype) == ((M, N), torch.float32)


@pytest.mark.gpu
def test_a_cuda_graph_follows_the_extras():
    def step():
        return matmul(a, b, **dense), grouped_matmul(x, w, sizes, **grouped)

    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        a, b, dense = dense_call(device="cuda")
        x, w, sizes, grouped = grouped_call("cuda")
        step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        results = step()
    for counts in ([1, 2, 3], [0, M, 0]):
        sizes.copy_(torch.tensor(counts))
        for extra in (dense["extras"]["low"], dense["extras"]["matrix"], grouped["extras"]["gain"]):
            extra.copy_(values(*extra.shape))
        graph.replay()
        assert torch.equal(results[0], dense_result(a, b, dense))
        check_grouped(results[1], x, w, sizes, grouped)


def test_any_input_that_wants_a_gradient_is_refused(device):
    a, b, dense = dense_call(device=device)
    x, w, sizes, grouped = grouped_call(device)
    calls = [
        (lambda: matmul(a, b, **dense), [a, b, dense["c"], dense["bias"], dense["alpha"], dense["extras"]["row"]]),
        (lambda: grouped_matmul(x, w, sizes, **grouped), [x, w, grouped["bias"], grouped["extras"]["gain"]]),
    ]
    for call, inputs in calls:
        want = call()
        for tensor in inputs:
            tensor.requires_grad_()
            with pytest.raises(ValueError, match=NO_DERIVATIVE):
                call()
            with torch.no_grad():
                assert torch.equal(call(), want)
            tensor.requires_grad_(False)


def test_no_transform_or_graph_drops_a_derivative():
    class Gained(torch.nn.Module):
        def forward(self, gain):
            return matmul(torch.ones(3, 4), torch.ones(4, 5), expression="acc * gain", extras={"gain": gain}).sum()

    gain = torch.ones(5)
    exported = torch.export.export(Gained(), (gain,)).module()
    for call in (
        lambda: torch.func.grad(Gained())(gain),
        lambda: torch.func.jvp(Gained(), (gain,), (gain,)),
        lambda: torch.compile(Gained(), backend="aot_eager")(gain.clone().requires_grad_()),
        lambda: exported(gain.clone().requires_grad_()),
    ):
        with pytest.raises(ValueError, match=NO_DERIVATIVE):
            call()


@pytest.mark.parametrize(("keywords", "error", "words"), REFUSALS)
def test_refusals(keywords, error, words):
    a, b, out = torch.ones(3, 4), torch.ones(4, 5), torch.ones(3, 5)
    with pytest.raises(error, match=words):
        matmul(a, b, out=out, **keywords)
    with pytest.raises(error, match=words):
        grouped_matmul(a, b.expand(2, 4, 5), torch.tensor([1, 2]), out=out, **keywords)
    assert out.eq(1).all()


def test_refusals_of_pytorch_alone():
    a, b, out, freed = torch.ones(3, 4), torch.ones(4, 5), torch.ones(3, 5), torch.ones(5)
    freed.untyped_storage().resize_(0)
    for extra, words in [
        (out, "overlap"),
        (out.to("meta"), "is on meta"),
        (freed, r"\['x'\]'s storage has been freed"),
    ]:
        with pytest.raises(ValueError, match=words):
            matmul(a, b, out=out, expression="acc + x", extras={"x": extra})
    with pytest.raises(ValueError, match="recipe is 'row', but with an expression"):
        grouped_matmul(a, b[None], torch.tensor([3]), recipe="row", expression="acc")
