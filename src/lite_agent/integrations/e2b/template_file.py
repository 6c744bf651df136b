"""Reading a template file."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from lite_agent.codemode.toml_file import read_toml
from lite_agent.core import ConfigError
from lite_agent.strategies.config_table import Table
from lite_agent.strategies.home import PROJECT_FOLDER

VERSION = 1
FILE = f"{PROJECT_FOLDER}/template.toml"


def _text(value: str) -> str:
    if not value.strip() or "\0" in value:
        raise ValueError(f"it takes text that is not empty and has no NUL, not {value!r}")
    return value.strip()


def _name(value: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", value.lower()):
        raise ValueError(f"it takes ASCII letters, digits, - and _; not {value!r}")
    return value.lower()


def _package(value: str) -> str:
    if value.startswith("-") or not value.isprintable():
        raise ValueError(f"{value!r} is no package. For options, use `setup`")
    return value


def _named_tables(value: object) -> object:
    if not isinstance(value, dict):
        raise ValueError("write each service as a table, such as [services.web]")
    return value


_Text = Annotated[str, AfterValidator(_text)]
_Packages = Annotated[list[Annotated[_Text, AfterValidator(_package)]], Field(default_factory=list)]


class Service(Table):
    """A command that runs in every sandbox. It is ready when `port` listens and `ready` passes."""

    command: _Text
    port: int | None = Field(None, ge=1, le=65535)
    ready: _Text | None = None


class Recipe(Table):
    """What a template file says."""

    version: int
    name: Annotated[_Text, AfterValidator(_name)]
    image: _Text = "e2bdev/base"
    cpus: int = Field(2, ge=1, le=1024)
    memory_mb: int = Field(2048, ge=1, le=2**22)
    browser: bool = False
    apt: _Packages
    pip: _Packages
    npm: _Packages
    setup: list[_Text] = Field(default_factory=list)
    services: Annotated[dict[str, Service], BeforeValidator(_named_tables)] = Field(
        default_factory=dict
    )


def read_recipe(path: Path) -> Recipe:
    """Read a file, or a project's. A fault is a `ConfigError`."""
    file = path / FILE if path.is_dir() else path
    if not file.exists():
        raise ConfigError(f'{file} does not exist. Begin it with version = 1 and name = "...".')
    return read_toml(file, VERSION, Recipe)
