"""The operations on logits that fold into `linear_cross_entropy`: scales, a tanh cap, and choices of tokens.

Logits that are not computed yet are a `Source` and a path of `Step`s. torch.compile traces all of this file.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .._linear import linear
from .._loss import linear_cross_entropy
from .._loss_chunks import Chunks


class Source(NamedTuple):
    """A call of the head."""

    x: Tensor
    weight: Tensor
    bias: Tensor | None
    dtype: torch.dtype  # of the GEMM, which under autocast is not the weight's
    has_gradient: bool  # the gradient mode
    options: tuple[Any, ...]
    divisor: Tensor | None  # what the caller is expected to divide a summed loss by
    needs_copy: bool  # whether the weight may be gone before the logits are read


class Step(NamedTuple):
    """A call of a tensor's method, and the form of its result."""

    number: int  # unique among the steps from one source
    method: str
    arguments: tuple[Any, ...]
    shape: tuple[int, ...]
    dtype: torch.dtype


Path = tuple[Step, ...]

# What needs no values.
METADATA = (
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__, Tensor.is_floating_point, Tensor.is_complex),
    *(Tensor.element_size, Tensor.get_device, torch.numel, torch.is_floating_point, torch.is_complex),
)
PROPERTIES = (
    *("shape", "dtype", "device", "ndim", "layout", "requires_grad", "is_leaf", "itemsize"),
    *("is_cuda", "is_cpu", "is_meta", "is_sparse", "is_nested", "is_quantized"),
    "_base",  # FSDP2 asks whether an output is a view
)

_SCALES = {"mul": "mul", "__mul__": "mul", "__rmul__": "mul", "div": "div", "__truediv__": "div"}
_CHOICES = ("view", "reshape", "__getitem__")


def form_of(source: Source, path: Path) -> tuple[tuple[int, ...], torch.dtype]:
    return (path[-1].shape, path[-1].dtype) if path else ((*source.x.shape[:-1], source.weight.shape[0]), source.dtype)


