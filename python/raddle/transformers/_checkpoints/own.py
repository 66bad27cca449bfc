"""raddle's own stored layout, which `save_pretrained` writes for a packed model."""

from ...torch._packed import stored
from ...torch._packed.weight import PackedWeight
from .reader import Place, Reader
from .settings import Settings
from .tensors import Tensors


class Own(Reader):
    marks = (".codes",)
    others = tuple(suffix for suffix in stored.keys_of("") if suffix != ".codes")
    orients_experts = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        settings.choice(range(1, stored.VERSION + 1), "version", default=1)

    def key_of(self, prefix: str) -> str:
        return prefix

    def read(self, tensors: Tensors, prefix: str, place: Place) -> PackedWeight:
        parts = {name: tensors.read(name) for name in stored.keys_of(prefix) if name in tensors}
        return stored.from_stored(parts, prefix, tensors.device)


def reader_for(tensors: Tensors, declared: Reader | None) -> Reader | None:
    """The headers decide: config.json is not marked if only a part was packed, and is if a packed model shares it."""
    if declared is not None and not isinstance(declared, Own):
        return declared
    has_packed = any(name in tensors for name in stored.stored_names(tensors.lazy))
    return Own(Settings({})) if has_packed else None
