"""Finds a checkpoint's files, in a folder or on the hub."""

import json
import os
from pathlib import Path, PurePath
from typing import Any

from transformers.utils.hub import cached_file, cached_files, extract_commit_hash


class Source:
    """`hub` holds the hub's keywords. Every file comes from the commit that config.json came from."""

    def __init__(self, name: str, hub: dict[str, Any]) -> None:
        if os.path.isfile(name):
            raise NotADirectoryError(f"{name} is a file, but a checkpoint is a folder or a name on the hub")
        self.name, self.hub = name, hub
        config = cached_file(name, "config.json", **hub)
        if config is None:
            hint = "; for an adapter, load its base model and use peft" if self.find("adapter_config.json") else ""
            raise FileNotFoundError(f"{os.path.join(name, hub['subfolder'])} has no config.json{hint}")
        if not os.path.isdir(name):
            self.hub = hub | {"revision": extract_commit_hash(config, None) or hub["revision"]}

    def find(self, file: str) -> Path | None:
        found = cached_file(self.name, _inside(file), _raise_exceptions_for_missing_entries=False, **self.hub)
        return None if found is None else Path(found)

    def read_json(self, file: str) -> dict[str, Any] | None:
        path = self.find(file)
        return None if path is None else json_object(path.read_bytes(), str(path))

    def weight_files(self, names: list[str], variant: str | None) -> list[Path]:
        """The first of `names` that exists, or else its shards."""
        for name in names:
            whole, index = [_with_variant(x, variant) for x in (name, f"{name}.index.json")]
            if path := self.find(whole):
                return [path]
            if (contents := self.read_json(index)) is not None:
                return self._shards(index, contents.get("weight_map"))
        raise FileNotFoundError(f"{self.name} has no {_with_variant(names[0], variant)}, and no index of shards")

    def _shards(self, index: str, places: object) -> list[Path]:
        if not (isinstance(places, dict) and places and all(isinstance(x, str) for x in places.values())):
            raise ValueError(f"{index} must have a weight_map, from the tensors' names to those of their files")
        names = sorted({_inside(name) for name in places.values()})
        if os.path.isdir(self.name) and (absent := [name for name in names if self.find(name) is None]):
            raise FileNotFoundError(f"{self.name} lacks {', '.join(absent)}, which {index} lists")
        return [Path(path) for path in cached_files(self.name, names, **self.hub) or []]


def json_object(contents: bytes, label: str) -> dict[str, Any]:
    try:
        found = json.loads(contents)
    except ValueError as error:
        raise ValueError(f"{label} is not valid JSON: {error}") from error
    if not isinstance(found, dict):
        raise ValueError(f"{label} holds a {type(found).__name__}, but it must hold a JSON object")
    return found


def _inside(file: str) -> str:
    if PurePath(file).is_absolute() or ".." in PurePath(file).parts:
        raise ValueError(f"the checkpoint names the file {file}, which is outside its folder")
    return file


def _with_variant(file: str, variant: str | None) -> str:
    stem, _, extension = file.rpartition(".")
    return file if variant is None else f"{stem}.{variant}.{extension}"
