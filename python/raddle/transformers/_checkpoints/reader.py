"""What the loader asks of each format."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from ...torch._packed.weight import PackedWeight
from .matrix import Matrix
from .settings import Settings
from .tensors import Tensors


class Layer(NamedTuple):
    """A quantised weight. Its tensors are called `prefix` and one of the format's suffixes."""

    prefix: str
    key: str  # its name in a 16-bit checkpoint
    tensors: list[str]
    is_transposed: bool = False  # whether it is known to belong to experts whose class holds [E,K,N]

    @property
    def name(self) -> str:
        return self.key.removesuffix(".weight")


class Place(NamedTuple):
    """What settings may call a layer: its names in the files and in the model, and those of its classes."""

    names: list[str]
    classes: list[str]


class Reader(ABC):
    """Checks the settings when it is made, before any weights are downloaded."""

    marks: tuple[str, ...] = ()  # the suffixes of the tensors that only a quantised layer has
    others: tuple[str, ...] = ()  # and those of its other tensors, apart from the bias
    exclusions: tuple[str, ...] = ()  # the settings that list layers which are not quantised
    orients_experts = False  # whether stacked experts are [E,N,K] even where their class holds [E,K,N]

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._excluded = set(settings.strings(*self.exclusions))

    def layers(self, tensors: Tensors) -> list[Layer]:
        prefixes = [name.removesuffix(mark) for name in tensors.lazy for mark in self.marks if name.endswith(mark)]
        suffixes = self.marks + self.others
        return [
            Layer(prefix, self.key_of(prefix), [prefix + x for x in suffixes if prefix + x in tensors])
            for prefix in dict.fromkeys(prefixes)
        ]

    def file_names(self) -> list[str]:
        """What the maker may call the file of weights, besides transformers' own names."""
        return []

    def key_of(self, prefix: str) -> str:
        return f"{prefix}.weight"

    def check_included(self, layer: Layer) -> None:
        """Each maker matches patterns in its own way, and lists are often incomplete, so only whole names count."""
        if layer.name in self._excluded:
            self.settings.fail(f"{layer.name} is quantised in the files", *self.exclusions)

    @abstractmethod
    def read(self, tensors: Tensors, prefix: str, place: Place) -> Matrix | PackedWeight: ...
