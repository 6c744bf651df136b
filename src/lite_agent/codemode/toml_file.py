"""Reading the TOML files that people write. A fault is a `ConfigError` that names its place."""

from __future__ import annotations

import tomllib
from pathlib import Path
from typing import Any, TypeVar

from lite_agent.core import ConfigError
from lite_agent.strategies.config_table import Table
from lite_agent.strategies.policies.rule_file import read_bytes
from lite_agent.strategies.text import decode_exactly

T = TypeVar("T", bound=Table)


def read_toml(file: Path, version: int, table: type[T]) -> T:
    """A file's top table. Its version is checked first, as a later one may have other keys."""
    document = _parsed(file)
    found = next((it for key, it in document.items() if key.lower() == "version"), None)
    if found is None:
        raise ConfigError(f"{file}: version is missing. Begin with `version = {version}`.")
    if type(found) is not int or found != version:
        raise ConfigError(f"{file}: this release reads `version = {version}`, not {found!r}.")
    return table.of_file(file, document)


def _parsed(file: Path) -> dict[str, Any]:
    data = read_bytes(file)
    try:
        return tomllib.loads(decode_exactly(data))
    except RecursionError as error:
        raise ConfigError(f"{file}: it nests too deeply.") from error
    except ValueError as error:
        raise ConfigError(f"{file}: {error}.") from error
