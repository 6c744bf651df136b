"""A package whose parts are imported when they are asked for, so that nobody pays for them all."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module


def on_first_use(package: str, parts: Mapping[str, Sequence[str]]) -> Callable[[str], object]:
    """A module's `__getattr__`, from the names that each of its submodules has."""

    module = sys.modules[package]
    known = {name for names in parts.values() for name in names}
    module.__dir__ = lambda: sorted({*vars(module), *known})  # type: ignore[method-assign]

    def __getattr__(name: str) -> object:
        for part, names in parts.items():
            if name in names:
                value = getattr(import_module(f"{package}.{part}"), name)
                setattr(module, name, value)
                return value
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return __getattr__
