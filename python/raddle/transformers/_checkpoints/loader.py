"""The steps of `from_pretrained`, in order."""

import copy
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import PreTrainedConfig
from transformers.models.auto import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoModelForCausalLM

from ...torch._accelerate import accelerate
from . import own
from .building import build, listed
from .formats import take_reader
from .keywords import Keywords, sort_keywords
from .names import Names
from .plan import Plan, make_plan
from .reader import Reader
from .source import Source
from .tensors import Tensors
from .weights import Weights


def load(name: str, given: dict[str, Any]) -> Any:
    keywords = sort_keywords(given)
    source = Source(name, keywords.hub)
    if source.find("adapter_config.json"):
        raise ValueError(f"{name} has an adapter_config.json; move the adapter out, and load it with peft afterwards")
    config = _config(source, keywords)
    reader = take_reader(config, source)
    source.read_json("generation_config.json")  # transformers would pass over a damaged one
    skeleton = _skeleton(copy.deepcopy(config), keywords, reader)
    is_composite = type(skeleton.config) is not type(config)
    with ExitStack() as stack:
        tensors = Tensors(_weight_files(source, keywords, config, reader), keywords.device, stack)
        reader = own.reader_for(tensors, reader)
        names = Names(skeleton, tensors.lazy)
        plan = make_plan(tensors, reader, names)
        dtype = _dtype(keywords, config, tensors, plan)
        config = config.get_text_config() if is_composite else config
        _untie(config, names, plan)
        weights = None if reader is None else Weights(tensors, reader)
        if weights is not None:
            plan.plain.update({layer.key: weights.expand(layer, dtype) for layer in plan.converted})
        model = build(names, plan, config, dtype, keywords, is_composite)
        if weights is not None:
            _fill(model, plan, weights)
    model.name_or_path = model.config.name_or_path = name
    trust = keywords.code.get("trust_remote_code")
    if model.can_generate():
        model.adjust_generation_fn(keywords.generation_config, True, None, name, trust_remote_code=trust, **source.hub)
    return accelerate(model.to(keywords.device))


def _config(source: Source, keywords: Keywords) -> Any:
    if isinstance(keywords.config, PreTrainedConfig):
        config = copy.deepcopy(keywords.config)
        unknown = [name for name in keywords.overrides if not hasattr(config, name)]
        config.update(keywords.overrides)
    else:
        name, hub = (source.name, source.hub) if keywords.config is None else (keywords.config, keywords.hub)
        source.read_json("config.json")  # for an error that says where the fault is
        config, unused = AutoConfig.from_pretrained(
            name, return_unused_kwargs=True, **hub, **keywords.code, **keywords.overrides
        )
        unknown = [name for name in keywords.overrides if name in unused]
    if unknown:
        raise TypeError(f"{listed(unknown)} cannot be honoured: it is no keyword, and not in {type(config).__name__}")
    return config


def _skeleton(config: Any, keywords: Keywords, reader: Reader | None) -> Any:
    """A causal language model, or the class that saved the files if raddle packed it or it has no such form."""
    saved: Any = getattr(transformers, (config.architectures or [""])[0], None)
    is_known = type(config) is getattr(saved, "config_class", None)
    with torch.device("meta"):
        if is_known and (isinstance(reader, own.Own) or type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING):
            return saved._from_config(config, attn_implementation="eager")
        return AutoModelForCausalLM.from_config(config, **keywords.code, attn_implementation="eager")


def _weight_files(source: Source, keywords: Keywords, config: Any, reader: Reader | None) -> list[Path]:
    names = {
        None: ["model.safetensors", "pytorch_model.bin"],
        True: ["model.safetensors"],
        False: ["pytorch_model.bin"],
    }
    candidates = names[keywords.use_safetensors]
    if explicit := getattr(config, "transformers_weights", None):
        candidates = [explicit.removesuffix(".index.json")]
    return source.weight_files(candidates + ([] if reader is None else reader.file_names()), keywords.variant)


def _dtype(keywords: Keywords, config: Any, tensors: Tensors, plan: Plan) -> torch.dtype:
    """The caller's, or the configuration's, or that of the first matrix that is not quantised."""
    stored = (tensors.float_type(name) for name in plan.plain if len(tensors.shape(name)) > 1)
    declared = config.dtype or config.get_text_config().dtype
    return keywords.dtype or declared or next(filter(None, stored), torch.bfloat16)


def _untie(config: Any, names: Names, plan: Plan) -> None:
    """A quantised head is no longer the embedding, whatever the configuration says."""
    if any(key in plan.whole for key in names.skeleton.all_tied_weights_keys):
        config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = False


def _fill(model: Any, plan: Plan, weights: Weights) -> None:
    for key, experts in plan.stacks.items():
        weights.load_stack(model, key, experts)
    for key, layer in plan.whole.items():
        weights.load_whole(model, key, layer)
    for reason in dict.fromkeys(weights.expanded.values()):
        keys = [key for key, why in weights.expanded.items() if why == reason]
        warnings.warn(f"from_pretrained: expanded {listed(keys)}, which cannot run packed: {reason}", stacklevel=4)
