"""Telling what an object can do."""

from __future__ import annotations


def offers(strategy: object, *methods: str) -> bool:
    """Whether a strategy has these methods. An attribute that only shares the name is not one."""
    return all(callable(getattr(strategy, name, None)) for name in methods)
