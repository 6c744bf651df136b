"""What the file operations give."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Position:
    """A place in a text. Both numbers count from 1."""

    line: int
    column: int = 1


@dataclass(frozen=True, slots=True)
class Page:
    """A part of a text file, with `\\n` for every line end."""

    text: str
    start: Position
    next: Position | None
    """Where the next page starts, if there is one."""
    guessed: bool
    """It is not UTF-8, and was taken for Windows-1252."""


@dataclass(frozen=True, slots=True)
class Stat:
    """What is at a path. `modified` is in Unix time."""

    path: str
    kind: Literal["file", "folder", "link", "other"]
    size: int
    mode: int
    modified: float


@dataclass(frozen=True, slots=True)
class Match:
    """A line that matches. Of a long line, `text` is the part around the match, between `…`."""

    path: str
    line: int
    text: str


@dataclass(frozen=True, slots=True)
class Found(Generic[T]):
    """The first results of a search, in the order of their paths."""

    items: list[T]
    more: bool
