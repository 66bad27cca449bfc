"""The public calls. They import the rest on first use, because it loads PyTorch's compiler, which takes seconds."""

from typing import TypeVar

from torch import nn

from ..._arguments import TrainingRecipe
from .._training import check_recipe
from .report import Report

Model = TypeVar("Model", bound=nn.Module)


def accelerate(model: Model, *, recipe: TrainingRecipe | None = None) -> Model:
    """Makes the model's linear layers, gated MLPs, experts and cross-entropy loss run on raddle, in place.

    In eager mode on a GPU, its RMS norms run as PyTorch's fused kernel.

    Parameters and the state dict stay as they are, and so does every module that raddle does not recognise.
    `acceleration_report` says which those are. A second call replaces the recipe, and takes in any new modules.

    Args:
        model: A causal language model of transformers, or any other module.
        recipe: "tensor", "row" or "block". A layer then multiplies in fp8 in the calls that are large enough to gain.

    Returns:
        `model` itself.
    """
    _check_model("accelerate", model)
    check_recipe("accelerate", recipe)
    from . import survey

    survey.accelerate(model, recipe)
    return model


def acceleration_report(model: nn.Module) -> Report:
    """Lists what runs on raddle as the model is now, and what does not and why. Print the result."""
    _check_model("acceleration_report", model)
    from . import survey

    return survey.report(model)


def undo_acceleration(model: Model) -> Model:
    """Gives the modules that `accelerate` changed their own forward passes back, in place. Returns `model`."""
    _check_model("undo_acceleration", model)
    from . import survey

    survey.undo(model)
    return model


def _check_model(operation: str, model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"{operation}: model is a {type(model).__name__}, but it must be a torch.nn.Module")
