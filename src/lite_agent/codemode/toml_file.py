"""Reading the TOML files that people write. A fault is a `ConfigError` that names its place."""

from __future__ import annotations

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lite_agent.core import ConfigError
from lite_agent.strategies.policies.rule_file import read_bytes
from lite_agent.strategies.text import decode_exactly


def read_toml(file: Path, version: int, known: Sequence[str]) -> dict[str, Any]:
    """A file's top table. Its version is checked first, as a later one may have other keys."""
    document = _parsed(file)
    found = next((it for key, it in document.items() if key.lower() == "version"), None)
    if found is None:
        raise ConfigError(f"{file}: version is missing. Begin with `version = {version}`.")
    if type(found) is not int or found != version:
        raise ConfigError(f"{file}: this release reads `version = {version}`, not {found!r}.")
    return checked_table(document, ("version", *known), f"{file}")


def _parsed(file: Path) -> dict[str, Any]:
    data = read_bytes(file)
    try:
        return tomllib.loads(decode_exactly(data))
    except RecursionError as error:
        raise ConfigError(f"{file}: it nests too deeply.") from error
    except ValueError as error:
        raise ConfigError(f"{file}: {error}.") from error


def checked_table(value: object, known: Sequence[str], place: str) -> dict[str, Any]:
    """A table with its keys in lower case, all of them `known`."""
    if not isinstance(value, dict):
        raise ConfigError(f"{place} is a table, with {', '.join(known)}.")
    table: dict[str, Any] = {}
    for key, item in value.items():
        if key.lower() not in known:
            raise ConfigError(f"{place}: {key!r} is not one of {', '.join(known)}.")
        if key.lower() in table:
            raise ConfigError(f"{place}: {key!r} is given twice.")
        table[key.lower()] = item
    return table
