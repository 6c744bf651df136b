"""A package whose parts are imported when they are asked for, so that nobody pays for them all."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module


def on_first_use(package: str, parts: Mapping[str, Sequence[str]]) -> Callable[[str], object]:
    """A module's `__getattr__`, from the names that each of its submodules has."""

    def __getattr__(name: str) -> object:
        for part, names in parts.items():
            if name in names:
                value = getattr(import_module(f"{package}.{part}"), name)
                setattr(sys.modules[package], name, value)
                return value
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return __getattr__
