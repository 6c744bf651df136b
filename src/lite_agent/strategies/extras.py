"""Saying which extra to install, where a package is missing."""

from __future__ import annotations

from importlib.util import find_spec

from lite_agent.core import ConfigError


class MissingExtraError(ConfigError, ImportError):
    """Also an `ImportError`, as it is raised by the import of an integration."""


def require_extra(extra: str, *modules: str) -> None:
    """Raise `ConfigError` unless an extra's modules are installed."""
    if missing := [it for it in modules if find_spec(it) is None]:
        raise MissingExtraError(
            f"This needs {', '.join(missing)}: install lite-agent's `{extra}` extra "
            f'(in a checkout: pip install ".[{extra}]").'
        )
