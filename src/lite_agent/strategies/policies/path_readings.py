"""A call's paths as the disk has them now: where each leads, and by which names it is known.

Invariants:
- A reading's `strict` names are those of its real path alone. Only they can allow it.
- Its `wide` names are those of every form that it takes on the way, folded. Guards go by them.
- What cannot be resolved has no real path, so nothing allows it, and a guard asks.
- A key begins with the `prefix` of each guard that can match it, which is how rules are indexed.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import islice
from typing import Any
from weakref import WeakValueDictionary

from lite_agent.core import ToolCall, ToolContext
from lite_agent.strategies.policies.path_arguments import PathArgument, mentions
from lite_agent.strategies.policies.path_names import Names, Tree, fold, resolve

MAX_LENGTH = 100_000
MAX_ENTRIES = 20_000


class PathInterpretation:
    """One reading of a path in a call. `real` is None if it cannot be resolved.

    A folder `is_searched` unless the tool leaves guarded paths out itself. `keys` is None where
    every rule must be tried.
    """

    def __init__(self, names: Names, mention: PathArgument, path: str, filtered: bool) -> None:
        self.text, self.levels, self._names = mention.path, mention.levels, names
        forms = [absolute(path[:MAX_LENGTH].partition("\0")[0], names.root)]
        if mention.path.startswith("~"):  # not every tool expands it
            forms.append(absolute(mention.path[:MAX_LENGTH], names.root))
        self.real: str | None = None
        if mention.readable and len(path) <= MAX_LENGTH and "\0" not in path:
            with suppress(OSError, ValueError):
                forms += resolve(path, names.root)
                self.real = forms[-1]
        self.wide = names.wide(dict.fromkeys(forms))
        self.strict = [] if self.real is None else names.strict(self.real)
        self.is_searched = not filtered and self.real is not None and os.path.isdir(self.real)
        self.keys = None if self.real is None or self.is_searched else keys_of(self.wide)

    @cached_property
    def enclosed(self) -> tuple[str, ...]:
        """The names that lead to this folder or into it."""
        return tuple(f"{it}/" for it in self.wide + self._names.leading_into(self.real or ""))

    @cached_property
    def contents(self) -> tuple[list[tuple[str, str]], bool]:
        """The keys and names of what is in this folder, sorted; and whether that is all."""
        forms, complete = _contents(self.real or "", self.levels)
        names = self._names.wide(forms)
        return sorted((key, name) for name in names for key in keys_of([name])), complete


def absolute(path: str, root: str) -> str:
    """A path from the root, tidied as text: no link is followed."""
    return "/" + os.path.normpath(os.path.join(root, path)).lstrip("/")


def keys_of(names: Iterable[str]) -> list[str]:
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


class Splitter:
    """Finds a call's paths. The patterns for one argument and root share one."""

    def __init__(self, argument: str, root: str | None) -> None:
        self._argument, self._root = argument, root
        self.anchors: Tree = {}

    def names(self, ctx: ToolContext[Any]) -> Names:
        """The patterns' links, from the root that holds for this call."""
        root = self._root or getattr(ctx.tool, "workdir", None) or "."
        return Names(os.path.abspath(os.path.expanduser(root)), self.anchors)

    def parts(self, ctx: ToolContext[Any], call: ToolCall, /) -> Sequence[PathInterpretation]:
        """Each reading of each path in the call."""
        schema = getattr(ctx.tool, "schema", None)
        found = mentions(call.name, call.arguments, self._argument, schema)
        if not found:
            return ()
        names, filtered = self.names(ctx), getattr(ctx.tool, "filters_paths", False) is True
        # A tool with a folder of its own opens paths from there, wherever the patterns start.
        start = getattr(ctx.tool, "workdir", None) if self._root else None
        parts = []
        for mention in found:
            path = mention.path
            with suppress(ValueError):  # a user's name with a NUL or a lone surrogate
                path = os.path.expanduser(path)
            if start:
                path = os.path.join(os.path.abspath(os.path.expanduser(start)), path)
            parts.append(part := PathInterpretation(names, mention, path, filtered))
            if ".." in path:  # after a symlink, it matters whether the tool tidies the path first
                tidied = PathInterpretation(
                    names, mention, absolute(path, names.given_root), filtered
                )
                if tidied.real != part.real:
                    parts.append(tidied)
        return parts


_SPLITTERS: WeakValueDictionary[tuple[str, str | None], Splitter] = WeakValueDictionary()


def splitter_for(argument: str, root: str | None) -> Splitter:
    """The splitter that all patterns for this argument and root share."""
    return _SPLITTERS.setdefault((argument, root), Splitter(argument, root))


def _contents(folder: str, levels: Sequence[str] | None) -> tuple[list[str], bool]:
    """All forms of the paths in a real folder, through symlinks too; and whether that is all.

    With `levels`, only the paths that match these globs, one for each level.
    """
    found: list[str] = []
    pending = [(folder, 0)]  # each with the number of levels that lead to it
    seen = set(pending)
    complete, room = True, MAX_ENTRIES
    while pending:
        parent, depth = pending.pop()
        try:
            with os.scandir(parent) as scan:
                entries = list(islice(scan, room + 1))
        except OSError:
            complete = False
            continue
        is_last_level = levels is not None and depth + 1 == len(levels)
        for entry in entries[:room]:
            if levels and not fnmatchcase(fold(entry.name), levels[depth]):
                continue
            try:
                forms = resolve(entry.name, parent) if entry.is_symlink() else [entry.path]
                is_folder = entry.is_dir()
            except OSError:  # such as a loop of links, which must not hide the other entries
                forms, is_folder, complete = [entry.path], False, False
            if is_last_level or not levels:
                found += forms
            inner = (forms[-1], depth + 1 if levels else 0)
            if is_folder and not is_last_level and inner not in seen:
                seen.add(inner)
                pending.append(inner)
        room -= len(entries)
        if room < 0:
            return found, False
    return found, complete
