"""The `redact_` options of audit logs and recordings, checked."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from lite_agent.core import ConfigError
from lite_agent.foundation.redaction import Redactor


def redactor_for(
    *,
    keys: Iterable[str] = (),
    values: Iterable[str] = (),
    patterns: Iterable[str | re.Pattern[str]] = (),
) -> Redactor:
    """A redactor that also hides these, or `ConfigError`."""
    names = _texts("redact_keys", keys)
    if not all(any(map(str.isalnum, name)) for name in names):
        raise ConfigError("Each of redact_keys= needs a letter or a digit.")
    compiled = [_compiled(it) for it in _listed("redact_patterns", patterns)]
    return Redactor(names, _texts("redact_values", values), compiled)


def _listed(option: str, items: Iterable[Any]) -> list[Any]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise ConfigError(f"{option}= takes a list, not a {type(items).__name__}.")
    return list(items)


def _texts(option: str, items: Iterable[str]) -> list[str]:
    listed = _listed(option, items)
    if not all(isinstance(item, str) and item.strip() for item in listed):
        raise ConfigError(f"Each of {option}= is a string that is not blank.")
    return [item.strip() for item in listed]


def _compiled(pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern)
        compiled.search("")
    except (re.error, TypeError) as error:
        raise ConfigError(f"{pattern!r} in redact_patterns= cannot be used: {error}.") from error
    return compiled
