"""A checkpoint's quantisation settings, with errors that name the file and the key."""

import json
import re
from collections.abc import Collection
from typing import Any, NoReturn, TypeVar

Value = TypeVar("Value")

_KINDS = {bool: "true or false", int: "an integer", str: "a string", list: "a list", dict: "an object"}


class Settings:
    """One or more JSON objects, each under its label. They may add to each other, but never differ.

    A setting may have several names. null is the same as absent, and keys and words may be in any letter case.
    """

    def __init__(self, objects: dict[str, Any]) -> None:
        for label, values in objects.items():
            if not isinstance(values, dict):
                raise ValueError(f"{label} is {_show(values)}, but it must be an object")
        self.objects: dict[str, dict[str, Any]] = objects

    def get(self, kind: type[Value], *names: str) -> Value | None:
        found = [(label, _normal(value, kind)) for label, value in self._all(names)]
        for label, value in found:
            if kind not in (type(value), object):
                raise ValueError(f"{label} is {_show(value)}, but it must be {_KINDS[kind]}")
            if value != found[0][1]:
                raise ValueError(f"{found[0][0]} is {_show(found[0][1])}, but {label} is {_show(value)}")
        return found[0][1] if found else None

    def choice(self, known: Collection[Value], *names: str, default: Value | None = None) -> Value:
        value = self.get(type(next(iter(known))), *names)
        value = default if value is None else value
        if value is None or value not in known:
            self.fail(f"raddle implements only {', '.join(map(_show, known))}", *names)
        return value

    def group_size(self, *names: str, default: int | None = None) -> int | None:
        """None for a whole row."""
        size = self.get(int, *names)
        size = default if size is None else size
        if size is None or (size < 1 and size != -1):
            self.fail("it must be positive, or -1 for a whole row", *names)
        return None if size == -1 else size

    def strings(self, *names: str) -> list[str]:
        """Those under all of the names."""
        for label, value in self._all(names):
            if not (isinstance(value, list) and all(isinstance(x, str) for x in value)):
                raise ValueError(f"{label} is {_show(value)}, but it must be a list of strings")
        return [x for _, value in self._all(names) for x in value]

    def child(self, name: str) -> "Settings":
        return Settings(dict(self._all((name,))))

    def children(self) -> dict[str, "Settings"]:
        """Each value by its key, in the last object's order, since transformers sorts the keys of config.json."""
        found: dict[str, dict[str, Any]] = {}
        for label, values in reversed(self.objects.items()):
            for key, value in values.items():
                found.setdefault(key, {})[f"{label}[{_show(key)}]"] = value
        return {key: Settings(objects) for key, objects in found.items()}

    def refuse(self, name: str, feature: str) -> None:
        """Fails if the setting is there, and is not empty or false."""
        for label, value in self._all((name,)):
            if value:
                raise ValueError(f"{label} is {_show(value)}, but raddle does not implement {feature}")

    def fail(self, rule: str, *names: str) -> NoReturn:
        for label, value in self._all(names):
            raise ValueError(f"{label} is {_show(value)}, but {rule}")
        raise ValueError(f"{next(iter(self.objects))}.{names[0]} is missing, but {rule}")

    def pattern(self, expression: str) -> re.Pattern[str]:
        try:
            return re.compile(expression)
        except re.error as error:
            label = next(iter(self.objects))
            raise ValueError(f"{label} has {_show(expression)}, which is no regular expression: {error}") from error

    def _all(self, names: tuple[str, ...]) -> list[tuple[str, Any]]:
        entries = ((label, key, value) for label, values in self.objects.items() for key, value in values.items())
        return [
            (f"{label}.{key}", value) for label, key, value in entries if key.lower() in names and value is not None
        ]


def _normal(value: Any, kind: type) -> Any:
    if kind is int and isinstance(value, float) and value.is_integer():
        return int(value)
    return value.lower() if isinstance(value, str) and kind in (str, object) else value


def _show(value: Any) -> str:
    shown = json.dumps(value, default=str)
    return shown if len(shown) <= 100 else f"{shown[:100]}..."
