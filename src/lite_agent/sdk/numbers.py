"""Checking the numbers that constructors take. A fault is a `ConfigError` with the keyword."""

from __future__ import annotations

from math import isfinite

from lite_agent.core import ConfigError
from lite_agent.strategies.options import require_count


def require_counts(least: int, **counts: object) -> None:
    """Each is a whole number, of `least` or more."""
    for name, count in counts.items():
        require_count(name, count, least)


def require_seconds(**durations: object) -> None:
    """Each is a finite number above 0."""
    for name, seconds in durations.items():
        if not (isinstance(seconds, int | float) and isfinite(seconds) and seconds > 0):
            raise ConfigError(f"{name} is a number of seconds above 0, not {seconds!r}.")
