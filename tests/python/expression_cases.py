"""Calls with an expression, for both frameworks' tests. They share few kernels, which are slow to compile."""

import torch
from cases import values
from grouped_cases import looped_matmul

M, N, K = 24, 40, 16
SIZES = [9, 0, 11]  # which leave four rows to no group

DENSE = "fmaxf(acc + row, low) * column + half * matrix"
GROUPED = "gelu(acc * gain) + residual + one"


def dense_call(batch=(), rows=M, device="cpu"):
    """The factors and the keywords."""
    a, b = values(*batch, rows, K, dtype=torch.bfloat16), values(K, N, dtype=torch.bfloat16)
    extras = {
        "row": values(N, dtype=torch.bfloat16),
        "low": values(),
        "column": values(*batch[-1:], rows, 1, dtype=torch.float16),
        "matrix": values(*batch, rows, N),
    }
    extras = {name: x.to(device) for name, x in extras.items()} | {"half": 0.5}
    addends = {"c": values(rows, N, device=device), "bias": values(N, device=device)}
    settings = {"alpha": values(device=device) + 3, "beta": 2.0, "activation": "relu", "out_dtype": torch.float32}
    return a.to(device), b.to(device), {**addends, **settings, "expression": DENSE, "extras": extras}


def dense_result(a, b, keywords):
    """Every step is exact in float32."""
    row, low, column, matrix, half = (keywords["extras"][name] for name in ("row", "low", "column", "matrix", "half"))
    product = (a.double() @ b.double()).float()
    acc = torch.relu(keywords["alpha"] * product + keywords["beta"] * keywords["c"] + keywords["bias"])
    return torch.maximum(acc + row, low) * column + half * matrix


def grouped_call(device="cpu"):
    x, w = values(M, K, dtype=torch.bfloat16, device=device), values(3, K, N, dtype=torch.bfloat16, device=device)
    extras = {"gain": values(3, 1, N, device=device), "residual": values(M, N, device=device), "one": 1}
    keywords = {"bias": values(3, N, device=device), "out_dtype": torch.float32, "expression": GROUPED}
    return x, w, torch.tensor(SIZES, dtype=torch.int32, device=device), {**keywords, "extras": extras}


def check_grouped(got, x, w, sizes, keywords):
    counts, extras = sizes.tolist(), keywords["extras"]
    used = sum(counts)
    acc = looped_matmul(x.cpu().double(), w.cpu().double(), counts, keywords["bias"].cpu().double())[:used]
    gain = extras["gain"].cpu()[:, 0].repeat_interleave(sizes.cpu(), 0)
    want = torch.nn.functional.gelu(acc * gain) + extras["residual"].cpu()[:used] + 1
    torch.testing.assert_close(got[:used].cpu(), want.float(), rtol=1e-5, atol=1e-4)
    assert got.shape == (M, N)
    assert not got[used:].any()


# The keywords of a product of 3x4 and 4x5, with the error and its words.
REFUSALS = [
    ({"extras": {"x": 1.0}}, ValueError, "extras is given, but there is no expression"),
    ({"expression": b"acc"}, TypeError, "expression is b'acc', but it must be a str"),
    ({"expression": "acc", "extras": [1.0]}, TypeError, "extras is a list"),
    ({"expression": "acc", "extras": {1: 1.0}}, TypeError, "extras has the key 1"),
    ({"expression": "acc", "extras": {"x": "1"}}, TypeError, r"extras\['x'\] is a str, but it must be a real number"),
    ({"expression": "acc", "extras": {"x": torch.ones(5, dtype=torch.int32)}}, TypeError, r"\['x'\] is .*int32"),
    ({"expression": "acc", "extras": {"x": torch.ones(3)}}, ValueError, r"\['x'\] is 3, but it must broadcast to 3x5"),
    ({"expression": "acc", "extras": {"x": torch.ones(1, 1, 1, 1)}}, ValueError, r"\['x'\] is 1x1x1x1"),
    ({"expression": "acc", "extras": {"a b": 1.0}}, ValueError, "named 'a b', but that must be an identifier"),
    ({"expression": "acc", "extras": dict.fromkeys("abcdefg", 1.0)}, ValueError, "7 extras, but the limit is 6"),
    ({"expression": ""}, ValueError, "the expression is empty"),
    ({"expression": "acc; 1"}, ValueError, "has ';' at character 4"),
    ({"expression": "acc"}, ValueError, "the cpu back end has no compiler"),
]

MISTAKE, ITS_PLACE = "acc +\n  missing", r"(?s)does not compile.*your expression(:2:3|\(2\)).*missing"
