"""A project's configuration: model presets, and the gateway's allow-list."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from lite_agent.codemode.gateway.paths import checked_patterns
from lite_agent.codemode.toml_file import checked_table, read_toml
from lite_agent.core import ConfigError, ModelProvider
from lite_agent.strategies import resolve_model
from lite_agent.strategies.home import PROJECT_FOLDER

__all__ = ["Config", "load_config"]

VERSION = 1
FILE = f"{PROJECT_FOLDER}/config.toml"
PRESETS = ("fast", "balanced", "capable", "vision")


@dataclass(frozen=True, slots=True)
class Config:
    """What a configuration file says."""

    models: Mapping[str, ModelProvider | str]
    """By preset. It fits `models=` of `create_agent`, and each value fits `Agent`."""
    gateway_allow: tuple[str, ...]


def load_config(path: str | os.PathLike[str] = ".") -> Config:
    """Read a file, or a project's `.lite-agent/config.toml`. A fault is a `ConfigError`."""
    file = Path(path).expanduser()
    file = file / FILE if file.is_dir() else file
    if not file.exists():
        raise ConfigError(f"{file} does not exist. `lite-agent init` writes one.")
    top = read_toml(file, VERSION, ("models", "gateway"))
    models = checked_table(top.get("models", {}), PRESETS, f"{file}: models")
    gateway = checked_table(top.get("gateway", {}), ("allow",), f"{file}: gateway")
    allow = gateway.get("allow", [])
    if not isinstance(allow, list):
        raise ConfigError(f'{file}: gateway.allow takes a list of paths, such as ["crm.*"].')
    presets = {name: _preset(it, f"{file}: models.{name}") for name, it in models.items()}
    return Config(_Models(presets), checked_patterns(allow, f"{file}: gateway.allow"))


@dataclass(frozen=True, slots=True)
class _Preset:
    place: str
    model: str
    base_url: str | None = None
    key_variable: str | None = None

    def build(self) -> ModelProvider | str:
        if not (self.base_url or self.key_variable):
            return self.model
        key = os.environ.get(self.key_variable) if self.key_variable else None
        if self.key_variable and not key:
            raise ConfigError(f"{self.place}: the variable that key_variable names is not set.")
        try:
            return resolve_model(self.model, base_url=self.base_url, api_key=key)
        except ConfigError as error:
            raise ConfigError(f"{self.place}: {error}") from error


def _preset(value: object, place: str) -> _Preset:
    given = {"model": value} if isinstance(value, str) else value
    fields = checked_table(given, ("model", "base_url", "key_variable"), place)
    for name, text in fields.items():
        if not isinstance(text, str) or not text.strip():
            raise ConfigError(f"{place}: {name} takes a string that is not empty.")
    if not re.fullmatch(r"\s*[^\s:]+\s*:\s*\S.*", fields.get("model", "")):
        raise ConfigError(f'{place} needs a model of the form "provider:model".')
    return _Preset(place, **{name: text.strip() for name, text in fields.items()})


class _Models(Mapping[str, ModelProvider | str]):
    """Builds a preset when it is asked for, so that one which is not used needs no key."""

    def __init__(self, presets: dict[str, _Preset]) -> None:
        self._presets = presets

    def __getitem__(self, name: str) -> ModelProvider | str:
        return self._presets[name].build()

    def __contains__(self, name: object) -> bool:
        return name in self._presets

    def __iter__(self) -> Iterator[str]:
        return iter(self._presets)

    def __len__(self) -> int:
        return len(self._presets)

    def __repr__(self) -> str:
        return repr({name: it.model for name, it in self._presets.items()})
