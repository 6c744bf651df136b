"""Refusing an option that cannot work where it is given, and not at its first use."""

from __future__ import annotations

from lite_agent.core import ConfigError


def require_count(name: str, value: object, least: int = 0) -> None:
    """Refuse what is no whole number from `least` up."""
    if type(value) is not int or value < least:
        raise ConfigError(f"{name}= takes a whole number from {least} up, not {value!r}.")


def require_amount(name: str, value: object) -> None:
    """Refuse what is no `int` or `float` from 0 up."""
    if isinstance(value, bool) or not (isinstance(value, int | float) and value >= 0):
        raise ConfigError(f"{name}= takes an int or a float from 0 up, not {value!r}.")


def require_flag(name: str, value: object) -> None:
    """Refuse what is no `bool`. The text "false", as from the environment, would count as true."""
    if not isinstance(value, bool):
        raise ConfigError(f"{name}= is True or False, not {value!r}.")
