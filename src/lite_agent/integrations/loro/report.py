"""What a merge tells its caller."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from lite_agent.core import LiteAgentError


class MergeError(LiteAgentError):
    """What was given to `merge` is no export that can be read. Nothing was changed."""


@dataclass(frozen=True, slots=True)
class Conflict:
    """A choice that a merge had to make. `name` is a file's path, or a task's id."""

    kind: Literal["lines", "deleted", "versions", "folder", "task", "cycle"]
    name: str
    message: str


@dataclass(frozen=True, slots=True)
class Skipped:
    """A path that was not read, or not written. It is tried again the next time."""

    name: str
    reason: str


@dataclass(frozen=True, slots=True)
class Report:
    """The paths that were written or deleted, the choices made, and what was left alone."""

    changed: tuple[str, ...] = ()
    conflicts: tuple[Conflict, ...] = ()
    skipped: tuple[Skipped, ...] = ()
