"""`file_path` patterns: an allow needs the real path, and a guard matches any of its names."""

from __future__ import annotations

import os
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import Any
from weakref import WeakValueDictionary

from lite_agent.core import ConfigError, ToolCall, ToolContext
from lite_agent.strategies.policies.conditions import literal_prefix
from lite_agent.strategies.policies.parts import Effect, Match
from lite_agent.strategies.policies.path_arguments import Mention, contents, mentions
from lite_agent.strategies.policies.path_names import Names, Tree, fold, resolve

MAX_LENGTH = 100_000


class _Path:
    """One reading of a path in a call. `real` is None if it cannot be resolved."""

    def __init__(self, names: Names, mention: Mention, path: str, filtered: bool) -> None:
        self.text, self.levels, self._names = mention.path, mention.levels, names
        forms = [_absolute(path[:MAX_LENGTH].partition("\0")[0], names.root)]
        if mention.path.startswith("~"):  # not every tool expands it
            forms.append(_absolute(mention.path[:MAX_LENGTH], names.root))
        self.real: str | None = None
        if mention.readable and len(path) <= MAX_LENGTH and "\0" not in path:
            try:
                forms += resolve(path, names.root)
                self.real = forms[-1]
            except (OSError, ValueError):
                pass
        self.wide = names.wide(dict.fromkeys(forms))
        self.strict = [] if self.real is None else names.strict(self.real)
        self.is_searched = not filtered and self.real is not None and os.path.isdir(self.real)
        self.keys = None if self.real is None or self.is_searched else _keys(self.wide)

    @cached_property
    def enclosed(self) -> tuple[str, ...]:
        """The names that lead to this folder or into it."""
        return tuple(f"{it}/" for it in self.wide + self._names.leading_into(self.real or ""))

    @cached_property
    def contents(self) -> tuple[list[tuple[str, str]], bool]:
        """The keys and names of what is in this folder, sorted; and whether that is all."""
        forms, complete = contents(self.real or "", self.levels)
        names = self._names.wide(forms)
        return sorted((key, name) for name in names for key in _keys([name])), complete


def _absolute(path: str, root: str) -> str:
    return "/" + os.path.normpath(os.path.join(root, path)).lstrip("/")


def _keys(names: Iterable[str]) -> list[str]:
    """Anchored names as they are; of the others, each segment and its extension."""
    keys = []
    for name in names:
        if not name.startswith("*"):
            keys.append(f"{name}/")
            continue
        for segment in name.split("/")[1:]:
            keys.append(f"*/{segment}/")
            if "." in segment:
                keys.append(f"*.{segment.rpartition('.')[2]}/")
    return keys


class _Paths:
    """Finds a call's paths. The patterns for one argument and root share one."""

    def __init__(self, argument: str, root: str | None) -> None:
        self._argument, self._root = argument, root
        self.anchors: Tree = {}

    def names(self, ctx: ToolContext[Any]) -> Names:
        root = self._root or getattr(ctx.tool, "workdir", None) or "."
        return Names(os.path.abspath(os.path.expanduser(root)), self.anchors)

    def parts(self, ctx: ToolContext[Any], call: ToolCall, /) -> Sequence[_Path]:
        schema = getattr(ctx.tool, "schema", None)
        found = mentions(call.name, call.arguments, self._argument, schema)
        if not found:
            return ()
        names, filtered = self.names(ctx), getattr(ctx.tool, "filters_paths", False) is True
        # A tool with a folder of its own opens paths from there, wherever the patterns start.
        start = getattr(ctx.tool, "workdir", None) if self._root else None
        parts = []
        for mention in found:
            path = mention.path if "\0" in mention.path else os.path.expanduser(mention.path)
            if start:
                path = os.path.join(os.path.abspath(os.path.expanduser(start)), path)
            parts.append(part := _Path(names, mention, path, filtered))
            if ".." in path:  # after a symlink, it matters whether the tool tidies the path first
                tidied = _Path(names, mention, _absolute(path, names.given_root), filtered)
                parts += [tidied] if tidied.real != part.real else []
        return parts


_SPLITTERS: WeakValueDictionary[tuple[str, str | None], _Paths] = WeakValueDictionary()


class PathPattern:
    """A glob for paths: `*`, `?` and `[...]` within a name, and `**` for any number of names."""

    def __init__(self, text: str, argument_path: str, root: object = None) -> None:
        if root is not None and not isinstance(root, str | os.PathLike):
            raise ConfigError(f"file_path: root is the path of a folder, not {root!r}.")
        folder = None if root is None else os.path.abspath(os.path.expanduser(root))
        self.splitter = _SPLITTERS.setdefault(
            (argument_path, folder), _Paths(argument_path, folder)
        )
        anchor, segments = _read(text)
        literal = list(takewhile(lambda it: literal_prefix(it) == it, segments))
        tree = self.splitter.anchors
        for segment in (anchor, *literal):
            tree = tree.setdefault(segment, {})
        self._literal = "/".join([anchor, *literal, ""])
        self._strict = [*anchor.split("/"), *segments]
        self._wide = [*map(fold, self._strict), "**"]
        # The one place that it guards as a whole, whether or not that exists yet.
        whole = segments[len(literal) :] in ([], ["**"])
        self._place = fold(self._literal) if whole else ""
        self.prefix = literal_prefix(fold("/".join([*self._strict, ""])))
        self._start = self.prefix.removesuffix("/")
        bare = "/" not in text.rstrip("/") and text[0] != "~" and anchor == "." and segments
        if bare or text.startswith("**/"):
            self._wide[:1] = ["*", "**"]
            self._start, self._place = "*", ""
            self.prefix = _floating_prefix(next((fold(it) for it in segments if it != "**"), "*"))

    def matches(self, part: _Path, effect: Effect, /) -> Match:
        """Whether a rule of this effect applies to the path."""
        if effect == "allow":
            return None if part.real is None else self._allows(part)
        if any(map(self.guards, part.wide)):
            return True
        if part.real is None:
            return None
        return part.is_searched and self._lies_in(part)

    def _allows(self, part: _Path) -> bool:
        """Only by the links that this pattern names: those of other patterns must not widen it."""
        return any(
            self._literal.startswith(f"{link}/") and _fits(self._strict, name)
            for link, name in part.strict
        )

    def guards(self, name: str) -> bool:
        """Whether a folded name is one that the pattern matches, or is below one."""
        return name.startswith(self._start) and _fits(self._wide, name)

    def _lies_in(self, folder: _Path) -> Match:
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
    return "" if path.startswith("/") else "/".join(segments[:ups]) or ".", segments[ups:]


def _floating_prefix(segment: str) -> str:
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
    groups: dict[_Paths, list[PathPattern]] = {}
    for pattern in patterns:
        groups.setdefault(pattern.splitter, []).append(pattern)
    tests = [_test(splitter.names(ctx), group) for splitter, group in groups.items()]
    return (lambda path: any(test(path) for test in tests)) if tests else None


def _test(names: Names, patterns: Sequence[PathPattern]) -> Callable[[str], bool]:
    tables: dict[int, dict[str, list[PathPattern]]] = {}
    for pattern in patterns:
        tables.setdefault(len(pattern.prefix), {}).setdefault(pattern.prefix, []).append(pattern)

    @lru_cache(1024)
    def forms_of(folder: str) -> list[str]:
        return [_absolute(folder, names.root), *resolve(folder, names.root)]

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
            for key in _keys(wide)
            for size, table in tables.items()
            for pattern in table.get(key[:size], ())
        }
        return any(pattern.guards(it) for pattern in candidates for it in wide)

    return test
