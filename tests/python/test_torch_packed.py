"""Packed weights: pack_weight, quantize_weight, and linear, gated_mlp and moe_experts on them."""

import pytest
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import raddle.torch as rt

FORMATS = ["int4", "int8", "fp8", "mxfp4", "nvfp4", "nf4"]
E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
# bitsandbytes' table.
NF4 = [
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635, -0.18477343022823334,
    -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
]  # fmt: skip


def levels(format):
    """What each code stands for."""
    if format.startswith("int"):
        count = 2 ** int(format[3])
        return torch.arange(count) - count / 2
    if format == "fp8":
        return torch.arange(256, dtype=torch.uint8).view(torch.float8_e4m3fn).float()
    return torch.tensor(NF4 if format == "nf4" else E2M1 + [-x for x in E2M1])


def random_codes(format, *shape):
    codes = torch.randint(len(levels(format)), shape, dtype=torch.uint8)
    return codes.where(levels(format)[codes.long()].isfinite(), 0)


def quantized(*shape, format="int4", device="cpu"):
    return rt.quantize_weight(torch.randn(shape, device=device) / shape[-1] ** 0.5, format)


def leaves(*tensors):
    return [x.detach().clone().requires_grad_() for x in tensors]


def assert_near(found, expected, share):
    assert found.shape == expected.shape
    assert (found.double() - expected.double()).abs().max() <= share * expected.double().abs().max()


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_a_weight_is_its_codes_times_their_scales(format, dtype, device):
    codes, scales = random_codes(format, 2, 70, 96), torch.randn(2, 70, 3).to(dtype)
    weight = rt.pack_weight(codes.to(device), scales.to(device), format=format)
    expected = levels(format)[codes.long()] * scales.float().repeat_interleave(32, -1)
    assert (weight.shape, weight.format, weight.group_size, weight.device.type) == ((2, 70, 96), format, 32, device)
    assert torch.equal(weight.dequantize(dtype).cpu(), expected.to(dtype))


