"""Reading a template file."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lite_agent.codemode.toml_file import checked_table, read_toml
from lite_agent.core import ConfigError
from lite_agent.strategies.home import PROJECT_FOLDER

VERSION = 1
FILE = f"{PROJECT_FOLDER}/template.toml"

_LISTS = ("apt", "pip", "npm")
_KEYS = ("name", "image", "cpus", "memory_mb", "browser", *_LISTS, "setup", "services")


@dataclass(frozen=True, slots=True)
class Service:
    """A command that runs in every sandbox. It is ready when `port` listens and `ready` passes."""

    command: str
    port: int | None
    ready: str | None


@dataclass(frozen=True, slots=True)
class Recipe:
    """What a template file says."""

    name: str
    image: str
    cpus: int
    memory_mb: int
    browser: bool
    apt: list[str]
    pip: list[str]
    npm: list[str]
    setup: list[str]
    services: list[Service]


def read_recipe(path: Path) -> Recipe:
    """Read a file, or a project's. A fault is a `ConfigError`."""
    file = path / FILE if path.is_dir() else path
    if not file.exists():
        raise ConfigError(f'{file} does not exist. Begin it with version = 1 and name = "...".')
    top = read_toml(file, VERSION, _KEYS)
    name = _text(top.get("name"), f"{file}: name").lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name):
        raise ConfigError(f"{file}: name has ASCII letters, digits, - and _; not {name!r}.")
    if not isinstance(browser := top.get("browser", False), bool):
        raise ConfigError(f"{file}: browser is true or false, not {browser!r}.")
    if not isinstance(services := top.get("services", {}), dict):
        raise ConfigError(f"{file}: write each service as a table, such as [services.web].")
    apt, pip, npm = (_packages(top.get(it, []), f"{file}: {it}") for it in _LISTS)
    return Recipe(
        name=name,
        image=_text(top.get("image", "e2bdev/base"), f"{file}: image"),
        cpus=_count(top.get("cpus", 2), f"{file}: cpus", 1024),
        memory_mb=_count(top.get("memory_mb", 2048), f"{file}: memory_mb", 2**22),
        browser=browser,
        apt=apt,
        pip=pip,
        npm=npm,
        setup=_texts(top.get("setup", []), f"{file}: setup"),
        services=[_service(it, f"{file}: services.{key}") for key, it in services.items()],
    )


def _service(value: object, place: str) -> Service:
    table = checked_table(value, ("command", "port", "ready"), place)
    return Service(
        _text(table.get("command"), f"{place}.command"),
        _count(table["port"], f"{place}.port", 65535) if "port" in table else None,
        _text(table["ready"], f"{place}.ready") if "ready" in table else None,
    )


def _packages(value: object, place: str) -> list[str]:
    names = _texts(value, place)
    for name in names:
        if name.startswith("-") or not name.isprintable():
            raise ConfigError(f"{place}: {name!r} is no package. For options, use `setup`.")
    return names


def _texts(value: object, place: str) -> list[str]:
    if not isinstance(value, list):
        raise ConfigError(f'{place} is a list, such as ["a", "b"], not {value!r}.')
    return [_text(it, f"{place}, item {number},") for number, it in enumerate(value, 1)]


def _text(value: object, place: str) -> str:
    if value is None:
        raise ConfigError(f"{place} is missing.")
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ConfigError(f"{place} is text that is not empty and has no NUL, not {value!r}.")
    return value.strip()


def _count(value: Any, place: str, most: int) -> int:
    if type(value) is not int or not 0 < value <= most:
        raise ConfigError(f"{place} is a whole number from 1 to {most:,}, not {value!r}.")
    return value
