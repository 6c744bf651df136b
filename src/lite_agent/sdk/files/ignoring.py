"""Ignore files: `.ignore` outranks `.gitignore`, a deeper file its parents, a line those above."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from lite_agent.sdk.files import disk
from lite_agent.sdk.files.errors import FileError
from lite_agent.sdk.files.patterns import compile_glob

NAMES = (".rgignore", ".ignore", ".gitignore")
"""From the highest rank down."""

_MAX_SIZE = 1 << 20


@dataclass(frozen=True, slots=True)
class _Line:
    matches: Callable[[str], bool]
    literal: str
    """Text that any match holds. Looking for it is much quicker than matching."""
    ignores: bool
    anchored: bool
    folders_only: bool


@dataclass(frozen=True, slots=True)
class _File:
    rank: int
    prefix: str
    lines: tuple[_Line, ...]


@dataclass(frozen=True, slots=True)
class Ignores:
    """The ignore files that bear on a folder's entries, the decisive one first."""

    root: str
    files: tuple[_File, ...] = ()

    @classmethod
    def above(cls, root: str, folder: str) -> Ignores:
        """Those in the folders above this one. Nothing outside the workspace counts."""
        ignores = cls(root, (_File(len(NAMES), "", _read(root, ".git/info/exclude")),))
        segments = folder.split("/") if folder else []
        for depth in range(len(segments)):
            ignores = ignores.entering("/".join(segments[:depth]))
        return ignores

    def entering(self, folder: str) -> Ignores:
        """With those of a folder added."""
        prefix = folder and f"{folder}/"
        found = [
            _File(rank, prefix, lines)
            for rank, name in enumerate(NAMES)
            if (lines := _read(self.root, prefix + name))
        ]
        return Ignores(self.root, tuple(sorted([*found, *self.files], key=lambda it: it.rank)))

    @property
    def outrank_git(self) -> bool:
        """Whether one of them could bring back what a deeper ignore file leaves out."""
        return any(
            not line.ignores for it in self.files if it.rank < len(NAMES) - 1 for line in it.lines
        )

    def cover(self, name: str, is_folder: bool) -> bool:
        """Whether an entry of the folder is ignored."""
        last = name.rpartition("/")[2]
        if last == ".git":
            return True
        for file in self.files:
            path = name[len(file.prefix) :]
            for line in file.lines:
                text = path if line.anchored else last
                applies = line.literal in text and (is_folder or not line.folders_only)
                if applies and line.matches(text):
                    return line.ignores
        return False


def _read(root: str, name: str) -> tuple[_Line, ...]:
    try:
        with disk.open_regular(root, name) as file:
            return _parse(file.read(_MAX_SIZE))
    except (OSError, FileError):
        return ()


@lru_cache(64)
def _parse(content: bytes) -> tuple[_Line, ...]:
    return tuple(_lines(content.decode("utf-8-sig", "surrogateescape")))[::-1]


def _lines(content: str) -> Iterator[_Line]:
    for written in content.split("\n"):
        line = written.rstrip()
        if line.endswith("\\"):  # it keeps one space
            line = written[: len(line) + 1]
        pattern = line.removeprefix("!").removesuffix("/")
        if line.startswith("#") or not pattern.strip("/"):
            continue
        try:
            matches = compile_glob(pattern.removeprefix("/"))
        except FileError:
            continue  # as git does with a line that it cannot read
        yield _Line(
            matches,
            _longest_literal(pattern),
            ignores=not line.startswith("!"),
            anchored="/" in pattern,
            folders_only=line.endswith("/"),
        )


def _longest_literal(pattern: str) -> str:
    before_choices = re.split(r"[\[{\\]", pattern)[0]
    return max(re.split(r"[*?/]", before_choices), key=len)
