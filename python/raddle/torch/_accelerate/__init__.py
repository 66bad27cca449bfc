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

    In eager mode on a GPU, its RMS norms run as PyTorch's fused kernel.

    Without `weights`, parameters and the state dict stay as they are. So does every module that raddle does not
    recognise. `acceleration_report` says which those are. A second call replaces the recipe, and takes in any new
    modules. Weights that are packed already stay as they are.

    Args:
        model: A causal language model of transformers, or any other module.
        recipe: "tensor", "row" or "block". A layer then multiplies in fp8 in the calls that are large enough to gain.
        weights: "int4", "int8", "fp8", "mxfp4", "nvfp4" or "nf4". The weights of linear layers and experts are rounded
            to it, frozen and packed, and the originals are freed. Heads, embeddings, routers and tied weights stay.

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
    """Lists what runs on raddle as the model is now, and what does not and why. Print the result."""
    _check_model("acceleration_report", model)
    from . import survey

    return survey.report(model)


def undo_acceleration(model: Model) -> Model:
    """Gives the modules that `accelerate` changed their own forward passes back, in place. Returns `model`.

    Packed weights stay packed, and keep running on raddle: their original values are gone.
    """
    _check_model("undo_acceleration", model)
    from . import survey

    survey.undo(model)
    return model


def _check_model(operation: str, model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"{operation}: model is a {type(model).__name__}, but it must be a torch.nn.Module")