def step_of(
    source: Source, path: Path, number: int, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Step | None:
    """For a call, by its name, with the arguments that follow the logits. None if it does not fold.

    A step without a method returns the logits themselves.
    """
    shape, dtype = form_of(source, path)
    if name in ("float", "to"):
        wanted = _cast(source.x.device, dtype, (torch.float32,) if name == "float" else arguments, keywords)
        return None if wanted is None else Step(number, "" if wanted == dtype else "to", (wanted,), shape, wanted)
    if keywords:
        return None
    if name in _SCALES and len(arguments) == 1 and type(arguments[0]) in (int, float):
        return Step(number, _SCALES[name], arguments, shape, dtype) if 0 < arguments[0] < math.inf else None
    if name == "contiguous" or (name == "tanh" and not _has(path, "tanh")):
        return Step(number, name, (), shape, dtype)
    if _has(path, "transpose"):  # the classes are no longer last
        return None
    if len(arguments) == 1 and name != "__getitem__" and isinstance(arguments[0], (tuple, list)):
        arguments = tuple(arguments[0])
    if name == "__getitem__":
        chosen = _indexed(shape, arguments[0])
        return None if chosen is None else Step(number, name, arguments, chosen, dtype)
    if not all(isinstance(each, int) for each in arguments):
        return None
    if name in ("view", "reshape", "flatten"):
        chosen = _flattened(shape, arguments) if name == "flatten" else _viewed(shape, arguments)
        return None if chosen is None else Step(number, "view" if name == "view" else "reshape", chosen, chosen, dtype)
    if name in ("transpose", "permute") and len(shape) == 3:
        axes = [axis + 3 if axis < 0 else axis for axis in arguments]
        if axes in ([[1, 2], [2, 1]] if name == "transpose" else [[0, 2, 1]]):
            return Step(number, "transpose", (1, 2), (shape[0], shape[2], shape[1]), dtype)
    return None


def _has(path: Path, method: str) -> bool:
    return method in [step.method for step in path]


def _cast(
    device: torch.device, dtype: torch.dtype, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> torch.dtype | None:
    """The type that `to` gives, if it neither moves nor rounds."""
    if any(name not in ("device", "dtype") for name in keywords):
        return None
    for given in (*arguments, *keywords.values()):
        if given is torch.float32:
            dtype = given
        elif given is not dtype and not (isinstance(given, torch.device) and given == device):
            return None
    return dtype


def _indexed(shape: tuple[int, ...], index: Any) -> tuple[int, ...] | None:
    """The shape after integers and slices that leave the classes whole."""
    parts = index if isinstance(index, tuple) else (index,)
    if not parts or not all(part is ... or type(part) is int or _is_slice(part) for part in parts):
        return None
    last = parts[-1]
    is_whole = last is ... or (isinstance(last, slice) and all(x is None for x in (last.start, last.stop, last.step)))
    if not is_whole and (len(parts) >= len(shape) or any(part is ... for part in parts)):
        return None
    return (*torch.empty((*shape[:-1], 0), device="meta")[index].shape[:-1], shape[-1])


def _is_slice(part: object) -> bool:
    return isinstance(part, slice) and all(x is None or isinstance(x, int) for x in (part.start, part.stop, part.step))


def _viewed(shape: tuple[int, ...], sizes: tuple[int, ...]) -> tuple[int, ...] | None:
    """The shape that `sizes` stand for, if its last axis is still the classes."""
    if len(sizes) < 2 or (sizes[-1] != -1 and sizes[-1] != shape[-1]):
        return None
    tokens, known = math.prod(shape[:-1]), [size for size in sizes[:-1] if size != -1]
    count, free = math.prod(known), len(sizes) - 1 - len(known)
    if any(size <= 0 for size in known) or free + (sizes[-1] == -1) > 1:
        return None
    if tokens % count != 0 if free else tokens != count:
        return None
    return (*[tokens // count if size == -1 else size for size in sizes[:-1]], shape[-1])


def _flattened(shape: tuple[int, ...], axes: tuple[int, ...]) -> tuple[int, ...] | None:
    if len(axes) != 2:
        return None
    first, last = [axis + len(shape) if axis < 0 else axis for axis in axes]
    if not 0 <= first <= last < len(shape) - 1:
        return None
    return (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :])


def computed(source: Source, paths: Sequence[Path]) -> list[Tensor]:
    """The logits at the end of each path. They share memory as they would have, had each step run at once."""
    root = linear(source.x.to(source.dtype), source.weight.to(source.dtype), source.bias, None)
    done: dict[int, Tensor] = {}
    results = []
    for path in paths:
        value = root
        for step in path:
            if step.number not in done:
                done[step.number] = apply(value, step)
            value = done[step.number]
        results.append(value)
    return results


def apply(value: Tensor, step: Step) -> Tensor:
    result: Tensor = (
        value[step.arguments[0]] if step.method == "__getitem__" else getattr(value, step.method)(*step.arguments)
    )
    return result


def loss_of(
    source: Source,
    path: Path,
    target: Any,
    weight: Any = None,
    size_average: Any = None,
    ignore_index: int = -100,
    reduce: Any = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor | None:
    """Takes the arguments of `cross_entropy` that follow the logits. None if it does not fold."""
    shape, dtype = form_of(source, path)
    if not (weight is None and size_average is None and reduce is None and reduction in ("mean", "sum", "none")):
        return None
    if not (isinstance(ignore_index, int) and isinstance(label_smoothing, (int, float)) and 0 <= label_smoothing <= 1):
        return None
    if type(target) is not Tensor or target.dtype != torch.int64 or target.device != source.x.device:
        return None
    if len(shape) != (3 if _has(path, "transpose") else 2) or target.shape != (shape[0], *shape[2:]):
        return None
    rows, numerator, denominator = source.x, 1.0, 1.0
    inner = None  # the scale before the tanh
    for step in path:
        if step.method in _CHOICES:
            is_index = step.method == "__getitem__"
            rows = rows[step.arguments[0]] if is_index else rows.reshape(*step.shape[:-1], rows.shape[-1])
        elif step.method == "mul":
            numerator = numerator * step.arguments[0]
        elif step.method == "div":
            denominator = denominator * step.arguments[0]
        elif step.method == "tanh":
            inner, numerator, denominator = (numerator, denominator), 1.0, 1.0
    softcap, scale = None, numerator / denominator
    if inner is not None:
        softcap, scale = scale, scale * inner[0] / inner[1]

    # The loss computes its gradients in the forward pass, and must rescale them unless its own gradient is exactly 1.
    # So it divides by the expected divisor itself. What undoes that here cancels the caller's division exactly.
    divisor = source.divisor if reduction == "sum" else None
    divisor = None if divisor is None or divisor.device != rows.device else divisor.float().clamp(min=1)
    is_autocast = torch.is_autocast_enabled(rows.device.type)
    with torch.autocast(rows.device.type, enabled=False):
        loss = linear_cross_entropy(
            rows.flatten(0, -2).to(source.dtype),
            source.weight.to(source.dtype),
            target.flatten(),
            bias=source.bias,
            ignore_index=ignore_index,
            reduction=reduction,  # type: ignore[arg-type]
            label_smoothing=label_smoothing,
            softcap=softcap,
            logit_scale=scale,
            divisor=divisor,
            chunk_tokens=Chunks.LARGE,  # type: ignore[arg-type]
        )
    if divisor is not None:
        loss = loss / divisor.reciprocal()
    loss = loss.view(target.shape) if reduction == "none" else loss
    return loss if is_autocast else loss.to(dtype)


def is_loss(function: Callable[..., Any]) -> bool:
    return function is functional.cross_entropy


def name_of(function: Any) -> str:
    """Nothing for a function of another library, which may mean something else by the name."""
    name: str = getattr(function, "__name__", "")
    return name if function is getattr(Tensor, name, None) or function is getattr(torch, name, None) else ""
