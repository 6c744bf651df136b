"""Reading a rule file. Whatever is not understood is an error that names its place."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from lite_agent.core import ConfigError, jsonable
from lite_agent.strategies.policies.rule import Rule

VERSION = 1
MAX_BYTES = 16 * 2**20

_RULE_KEYS = ("id", "description", "tool", "when", "effect")


def read_bytes(path: Path) -> bytes:
    """A rule file's content, or `ConfigError`."""
    try:
        if not path.is_file():
            raise ConfigError(f"{path}: it is not a file.")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: it cannot be read: {error.strerror}.") from error
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path}: it is larger than {MAX_BYTES // 2**20} MiB.")
    return data


def parse_json(data: bytes, path: Path) -> Any:
    """JSON in any of its encodings, with no key given twice."""
    try:
        return jsonable(json.loads(data, object_pairs_hook=without_repeats))
    except json.JSONDecodeError as error:
        place = f"{path}:{error.lineno}:{error.colno}"
        raise ConfigError(f"{place}: it is not valid JSON ({error.msg}).") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path}: byte {error.start} is not UTF-8.") from error
    except RecursionError as error:
        raise ConfigError(f"{path}: it nests too deeply.") from error
    except ValueError as error:
        raise ConfigError(f"{path}: {error}.") from error


def parse_rules(document: Any, path: Path, layer: str) -> list[Rule]:
    """The rules of a parsed file. Their ids begin with the layer's name."""
    top = _fields(document, ("version", "rules", "$schema"), f"{path}")
    version = top.get("version")
    if version != VERSION or isinstance(version, bool):
        raise ConfigError(
            f"{path}: version: this release of lite-agent reads version {VERSION}, not {version!r}."
        )
    if not isinstance(top.get("rules"), list):
        raise ConfigError(f"{path}: rules: it takes a list.")
    rules = []
    for index, item in enumerate(top["rules"]):
        place = f"{path}: rules[{index}]"
        fields = _fields(item, _RULE_KEYS, place)
        id, about = fields.get("id") or f"rules[{index}]", fields.get("description") or ""
        if not isinstance(id, str) or not isinstance(about, str):
            raise ConfigError(f"{place}: id and description take text.")
        effect: Any = fields.get("effect")
        effect = effect.strip().lower() if isinstance(effect, str) else effect
        try:
            tool, when = fields.get("tool", "*"), fields.get("when")
            rules.append(Rule(effect, tool, when, id=f"{layer}:{id}", description=about))
        except ConfigError as error:
            raise ConfigError(f"{place}.{error}") from error
    return rules


def _fields(value: Any, known: tuple[str, ...], place: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ConfigError(f"{place}: it must be an object with {', '.join(known)}.")
    fields = {key.lower(): item for key, item in value.items()}
    if len(fields) < len(value):
        raise ConfigError(f"{place}: a key is given twice, in different letter case.")
    if unknown := [key for key in value if key.lower() not in known]:
        raise ConfigError(f"{place}: unknown key {unknown[0]!r}; the keys are {', '.join(known)}.")
    return fields


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook`: left alone, `json` keeps the last of two equal keys."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key[:80]!r} is given twice in one object")
        found[key] = value
    return found
