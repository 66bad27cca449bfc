"""Reads checkpoints, with a file for each maker's format. `loader` has the steps, and is imported on first use."""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from transformers import PreTrainedModel


def from_pretrained(name_or_path: str | os.PathLike[str], **keywords: Any) -> "PreTrainedModel":
    """Loads a causal language model, accelerated and in evaluation mode, with its quantised weights left packed.

    It reads compressed-tensors, GPTQ, AWQ, MXFP4, Model Optimizer's NVFP4, fine-grained fp8, bitsandbytes' NF4,
    raddle's own layout and 16-bit checkpoints, without any of their makers' packages. The files may be safetensors or
    PyTorch's, sharded or not. Activations are not quantised. A model that raddle packed, or one that has no causal
    form, comes back in the class that saved it.

    Experts that are stored singly are stacked, and each keeps its own scales and order of columns. Llama 4's become a
    list of MLPs, as in transformers. A quantised head is packed, and is then not tied to the embedding. A layer that
    the files hold in 16 bits stays so. A weight that cannot run packed is expanded to `dtype`, with a warning:

    - An embedding, GPT-2's `Conv1D`, or a linear layer with a forward pass of its own, such as Falcon's.
    - A weight that transformers splits or reorders as it loads, and Llama 4's experts if they are stored as one stack.
    - A layer's experts, if only some are quantised, if they mix formats other than int4 and int8, or if an expert's
      gate and up projections put their columns in different groups.

    No weight is ever left random. Only tensors that cannot change the result are passed over: the vision tower of a
    model whose text part is loaded, layers that predict further tokens, biases of zero, causal masks, and those that
    the model's class lists as unused.

    These keywords of transformers' `from_pretrained` are taken, and any other is refused by name:

    - `dtype` is the type of the activations and of unquantised weights: float16, bfloat16 or float32. The default is
      the checkpoint's.
    - `device_map` names one device, by default PyTorch's default device. "auto" means the only GPU, or the CPU if there
      is none.
    - `revision`, `subfolder`, `cache_dir`, `token`, `local_files_only`, `force_download`, `proxies`, `variant` and
      `use_safetensors` find the files.
    - `attn_implementation`, `experts_implementation`, `config`, `generation_config`, `trust_remote_code` and
      `code_revision` build the model.
    - A value of the configuration replaces the one in `config.json`. The exception is `quantization_config`: to
      quantise a 16-bit model, load it and call `raddle.torch.accelerate` with `weights`.

    Args:
        name_or_path: A folder, or a model's name on the hub. A folder that holds a peft adapter is refused: load the
            base model, and then call `PeftModel.from_pretrained`.
        keywords: Those above.

    Raises:
        OSError: A file is missing, truncated or damaged.
        ValueError: A tensor is missing, unexpected or malformed, the settings disagree with the tensors or with each
            other, or raddle does not implement a setting or a keyword.
        TypeError: A keyword is unknown.
    """
    if not isinstance(name_or_path, (str, os.PathLike)):
        raise TypeError(f"from_pretrained: name_or_path is {name_or_path!r}, but it must be a string or a path")
    from . import loader

    model: PreTrainedModel = loader.load(os.fspath(name_or_path), keywords)
    return model
