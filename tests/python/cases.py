"""Random calls, and their values and gradients in float64, for both frameworks' tests.

Data are small multiples of 1/4, so every sum is exact in float32 and only roundings to the tensors' types remain.
"""

from dataclasses import dataclass

import hypothesis
import torch
from hypothesis import strategies as st

FLOATS = [torch.float16, torch.bfloat16, torch.float32]
ACTIVATIONS = {
    None: lambda x: x,
    "relu": torch.relu,
    "gelu": torch.nn.functional.gelu,
    "silu": torch.nn.functional.silu,
}
ACTIVATION_ERROR = 2.0**-20  # of a float32 gelu or silu, relative to its argument


def values(*shape, dtype=torch.float32, device="cpu", generator=None):
    if dtype.is_floating_point:
        return (torch.randint(-8, 9, shape, generator=generator) / 4).to(device, dtype)
    return torch.randint(-128, 128, shape, generator=generator).to(device, dtype)


def exact(a, b):
    """a @ b, rounded once, on a's device."""
    return (a.detach().cpu().double() @ b.detach().cpu().double()).to(a.device, a.dtype)


def check_examples(strategy, check, *, seed, examples, device):
    """A GPU compiles several kernels for each example, so there failures are not shrunk."""
    phases = [hypothesis.Phase.generate] + ([hypothesis.Phase.shrink] if device == "cpu" else [])
    settings = hypothesis.settings(
        max_examples=examples,
        phases=phases,
        deadline=None,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    hypothesis.seed(seed)(settings(hypothesis.given(strategy)(check)))()


@dataclass
class Case:
    forms: dict  # an argument's name: its shape and type
    numbers: dict  # alpha and beta
    activation: str | None
    out_dtype: torch.dtype
    wanted: list  # the arguments whose gradients are asked for
    seed: int

    def tensors(self):
        """The arguments that are tensors, on the CPU."""
        generator = torch.Generator().manual_seed(self.seed)
        return {
            name: torch.tensor(self.numbers[name])
            if name in self.numbers
            else values(*shape, dtype=dtype, generator=generator)
            for name, (shape, dtype) in self.forms.items()
        }

    def cotangent(self, shape):
        return values(*shape, dtype=self.out_dtype, generator=torch.Generator().manual_seed(self.seed + 1))

    def _argument(self, tensors, prepare=lambda x: x):
        given = {name: prepare(x) for name, x in self.numbers.items()} | tensors
        result = given["alpha"] * (given["a"] @ given["b"]) + given.get("bias", 0)
        return result + given["beta"] * given["c"] if "c" in given else result

    def check_value(self, got):
        argument = self._argument({name: x.double() for name, x in self.tensors().items()})
        want = ACTIVATIONS[self.activation](argument)
        assert (got.shape, got.dtype) == (want.shape, self.out_dtype)
        if self.activation in (None, "relu"):
            assert torch.equal(got.cpu(), want.to(self.out_dtype))
        else:
            info = torch.finfo(self.out_dtype)
            _check_close(got, want, (want.abs() + info.tiny) * info.eps / 2 + argument.abs() * ACTIVATION_ERROR)

    def check_gradients(self, got, cotangent):
        """A term is rounded at most four times: as the activation's argument, after it, as a factor, and in a sum."""

        def gradients(prepare, activation):
            tensors = {name: prepare(x.double()) for name, x in self.tensors().items()}
            leaves = [tensors[name].requires_grad_() for name in self.wanted]
            result = ACTIVATIONS[activation](self._argument(tensors, prepare))
            return torch.autograd.grad(result, leaves, prepare(cotangent.cpu().double()))

        types = [self.out_dtype] + [dtype for _, dtype in self.forms.values() if dtype.is_floating_point]
        error = 4 * max(torch.finfo(dtype).eps / 2 for dtype in types) + ACTIVATION_ERROR
        wants, magnitudes = gradients(lambda x: x, self.activation), gradients(abs, None)
        for name, gradient, want, magnitude in zip(self.wanted, got, wants, magnitudes, strict=True):
            assert (tuple(gradient.shape), gradient.dtype) == self.forms[name], name
            _check_close(gradient, want, error * magnitude, name)


def _check_close(got, want, bound, name="the result"):
    wrong = ~((got.detach().cpu().double() - want).abs() <= bound)
    assert not wrong.any(), f"{name} has {got.cpu()[wrong][:4]} for {want[wrong][:4]}"


_extents = st.sampled_from([24, 1, 8, 33, 2, 64, 7, 136, 0])
_batches = st.sampled_from(
    [
        *[((), ())] * 3,
        *[((3,), ()), ((), (3,)), ((2,), (2,)), ((1,), (2,)), ((2,), (1,)), ((1,), (1,)), ((0,), ())],
        *[((2, 3), ()), ((2, 1), (3,)), ((2, 2), (2, 2))],
    ]
)


@st.composite
def _shapes(draw):
    """Of a, b and the result, and which of the result's axes a bias may run along."""
    m, n, k = draw(_extents), draw(_extents), draw(_extents)
    a_batch, b_batch = draw(_batches)
    is_vector = st.sampled_from([False] * 4 + [True])
    rows = () if not a_batch and draw(is_vector) else (m,)
    columns = () if not b_batch and draw(is_vector) else (n,)
    batch = tuple(torch.broadcast_shapes(a_batch, b_batch))
    bias = draw(st.sampled_from([(1,) * len(rows) + columns, rows + (1,) * len(columns)]))
    return (*a_batch, *rows, k), (*b_batch, k, *columns), batch + rows + columns, batch + bias


@st.composite
def _broadcasting_to(draw, shape):
    shape = shape[draw(st.integers(0, len(shape))) :]
    return tuple(draw(st.sampled_from([extent, extent, 1])) for extent in shape)


@st.composite
def cases(draw, dtype):
    a, b, result, bias = draw(_shapes())
    out_dtype = draw(st.sampled_from([torch.int32 if dtype == torch.int8 else dtype] * 3 + [torch.float32]))
    is_integer = out_dtype == torch.int32
    addend_types = st.sampled_from([out_dtype] if is_integer else [out_dtype, *FLOATS])
    scales = [1.0, 2.0, -1.0] if dtype == torch.int8 else [1.0, 0.5, -2.0]
    forms = {"a": (a, dtype), "b": (b, dtype)}
    numbers = {"alpha": draw(st.sampled_from(scales))}
    if draw(st.booleans()):
        forms["c"] = (draw(_broadcasting_to(result)), draw(addend_types))
        numbers["beta"] = draw(st.sampled_from([*scales, 0.0]))
    if draw(st.booleans()):
        forms["bias"] = (draw(_broadcasting_to(bias)), draw(addend_types))
    forms |= {name: ((), torch.float32) for name in numbers if draw(st.booleans())}
    activation = draw(st.sampled_from([None, "relu"] if is_integer else list(ACTIVATIONS)))
    floats = [name for name, (_, kind) in forms.items() if kind.is_floating_point and not is_integer]
    wanted = [name for name in floats if draw(st.sampled_from([True, True, False]))]
    return Case(forms, numbers, activation, out_dtype, wanted, draw(st.integers(0, 2**16)))
