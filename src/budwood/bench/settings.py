"""What the user types for `--set` and `--class-order`."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from inspect import signature
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, TypeAdapter, ValidationError

from budwood.baselines.base import Needs
from budwood.bench.protocols import BY_NAME, SHUFFLED, BaseProtocol, Order
from budwood.errors import BudwoodError
from budwood.wording import cause, listed

OF_PROTOCOL = {
    "learning_rate": PositiveFloat,
    "batch_size": PositiveInt,
    "memory_size": NonNegativeInt,
    "epochs": PositiveInt,
}
GIVEN_BY_THE_RUNNER = ("backbone", "generator", "base", "seed")


def keywords(kind: type) -> dict[str, Any]:
    """A method's own settings, each with its annotation."""
    return {
        name: Any if isinstance(p.annotation, str) or p.annotation is p.empty else p.annotation
        for name, p in signature(kind).parameters.items()
        if name not in GIVEN_BY_THE_RUNNER and p.default is not p.empty
    }


class Settings:
    """Each `[METHOD.]NAME=A,B` goes to the methods that take it, and must find one."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.values: dict[str, list[str]] = {}
        self.used: set[str] = set()
        self.choices: dict[str, None] = {}
        for text in texts:
            name, _, values = (part.strip() for part in text.partition("="))
            if not all(parts := [value.strip() for value in values.split(",")]):
                raise BudwoodError(f"Write a setting as NAME=VALUE or NAME=A,B, not '{text}'.")
            self.values.setdefault(name, []).extend(parts)

    def sweep(
        self, method: str, kind: type, needs: Needs, protocol: BaseProtocol
    ) -> Iterator[dict[str, Any]]:
        """Every combination of the values that are for this method."""
        types = {n: t for n, t in OF_PROTOCOL.items() if hasattr(protocol, n)} | keywords(kind)
        if not needs.stored_images:
            types.pop("memory_size", None)
        self.choices |= dict.fromkeys(types)
        grid = {}
        for key in sorted(self.values, key=lambda key: "." in key):  # A method's own comes last.
            owner, _, name = key.replace("_", "-").rpartition(".")
            name = name.replace("-", "_")
            owners = "", *(n.replace("_", "-") for n in (method, method.rpartition(":")[2]))
            if owner in owners and name in types:
                self.used.add(key)
                grid[name] = dict.fromkeys(_value(key, v, types[name]) for v in self.values[key])
        grid = dict(sorted(grid.items()))
        return (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))

    def require_all_used(self) -> None:
        if unused := [key for key in self.values if key not in self.used]:
            raise BudwoodError(
                f"No method here takes {listed(unused)}. Choose from: {', '.join(self.choices)}."
            )


def spelled(settings: Mapping[str, Any]) -> list[str]:
    return [f"{name}={f'{v:g}' if isinstance(v, float) else v}" for name, v in settings.items()]


def _value(name: str, text: str, annotation: Any) -> Any:
    value: Any = {"true": True, "false": False, "none": None}.get(text.lower(), text)
    for number in (float, int):
        with suppress(ValueError):
            value = number(text)
    try:
        if isinstance(value, float) and not math.isfinite(value):
            raise BudwoodError(f"{name} cannot be '{text}'. It should be finite.")
        adapter = TypeAdapter(annotation, config={"arbitrary_types_allowed": True})
        return adapter.validate_python(text if annotation is str else value)
    except ValidationError as error:
        raise BudwoodError(f"{name} cannot be '{text}'. {error.errors()[0]['msg']}.") from error


def class_order(text: str) -> Order:
    """Names or numbers, typed or in a file: between commas, one to a line, or as a JSON list."""
    if text in (SHUFFLED, BY_NAME):
        return text
    try:
        if "," not in text:
            text = Path(text).expanduser().read_text(encoding="utf-8-sig").strip()
        separator = "\n" if "\n" in text else ","
        names = json.loads(text) if text.startswith("[") else text.split(separator)
    except (OSError, ValueError) as error:
        raise BudwoodError(
            f"The class order cannot be read: {cause(error)}. "
            f"Give {SHUFFLED}, {BY_NAME}, the classes between commas, or a file of them."
        ) from error
    return tuple(filter(None, (str(name).strip() for name in names)))
