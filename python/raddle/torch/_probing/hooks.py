"""Tells whether calling a module runs more than its class's forward pass. Fusing it away would skip that."""

from typing import Any

from torch import nn

GLOBAL_HOOKS = [
    getattr(nn.modules.module, f"_global_{way}{when}_hooks") for way in ("forward", "backward") for when in ("", "_pre")
]


def is_hooked(module: Any) -> bool:
    """Offloading libraries replace `forward` in the instance."""
    has_hooks = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks
    return bool(has_hooks or module._backward_pre_hooks) or "forward" in module.__dict__


def has_foreign_hooks() -> bool:
    """Hooks on all modules. PyTorch's own, such as the FLOP counter's, only observe."""
    return any(GLOBAL_HOOKS) and not all(is_pytorchs(hook) for hooks in GLOBAL_HOOKS for hook in hooks.values())


def is_pytorchs(hook: object) -> bool:
    return str(getattr(hook, "__module__", "")).startswith("torch.")
