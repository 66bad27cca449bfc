"""Makes `save_pretrained` write a packed model as its state dict has it, and say so in config.json."""

from torch import nn
from transformers import PreTrainedModel

from ..torch._packed.holder import PackedModule
from ..torch._packed.stored import VERSION

QUANT_METHOD = "raddle"


def mark_packed(model: nn.Module) -> None:
    for owner in model.modules():
        if isinstance(owner, PreTrainedModel) and any(isinstance(module, PackedModule) for module in owner.modules()):
            owner.config.quantization_config = {"quant_method": QUANT_METHOD, "version": VERSION}
            # Saving undoes these, which would cut the stored tensors of experts as if they were dense.
            owner._weight_conversions = []  # type: ignore[assignment]
            # A quantizer that loaded the model would write its own state dict, and bar training.
            for name in ("hf_quantizer", "is_quantized", "quantization_method"):
                vars(owner).pop(name, None)
