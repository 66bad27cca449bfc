"""The public calls. They import the rest on first use, because it loads PyTorch's compiler, which takes seconds."""

from typing import TypeVar

from torch import nn

from ..._arguments import TrainingRecipe
from .._packed.layout import FORMATS, Format
from .._training import check_recipe
from .report import Report

Model = TypeVar("Model", bound=nn.Module)


def accelerate(model: Model, *, recipe: TrainingRecipe | None = None, weights: Format | None = None) -> Model:
    """Makes the model's linear layers, gated MLPs, experts and cross-entropy loss run on raddle, in place.

    Without `weights`, the parameters, the state dict and the model's class stay as they are. A swapped module gets a
    subclass of its own class, which `print(model)` marks with `raddle=`. Modules that raddle does not recognise stay as
    they are, and `acceleration_report` lists them. A second call replaces the recipe and takes in any new modules.

    An RMS norm runs as PyTorch's fused kernel in eager mode on a GPU, if its input and weight are plain tensors of one
    type: float16, bfloat16 or float32. The result has the type and strides of the module's own, but is rounded only
    once, so its last bit can differ. Gemma's form, with `1 + weight`, runs in float32. The module runs its own code
    under `torch.compile`, other tracers, `torch.func` and forward-mode differentiation. It also does so for a call with
    a second argument, and for an input that is empty, broadcast, or not contiguous in its last axis.

    With `weights`, each weight goes through `quantize_weight` on its own device, and is freed before the next. A weight
    that is packed already is never rounded again. To quantise a part of a model, pass that submodule, and then
    accelerate the whole. These weights are not packed, and the report gives the reason for each:

    - The head, a classifier's last layer, embeddings, routers and adapters.
    - Tied or shared weights, and linear layers with fewer than 16 inputs or outputs.
    - Layers that raddle does not recognise, such as GPT-2's `Conv1D`, and experts that `moe_experts` cannot run.
    - RWKV's layers, whose weights the model rescales in place, unless `rescale_every` is 0.
    - Layers that are offloaded, sharded or hooked by a `device_map`. Quantise before you spread a model over devices.

    A model on the meta device becomes a packed skeleton for `load_state_dict(state, assign=True)`.

    Args:
        model: A causal language model of transformers, or any other module.
        recipe: "tensor", "row" or "block". A layer that is not packed then multiplies in fp8, in the calls that are
            large enough to gain.
        weights: "int4", "int8", "fp8", "mxfp4", "nvfp4" or "nf4". The weights of linear layers and experts are rounded
            to this format, frozen and packed. It is refused together with a `recipe`, and for a model that has a merged
            adapter, a weight that is not finite, nothing to pack, or only some weights on the meta device.

    Returns:
        `model` itself.

    Raises:
        TypeError, ValueError: The call was refused, and the model is as it was.
    """
    _check_model("accelerate", model)
    check_recipe("accelerate", recipe)
    if weights is not None:
        if not (isinstance(weights, str) and weights in FORMATS):
            raise ValueError(f"accelerate: weights is {weights!r}, but it must be one of {FORMATS} or None")
        if recipe is not None:
            raise ValueError(
                f"accelerate: recipe is {recipe!r} and weights is {weights!r}, but packed weights take no recipe"
            )
    from . import survey

    survey.accelerate(model, recipe, weights)
    return model


def acceleration_report(model: nn.Module) -> Report:
    """Lists what runs on raddle as the model is now, and what does not and why.

    The result is a tuple that prints as a table. Each entry has a module's `name`, its `kind`, `is_accelerated`, and a
    `detail` that says how the module runs or why it was left.
    """
    _check_model("acceleration_report", model)
    from . import survey

    return survey.report(model)


def undo_acceleration(model: Model) -> Model:
    """Gives the modules that `accelerate` changed their own forward passes back, in place, and returns `model`.

    Packed weights stay packed and keep running on raddle, since their original values are gone. A module that FSDP2
    sharded by itself after `accelerate` is left as it is.
    """
    _check_model("undo_acceleration", model)
    from . import survey

    survey.undo(model)
    return model


def _check_model(operation: str, model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"{operation}: model is a {type(model).__name__}, but it must be a torch.nn.Module")
