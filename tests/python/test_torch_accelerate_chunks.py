"""The chunks in which an accelerated model's loss takes the tokens."""

import pytest
import torch
from accelerate_cases import Plain, assert_alike, batch, cross_entropy, gradients, twins
from torch._dynamo.testing import CompileCounterWithBackend

from raddle.torch import _loss_operators
from raddle.torch._loss_chunks import large_chunk_tokens


@pytest.mark.parametrize(
    ("tokens", "hidden", "chunk"),
    [
        (0, 64, 2048),
        (2048, 4096, 2048),
        (2049, 4096, 1280),
        (4096, 4096, 2048),
        (8190, 4096, 4096),
        (8192, 1024, 2048),
        (8193, 1024, 1792),
        (8640, 1440, 2304),
        (8192, 2048, 4096),
        (65536, 8192, 4096),
        (2**24, 64, 4096),
    ],
)
def test_chunks_are_large_and_even(tokens, hidden, chunk):
    assert large_chunk_tokens(tokens, hidden) == chunk


def test_one_graph_serves_every_token_count(device, monkeypatch):
    torch.compiler.reset()
    chunks, native = [], _loss_operators.torch_loss
    monkeypatch.setattr(
        _loss_operators, "torch_loss", lambda loss, *rest: chunks.append(loss.chunk_tokens) or native(loss, *rest)
    )
    (stock, model), counter = twins(Plain(cross_entropy).to(device)), CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(model, backend=counter, fullgraph=True)
    for length in (7, 1100, 2200):
        given = batch(2, length, device)
        for x in given.values():
            torch._dynamo.mark_dynamic(x, 1)
        for run in (model, compiled):
            assert_alike(gradients(model, run(**given)[0]), gradients(stock, stock(**given)[0]))
    assert (chunks, counter.frame_count) == ([2048, 2048, 1280, 1280, 1536, 1536], 1)
