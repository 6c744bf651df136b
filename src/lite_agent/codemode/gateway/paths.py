"""Paths, and the wildcard patterns that allow and route them. No I/O."""

from __future__ import annotations

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from lite_agent.codemode.gateway.service import GatewayError
from lite_agent.core import ConfigError

MAX_LENGTH = 200

# No empty word and no escape, so that a service cannot be led elsewhere by `..` or `%2e`.
_PATH = re.compile(r"[\w-]+([./:][\w-]+)*", re.ASCII)


def checked_path(path: object) -> str:
    """The path, or `GatewayError`."""
    if isinstance(path, str) and len(path) <= MAX_LENGTH and _PATH.fullmatch(path):
        return path
    raise GatewayError(
        f"A path is words joined by . / or :, such as crm.lookup, in {MAX_LENGTH} characters.",
        "bad_request",
    )


def checked_patterns(patterns: object, place: str) -> tuple[str, ...]:
    """A list of paths in which `*` stands for any text, or `ConfigError`."""
    if isinstance(patterns, str) or not isinstance(patterns, Iterable):
        raise ConfigError(f'{place} takes a list of paths, such as ["crm.*"]; not {patterns!r}.')
    listed = tuple(patterns)
    for pattern in listed:
        if not isinstance(pattern, str) or not _PATH.fullmatch(pattern.replace("*", "x")):
            raise ConfigError(f"{place}: {pattern!r} is no path, as crm.lookup and crm.* are.")
    return listed


def covered(path: str, patterns: Iterable[str]) -> bool:
    """Whether any of the patterns matches the whole path."""
    return any(fnmatchcase(path, pattern) for pattern in patterns)


def best_match(path: str, patterns: Iterable[str]) -> str | None:
    """The path itself, or else the matching pattern that spells out the most."""
    matching = (it for it in patterns if fnmatchcase(path, it))
    return max(matching, key=lambda it: (it == path, len(it.replace("*", ""))), default=None)
