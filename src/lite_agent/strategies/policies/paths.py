"""`file_path` patterns: an allow needs the real path, and a guard matches any of its names.

A pattern is an anchor and segments; `path_names` explains anchors and links. A guard with no slash,
or with a leading `**/`, *floats*: it holds at any depth, and goes by the names that start with `*`.
"""

from __future__ import annotations

import os
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import takewhile
from typing import Any

from lite_agent.core import ConfigError, ToolContext
from lite_agent.strategies.policies.conditions import literal_prefix
from lite_agent.strategies.policies.parts import Effect, Match
from lite_agent.strategies.policies.path_names import Names, fold, resolve
from lite_agent.strategies.policies.path_readings import (
    PathInterpretation,
    Splitter,
    absolute,
    keys_of,
    splitter_for,
)


class PathPattern:
    """A glob for paths: `*`, `?` and `[...]` within a name, and `**` for any number of names."""

    def __init__(self, text: str, argument_path: str, root: object = None) -> None:
        if root is not None and not isinstance(root, str | os.PathLike):
            raise ConfigError(f"file_path: root is the path of a folder, not {root!r}.")
        folder = None if root is None else os.path.abspath(os.path.expanduser(root))
        self.splitter = splitter_for(argument_path, folder)
        anchor, segments = _read(text)
        literal = list(takewhile(lambda it: literal_prefix(it) == it, segments))
        tree = self.splitter.anchors
        for segment in (anchor, *literal):
            tree = tree.setdefault(segment, {})
        # `_strict` are the globs of an allow, and `_wide` those of a guard, which covers all below.
        self._literal = "/".join([anchor, *literal, ""])
        self._strict = [*anchor.split("/"), *segments]
        self._wide = [*map(fold, self._strict), "**"]
        # The one place that it guards as a whole, whether or not that exists yet.
        whole = segments[len(literal) :] in ([], ["**"])
        self._place = fold(self._literal) if whole else ""
        self.prefix = literal_prefix(fold("/".join([*self._strict, ""])))
        self._start = self.prefix.removesuffix("/")
        is_bare_name = "/" not in text.rstrip("/") and text[0] != "~" and anchor == "." and segments
        if is_bare_name or text.startswith("**/"):
            self._wide[:1] = ["*", "**"]
            self._start, self._place = "*", ""
            self.prefix = _floating_prefix(next((fold(it) for it in segments if it != "**"), "*"))

    def matches(self, part: PathInterpretation, effect: Effect, /) -> Match:
        """Whether a rule of this effect applies to the path."""
        if effect == "allow":
            return None if part.real is None else self._allows(part)
        if any(map(self.guards, part.wide)):
            return True
        if part.real is None:
            return None
        return part.is_searched and self._lies_in(part)

    def _allows(self, part: PathInterpretation) -> bool:
        """Only by the links that this pattern names: those of other patterns must not widen it."""
        return any(
            self._literal.startswith(f"{link}/") and _fits(self._strict, name)
            for link, name in part.strict
        )

    def guards(self, name: str) -> bool:
        """Whether a folded name is one that the pattern matches, or is below one."""
        return name.startswith(self._start) and _fits(self._wide, name)

    def _lies_in(self, folder: PathInterpretation) -> Match:
        """Whether a folder holds something that the pattern guards; None if it cannot be told."""
        if self._place and not folder.levels and self._place.startswith(folder.enclosed):
            return True
        entries, complete = folder.contents
        for index in range(bisect_left(entries, (self.prefix, "")), len(entries)):
            key, name = entries[index]
            if not key.startswith(self.prefix):
                break
            if self.guards(name):
                return True
        return False if complete else None


def _read(text: str) -> tuple[str, list[str]]:
    """A pattern's anchor and its segments, or `ConfigError`."""
    if "\0" in text or re.search(r"\{.*,.*\}|[*?].*/\.\.(/|$)", text):
        raise ConfigError(
            f"file_path: {text!r} has a NUL, a `{{a,b}}` list, or `..` after a wildcard. "
            "Write a rule for each place."
        )
    path = os.path.normpath(os.path.expanduser(text) + ("**" if text.endswith("/") else ""))
    segments = [it for it in path.split("/") if it not in ("", ".")]
    ups = segments.count("..")
    anchor = "" if path.startswith("/") else ("/".join(segments[:ups]) or ".")
    return anchor, segments[ups:]


def _floating_prefix(segment: str) -> str:
    """What the key of a match starts with: the segment's literal start, or else its extension."""
    if literal_prefix(segment):
        return "*/" + literal_prefix(f"{segment}/")
    extension = re.search(r"\.[^.*?\[\]]+$", segment)
    return f"*{extension[0]}/" if extension else ""


def _fits(globs: Sequence[str], name: str) -> bool:
    segments = name.split("/")
    reached: Sequence[int] = [0]  # how many segments the globs so far can have taken
    for glob in globs:
        if glob == "**":
            reached = range(reached[0], len(segments) + 1)
            continue
        reached = [
            at + 1
            for at in reached
            if at < len(segments)
            and (glob == segments[at] or (segments[at] != ".." and fnmatchcase(segments[at], glob)))
        ]
        if not reached:
            return False
    return reached[-1] == len(segments)


def any_matches(
    ctx: ToolContext[Any], patterns: Iterable[PathPattern]
) -> Callable[[str], bool] | None:
    """A test of whether any of the guards covers a path; None if there are no guards.

    It remembers the folders that it has resolved, so make one for each search.
    """
    groups: dict[Splitter, list[PathPattern]] = {}
    for pattern in patterns:
        groups.setdefault(pattern.splitter, []).append(pattern)
    tests = [_test(splitter.names(ctx), group) for splitter, group in groups.items()]
    return (lambda path: any(test(path) for test in tests)) if tests else None


def _test(names: Names, patterns: Sequence[PathPattern]) -> Callable[[str], bool]:
    tables: dict[int, dict[str, list[PathPattern]]] = {}  # by a prefix's length, then the prefix
    for pattern in patterns:
        tables.setdefault(len(pattern.prefix), {}).setdefault(pattern.prefix, []).append(pattern)

    @lru_cache(1024)
    def forms_of(folder: str) -> list[str]:
        return [absolute(folder, names.root), *resolve(folder, names.root)]

    def test(path: str) -> bool:
        folder, name = os.path.split(path)
        try:
            folders = forms_of(folder)
            forms = [f"{it.rstrip('/')}/{name}" for it in folders] + resolve(name, folders[-1])
        except (OSError, ValueError):
            return True
        wide = names.wide(dict.fromkeys(forms))
        candidates = {
            pattern
            for key in keys_of(wide)
            for size, table in tables.items()
            for pattern in table.get(key[:size], ())
        }
        return any(pattern.guards(it) for pattern in candidates for it in wide)

    return test
