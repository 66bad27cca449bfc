from collections.abc import Callable, Sequence
from types import ModuleType

import torch

from ._options import Options
from .torch._calls import Gemm, Layer, LayerGradients, Loss, LossResults, QuantizedResult
from .torch._kernel import Memory
from .torch._mlp_operators import Mlp, MlpGradients
from .torch._packed.codec import Parts

version: str

def add_nvrtc_folder(folder: str, /) -> None: ...
def simulate(wanted: bool, /) -> None:
    """For tests: arrays on the CPU run on the sim device, in every thread and both frameworks."""

def nvrtc_path() -> str:
    """Opens NVRTC, or raises a RuntimeError that says what to install."""

class KernelSet:
    """Collects each kernel once."""

    def add_calls(self, make_calls: Callable[[], object], gpu: int | None, /, for_any_tokens: bool) -> None:
        """Adds the kernels of the calls that this thread makes in `make_calls`, which are only planned.

        They are planned for the GPU of that index, or else for an H100, and their results are left unwritten.
        """

    def names(self) -> list[str]: ...
    def compile(self, show: Callable[[int, int], None], /) -> int:
        """Returns how many were neither shipped nor cached. `show` is told how many of how many are done."""

_Empty = Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], torch.Tensor]

def attach_torch(
    torch: ModuleType,
    empty_on_cpu: _Empty | None,
    empty_on_gpu: _Empty | None,
    current_gpu: Callable[[], int] | None,
    /,
) -> None:
    """Without the last three, tensors are allocated by `new_empty`."""

def matmul_shortcut(
    a: torch.Tensor,
    b: torch.Tensor,
    c: torch.Tensor | None,
    bias: torch.Tensor | None,
    alpha: float | torch.Tensor,
    beta: float | torch.Tensor,
    activation: str | None,
    out: torch.Tensor | None,
    out_dtype: torch.dtype | None,
    options: Options,
    /,
) -> torch.Tensor | tuple[torch.Tensor] | None:
    """Returns None, having written nothing, unless the arguments map straight onto the library's `gemm`.

    If autograd must still record the call, the result comes in a tuple.
    """

def grouped_shortcut(
    a: torch.Tensor,
    b: torch.Tensor,
    numbers: torch.Tensor,
    bias: torch.Tensor | None,
    are_ends: bool,
    out_dtype: torch.dtype,
    options: Options,
    /,
) -> torch.Tensor | tuple[torch.Tensor] | None:
    """Likewise for `grouped_gemm`."""

def torch_gemm(call: Gemm, /) -> torch.Tensor: ...
def torch_overlaps(one: torch.Tensor, other: torch.Tensor | None, /) -> bool:
    """Whether the two may share memory, or without `other`, two elements of `one`."""

def torch_check_groups(
    numbers: torch.Tensor, are_ends: bool, rows: int, masked: bool, options: Options, /
) -> torch.Tensor:
    """What `grouped_gemm` reports of these numbers."""

def torch_quantize(
    results: list[QuantizedResult], x: torch.Tensor, numbers: torch.Tensor | None, are_ends: bool, options: Options, /
) -> None: ...
def torch_copy(source: torch.Tensor, target: torch.Tensor, options: Options, /) -> None: ...
def torch_mlp(mlp: Mlp, options: Options, out: torch.Tensor, kept: torch.Tensor | None, /) -> None: ...
def torch_mlp_backward(
    mlp: Mlp, options: Options, kept: torch.Tensor, grad: torch.Tensor, results: MlpGradients, /
) -> None: ...
def torch_moe(layer: Layer, options: Options, out: torch.Tensor, kept: torch.Tensor | None, /) -> None: ...
def torch_moe_backward(
    layer: Layer, options: Options, kept: torch.Tensor, grad: torch.Tensor, results: LayerGradients, /
) -> None: ...
def packed_bytes(layout: Sequence[int], /) -> int: ...
def torch_convert_weight(
    data: torch.Tensor, layout: Sequence[int], parts: Parts, packs: bool, options: Options, /
) -> None:
    """Writes `data` if it packs, and otherwise the parts."""

def torch_expand_weight(data: torch.Tensor, layout: Sequence[int], out: torch.Tensor, options: Options, /) -> None: ...
def packed_linear_shortcut(
    x: object, data: torch.Tensor, bias: object, layout: Sequence[int], options: Options, /
) -> torch.Tensor | None:
    """None for a call that needs a check, a copy or a gradient."""

def torch_packed_linear(
    x: torch.Tensor,
    data: torch.Tensor,
    bias: torch.Tensor | None,
    layout: Sequence[int],
    is_backward: bool,
    options: Options,
    /,
) -> torch.Tensor: ...
def torch_loss(loss: Loss, options: Options, incoming: torch.Tensor | None, results: LossResults, /) -> None: ...
def torch_scale_gradient(
    source: torch.Tensor, factors: torch.Tensor, target: torch.Tensor, options: Options, /
) -> None: ...

default_cache_model: tuple[int, int]

class UserKernel:
    def __init__(self, source: str, name: str, file: str, /) -> None: ...
    def launch(
        self,
        grid: list[int],
        block: list[int],
        cluster: int,
        shared_bytes: int,
        arguments: list[Memory | float | None],
        cache: tuple[int, int] | None,
        /,
    ) -> tuple[list[int], list[tuple[str, int, int, int, int, int]], int]:
        """Returns the arguments that it may have written and, with a `cache`, the lines' counts and the DRAM bytes."""

def xla_handlers() -> list[tuple[str, str, object]]:
    """The target's name, the platform and the capsule of each. A build without jaxlib lacks this function."""

def xla_calls_handled() -> int:
    """How often XLA has called a handler. Replaying a CUDA graph calls none."""

_Described = tuple[str, tuple[int, ...]]

def xla_plan(
    target: str,
    inputs: list[_Described],
    results: list[_Described],
    attributes: dict[str, int | float | str | tuple[int, ...]],
    platform: str,
    index: int,
    /,
) -> int:
    """Raises what the handler would for buffers of these types and shapes, and returns its workspace's size in bytes.

    `platform` is "cpu", "cuda" with the GPU's `index`, or empty to check only what holds on every device.
    """