def test_zero_points_global_scales_and_scattered_groups(device):
    codes, zeros, scales = random_codes("int4", 3, 5, 64), random_codes("int4", 3, 5, 4), torch.rand(3, 5, 4)
    index = torch.stack([torch.randperm(64) // 16 for _ in range(3)])
    spread = index[:, None].expand(3, 5, 64)
    plain = (codes.float() - zeros.gather(2, spread)) * scales.gather(2, spread)
    for factor, shape in [(torch.rand(()), ()), (torch.rand(3), (3, 1, 1)), (torch.rand(3, 5), (3, 5, 1))]:
        parts = {"codes": codes, "scales": scales, "zeros": zeros, "global_scale": factor, "group_index": index}
        weight = rt.pack_weight(**{name: x.to(device) for name, x in parts.items()}, format="int4")
        assert torch.equal(weight.dequantize(torch.float32).cpu(), plain * factor.view(shape))
        again = rt.pack_weight(**weight.unpack()._asdict(), format="int4")
        assert torch.equal(again._data, weight._data)
        assert torch.equal(weight.unpack().group_index.cpu(), index.int())


@pytest.mark.parametrize("rows", [1, 200])
def test_fp8_blocks_may_be_short(rows, device):
    codes, scales = random_codes("fp8", rows, 300), torch.rand(1 + rows // 128, 3)
    weight = rt.pack_weight(codes.view(torch.float8_e4m3fn).to(device), scales.to(device), format="fp8")
    spread = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[:rows, :300]
    assert torch.equal(weight.dequantize(torch.float32).cpu(), levels("fp8")[codes.long()] * spread)
    assert torch.equal(weight.unpack().scales.cpu(), scales)


@pytest.mark.usefixtures("simulator")
def test_mxfp4_takes_every_exponent(device):
    scales = torch.arange(253, dtype=torch.uint8).view(torch.float8_e8m0fnu)[:, None]
    codes = torch.arange(32, dtype=torch.uint8).expand(253, 32) % 16
    weight = rt.pack_weight(codes.to(device), scales.to(device), format="mxfp4")
    assert weight.unpack().scales.dtype == torch.float8_e8m0fnu
    assert torch.equal(weight.dequantize(torch.float64).cpu(), levels("mxfp4")[codes.long()] * scales.double())
    picks = torch.eye(32, dtype=torch.bfloat16, device=device)[1::4]
    assert torch.equal(rt.linear(picks, weight), weight.dequantize().T[1::4])


@pytest.mark.parametrize(
    ("format", "bits"), [("int4", 4.19), ("int8", 8.02), ("fp8", 8.02), ("mxfp4", 4.25), ("nvfp4", 4.52), ("nf4", 4.25)]
)
def test_quantize_weight_picks_the_nearest_level(format, bits, device):
    weight = (torch.randn(64, 2048) * torch.logspace(-3, 1, 64)[:, None]).bfloat16()
    weight[3, :128] = 0
    packed = rt.quantize_weight(weight.to(device), format).to("cpu")
    _, scales, zeros, factor, _ = packed.unpack()
    offsets = levels(format).nan_to_num() + (0 if zeros is None else 8 - zeros.float()[..., None])
    choices = offsets * scales.float()[..., None] * (1 if factor is None else factor[:, None, None])
    groups = weight.float().unflatten(1, (-1, packed.group_size))
    least = (groups[..., None] - choices[:, :, None]).abs().amin(-1).flatten(1)
    error = (packed.dequantize(torch.float32) - weight).abs()
    assert (error <= least + 1e-6 * weight.abs().amax(1, keepdim=True)).all()
    assert error.norm() < (0.03 if "8" in format else 0.13) * weight.float().norm()
    assert 8 * packed.nbytes / weight.numel() == pytest.approx(bits, abs=0.005)


@pytest.mark.parametrize("format", FORMATS)
def test_quantize_weight_takes_any_shape_and_size_of_value(format):
    for shape in [(0, 8), (8, 0), (0, 4, 8), (3, 7), (2, 1, 2880)]:
        assert rt.quantize_weight(torch.randn(shape), format).dequantize().shape == shape
    for size in [0, 1e-30, 1e30]:
        weight = torch.randn(4, 64) * size
        assert_near(rt.quantize_weight(weight, format).dequantize(torch.float32), weight, 0.26)
    assert rt.quantize_weight(torch.empty(4, 64, device="meta"), format).dequantize().is_meta


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_a_finite_weight_never_rounds_to_infinity(format, dtype):
    shares = torch.rand(64, 128, dtype=torch.float64) * torch.linspace(1, 2, 64)[:, None]
    weight = ((1 - shares) * torch.finfo(dtype).max).to(dtype)
    weight[:, 0] = torch.finfo(dtype).max
    for each in (weight, -weight):
        error = rt.quantize_weight(each, format).dequantize(dtype).double() - each.double()
        assert error.abs().max() <= 0.26 * torch.finfo(dtype).max


@pytest.mark.parametrize(
    ("change", "error", "text"),
    [
        ({"format": "int3"}, ValueError, "format is 'int3'"),
        ({"codes": torch.zeros(4, 32)}, TypeError, "codes is torch.float32"),
        ({"codes": torch.full((4, 32), 16, dtype=torch.uint8)}, ValueError, "codes holds 16"),
        ({"scales": torch.ones(4, 3)}, ValueError, "G that divides K"),
        ({"scales": torch.ones(4, 2, dtype=torch.uint8)}, TypeError, "as floats"),
        ({"scales": torch.full((4, 2), torch.inf)}, ValueError, "NaN or infinity"),
        ({"zeros": torch.ones(4, 1, dtype=torch.uint8)}, ValueError, "zeros is 4x1"),
        ({"zeros": torch.ones(4, 2, dtype=torch.uint8), "format": "nf4"}, ValueError, "only int4 and int8"),
        ({"global_scale": torch.ones(3)}, ValueError, "global_scale is 3"),
        ({"group_index": torch.zeros(32, dtype=torch.int32)}, ValueError, "each of the 2 groups for 16 columns"),
    ],
)
def test_pack_weight_refuses_by_name(change, error, text):
    arguments = {"codes": torch.zeros(4, 32, dtype=torch.uint8), "scales": torch.ones(4, 2), "format": "int4"}
    with pytest.raises(error, match=text):
        rt.pack_weight(**arguments | change)


def test_the_calls_refuse_by_name():
    weight, experts, x = quantized(8, 32), quantized(2, 32, 16), torch.randn(3, 32)
    routing = torch.zeros(3, 1, dtype=torch.int64), torch.ones(3, 1)
    for call, text in [
        (lambda: rt.quantize_weight(x / 0, "int4"), "NaN or infinity"),
        (lambda: rt.quantize_weight(x, "int4", group_size=5), "divide K, 32"),
        (lambda: rt.quantize_weight(torch.ones(1, 192), "fp8", group_size=96), "groups of 128"),
        (lambda: rt.linear(x[:, :8], weight), "x is 3x8 and weight is 8x32"),
        (lambda: rt.linear(x[:, :16], experts), "weight is 2x32x16"),
        (lambda: rt.linear(x, weight, x[0]), "bias is 32"),
        (lambda: rt.linear(x.double(), weight), "x is torch.float64"),
        (lambda: rt.linear(x, weight.to("meta")), "weight is on meta"),
        (lambda: weight.to(torch.float16), "must be a device"),
        (lambda: rt.gated_mlp(x, weight, weight, quantized(32, 8), recipe="row"), "packed weights take none"),
        (lambda: rt.moe_experts(x, *routing, quantized(2, 32, 32), experts, recipe="block"), "neither a recipe"),
        (lambda: rt.moe_experts(x, *routing, quantized(2, 32, 32), quantized(2, 16, 32)), r"must be \[E,2I,H\]"),
    ]:
        with pytest.raises((TypeError, ValueError), match=text):
            call()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("shape", [(96,), (0, 96), (2, 9, 96)])
def test_linear_has_the_values_and_gradients_of_the_expanded_weight(dtype, shape, device):
    weight = quantized(50, 96, device=device)
    x, bias = leaves(torch.randn(shape, device=device).to(dtype), torch.randn(50, device=device))
    wide = leaves(x.double(), bias.double())
    results = rt.linear(x, weight, bias), functional.linear(wide[0], weight.dequantize(dtype).double(), wide[1])
    grad = torch.randn_like(results[0])
    for result in results:
        result.backward(grad.to(result.dtype))
    tolerances = {"rtol": torch.finfo(dtype).eps, "atol": 1e-5}
    for found, expected in [results, (x.grad, wide[0].grad), (bias.grad, wide[1].grad)]:
        torch.testing.assert_close(found.double(), expected, **tolerances)
    assert (results[0].dtype, x.grad.dtype, bias.grad.dtype) == (dtype, dtype, torch.float32)


def test_linear_takes_any_strides_with_or_without_a_gradient(device):
    weight, whole = quantized(6, 16, device=device), torch.randn(4, 3, 5, 32, device=device)[..., ::2]
    views = whole, whole[0, 0, 0], whole[:, :1], whole[:, :1, :1], whole[::2, 1], whole.transpose(0, 2), whole[:0]
    for x in [*views, whole[:1, :1].expand(2, 3, 5, 16), torch._neg_view(whole)]:
        expected = functional.linear(x, weight.dequantize(torch.float32))
        torch.testing.assert_close(rt.linear(x, weight), expected)
        torch.testing.assert_close(rt.linear(x.detach().requires_grad_(), weight), expected)


def test_linear_takes_a_plain_weight_too():
    x, weight, bias = torch.randn(3, 8), torch.randn(5, 8), torch.randn(5)
    torch.testing.assert_close(rt.linear(x, weight, bias), functional.linear(x, weight, bias))


def test_the_simulated_kernel_decodes_to_the_bits_of_dequantize(simulator):
    weight = quantized(64, 128, format="nf4")
    assert torch.equal(rt.linear(torch.eye(128, dtype=torch.bfloat16)[::16], weight), weight.dequantize().T[::16])


@pytest.mark.parametrize("where", ["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("kernel", ["_128x8x", "_128x64x"])
@pytest.mark.parametrize(
    ("format", "dtype"), [("nvfp4", torch.float16), ("nvfp4", torch.bfloat16), ("mxfp4", torch.bfloat16)]
)
def test_every_e2m1_code_is_exact_under_every_scale(format, dtype, kernel, where, request):
    if where == "sim":
        request.getfixturevalue("simulator")
    device, bytes_ = where.replace("sim", "cpu"), torch.arange(256, dtype=torch.uint8)
    scales = bytes_[2:253].view(torch.float8_e8m0fnu) if format == "mxfp4" else bytes_.view(torch.float8_e4m3fn)
    scales = scales[scales.float().isfinite()][:, None]
    codes = bytes_[: 32 if format == "mxfp4" else 16].repeat(len(scales), 1) % 16
    weight = rt.pack_weight(codes.to(device), scales.to(device), format=format)
    with rt.options(kernel=kernel):
        found = rt.linear(torch.eye(codes.shape[1], dtype=dtype, device=device), weight)
    assert torch.equal(found.T.float().cpu(), levels(format)[codes.long()] * scales.float())


def test_linear_under_autograds_other_ways():
    weight, x, bias = quantized(6, 16), torch.randn(4, 16), torch.randn(3, 6)

    def outcomes(apply):
        def loss(rows):
            return apply(rows, None).sin().sum()

        (own,) = leaves(x)
        (first,) = torch.autograd.grad(loss(own), own, create_graph=True)
        return [
            torch.autograd.grad(first.square().sum(), own),
            torch.func.vmap(torch.func.grad(loss))(x),
            torch.func.vmap(apply, (None, 0))(x, bias),
            torch.func.jvp(loss, (x,), (x,)),
            torch.autograd.grad(apply(own, None), own, torch.eye(24).view(24, 4, 6), is_grads_batched=True),
        ]

    plain = weight.dequantize(torch.float32)
    torch.testing.assert_close(
        outcomes(lambda a, b: rt.linear(a, weight, b)), outcomes(lambda a, b: functional.linear(a, plain, b))
    )


def test_a_weight_that_was_packed_in_inference_mode_can_be_trained_through():
    with torch.inference_mode():
        weight = quantized(6, 16)
    (x,) = leaves(torch.randn(2, 16))
    rt.linear(x, weight).sum().backward()
    torch.testing.assert_close(x.grad[0], weight.dequantize(torch.float32).sum(0))


class Block:
    """A linear layer, an MLP and experts with biases and low-rank terms. One of its weights stays plain."""

    def __init__(self, device, has_terms=True):
        self.packed = [
            quantized(*shape, format=format, device=device)
            for shape, format in [
                ((64, 64), "int8"),
                ((48, 64), "nf4"),
                ((64, 48), "int4"),
                ((4, 64, 64), "mxfp4"),
                ((4, 64, 32), "nvfp4"),
            ]
        ]
        shapes = [(48, 64), (4, 64), (4, 64), *([(4, 64, 8), (4, 8, 64), (4, 32, 8), (4, 8, 64)] if has_terms else [])]
        self.trained = leaves(*[torch.randn(shape, device=device) / 8 for shape in shapes])

    def __call__(self, x, routing, weights):
        first, gate, down, gate_up, experts_down = weights
        up, gate_up_bias, down_bias, *factors = self.trained
        x = rt.gated_mlp(rt.linear(x, first), gate, up, down)
        ids = torch.arange(routing.numel(), device=x.device).view_as(routing) % 3
        terms = {"gate_up_low_rank": factors[:2], "down_low_rank": factors[2:]} if factors else {}
        return rt.moe_experts(
            x, ids, routing, gate_up, experts_down, gate_up_bias=gate_up_bias, down_bias=down_bias, **terms
        )

    def outcomes(self, run, weights, tokens=9, create_graph=False):
        generator = torch.Generator().manual_seed(tokens)
        inputs = leaves(*[torch.randn(tokens, n, generator=generator).to(self.trained[0].device) for n in (64, 2)])
        result = run(*inputs, weights)
        grads = torch.autograd.grad(result.float().square().sum(), inputs + self.trained, create_graph=create_graph)
        return result, *grads

    def expanded(self, dtype=torch.float32):
        return [weight.dequantize(dtype) for weight in self.packed]


@pytest.mark.parametrize("has_terms", [False, True])
@pytest.mark.parametrize("create_graph", [False, True])
def test_the_layers_match_their_expanded_weights(has_terms, create_graph, device):
    block = Block(device, has_terms)
    found = block.outcomes(block, block.packed, create_graph=create_graph)
    for one, other in zip(found, block.outcomes(block, block.expanded()), strict=True):
        assert_near(one, other, 1e-5)


def test_low_rank_terms_join_the_simulated_kernels(simulator):
    experts = [quantized(2, 128, 64), quantized(2, 64, 64)]
    x, a, b = torch.randn(70, 64).bfloat16(), torch.randn(2, 64, 8).bfloat16() / 8, torch.randn(2, 8, 64).bfloat16() / 4
    routing = torch.randint(2, (70, 1)), torch.ones(70, 1)
    found = rt.moe_experts(x, *routing, *experts, down_low_rank=(a, b))
    gate_up, down = (weight.dequantize(torch.float32)[routing[0][:, 0]] for weight in experts)
    gate, up = (gate_up @ x.float()[..., None]).chunk(2, 1)
    expected = (down + (a.float() @ b.float()).mT[routing[0][:, 0]]) @ (functional.silu(gate) * up)
    assert_near(found, expected[..., 0], 0.02)


def test_the_layers_under_autocast_and_checkpointing(device):
    block = Block(device)
    with torch.autocast(device, torch.bfloat16):
        found = block.outcomes(lambda *x: checkpoint(block, *x, use_reentrant=False), block.packed)
        expected = block.outcomes(block, block.expanded())
    assert found[0].dtype == torch.bfloat16
    for one, other in zip(found, expected, strict=True):
        assert_near(one, other, 0.03)


def test_the_layers_compile_once_for_all_token_counts(device):
    block = Block(device)
    torch.compiler.reset()
    compiled = torch.compile(block, fullgraph=True, dynamic=True, backend="aot_eager")
    for tokens in (9, 21):
        with torch.compiler.set_stance("default" if tokens == 9 else "fail_on_recompile"):
            found = block.outcomes(compiled, block.packed, tokens)
        torch.testing.assert_close(found, block.outcomes(block, block.packed, tokens), rtol=0, atol=0)


def test_no_expanded_weight_is_kept_for_the_backward_pass():
    block, kept = Block("cpu", has_terms=False), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        block(*leaves(torch.randn(2, 64), torch.randn(2, 2)), block.packed)
    large = {x.data_ptr() for x in kept if x.numel() >= 48 * 64 // 2}
    assert large == {block.trained[0].data_ptr(), *[weight._data.data_ptr() for weight in block.packed]}


def test_flops_are_counted_as_for_plain_weights():
    block, counts = Block("cpu"), []
    for weights in (block.packed, block.expanded()):
        with FlopCounterMode(display=False) as counter:
            block.outcomes(block, weights)
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1] > 0


@pytest.mark.gpu
def test_a_graph_replays_with_new_tokens():
    weight, x = quantized(512, 1024, device="cuda"), torch.zeros(3, 1024, device="cuda", dtype=torch.bfloat16)
    rt.linear(x, weight)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = rt.linear(x, weight)
    x.normal_()
    graph.replay()
    assert torch.equal(result, rt.linear(x, weight))
