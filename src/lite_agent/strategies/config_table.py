"""Validating the files that people write, with errors that name the file and the key."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from lite_agent.core import ConfigError


class Table(BaseModel):
    """A TOML table or a JSON object. Keys may be in any letter case, and no value is converted."""

    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)

    @classmethod
    def of_file(cls, file: Path, document: object) -> Self:
        """Validate a parsed file, or raise `ConfigError` for its first fault."""
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            fault = error.errors()[0]
        steps = (f"[{it}]" if isinstance(it, int) else f".{it}" for it in fault["loc"])
        key = "".join(steps).removeprefix(".")
        if fault["type"] == "missing":
            problem = f"{key} is missing"
        elif fault["type"] == "value_error":
            problem = f"{key}: {fault['ctx']['error']}".removeprefix(": ")
        else:
            wanted = fault["msg"].partition(" ")[2]  # as in "Input should be a valid list"
            problem = f"{key} {wanted}, not {fault['input']!r:.80}"
        raise ConfigError(f"{file}: {problem}.")

    @model_validator(mode="before")
    @classmethod
    def _with_known_keys(cls, value: object) -> dict[str, Any]:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        if not isinstance(value, dict):
            raise ValueError(f"it must be an object or a table, with {', '.join(known)}")
        table: dict[str, Any] = {}
        for key, item in value.items():
            if key.lower() not in known:
                raise ValueError(f"unknown key {key!r:.80}; the keys are {', '.join(known)}")
            if key.lower() in table:
                raise ValueError(f"the key {key!r} is given twice")
            table[key.lower()] = item
        return table
