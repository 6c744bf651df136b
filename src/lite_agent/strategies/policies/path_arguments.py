"""Finding the paths in a call's arguments, and the folders that its globs start from. No I/O."""

from __future__ import annotations

import os
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from lite_agent.strategies.policies.conditions import lookup
from lite_agent.strategies.policies.path_names import fold

_PATH = re.compile(
    r"(.*_)?((file|dir|folder|path)_?(name|path)?s?|director(y|ies)|cwd|workdir|root"
    r"|src|sources?|dst|dest|destinations?|targets?)(_?[0-9]+|_list)?"
)
_GLOB = re.compile(r"(.*_)?(globs?|includes?|(file|path|glob)_patterns?)")
_SEARCHES = re.compile(r"(.*_)?(glob|grep|ripgrep|rg)(_.*)?")
_FORMATS = ("path", "file-path", "directory-path")  # what pydantic makes of `Path` and its kin
_HOLD_SCHEMAS = ("items", "prefixItems", "anyOf", "oneOf", "allOf")
_NAME_SCHEMAS = ("properties", "$defs", "definitions")


class PathArgument(NamedTuple):
    """A path in a call. With `levels`, a tool reaches only the entries that match these globs.

    It is not `readable` if where it leads cannot be told: it is no text, or its glob may leave it.
    """

    path: str
    levels: Sequence[str] | None = None
    readable: bool = True


@lru_cache(1024)
def _named(kind: re.Pattern[str], name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", name[-100:])
    return bool(kind.fullmatch(words.lower()))


def mentions(
    tool: str, arguments: Mapping[str, Any], argument: str, schema: object
) -> list[PathArgument]:
    """The paths at a dotted path, or with `*`, in every argument that is named or typed as one."""
    searches = _named(_SEARCHES, tool)
    lists_files = searches and "glob" in tool.lower()
    typed = set(_typed_as_paths(schema))
    values = _values(arguments, _PATH, typed) if argument == "*" else _at(arguments, argument)
    found = [it for value in values for it in _mentioned(value)]
    if not searches:
        return found
    globs: list[object] = list(_values(arguments, _GLOB))
    if lists_files:
        globs += _at(arguments, "pattern") + _at(arguments, "patterns")
    folders = found if found and not argument.endswith(("pattern", "glob")) else [PathArgument(".")]
    reached = [_reach(it.path, glob) for it in folders for glob in globs if isinstance(glob, str)]
    if lists_files and reached:
        return [*reached, *(it for it in folders if not it.readable)]
    return folders + reached  # what a filter such as `*.py` leaves out varies by tool


def _typed_as_paths(schema: object, name: str = "") -> Iterator[str]:
    """The names of the properties, at any depth, to which a JSON schema gives a path's format."""
    for node in _flat(schema):
        if not isinstance(node, Mapping):
            continue
        if node.get("format") in _FORMATS:
            yield name
        for keyword, value in node.items():
            if keyword in _HOLD_SCHEMAS:
                yield from _typed_as_paths(value, name)
            elif keyword in _NAME_SCHEMAS and isinstance(value, Mapping):
                for inner, described in value.items():
                    yield from _typed_as_paths(described, inner)


def _at(arguments: Mapping[str, Any], argument: str) -> list[object]:
    return list(_flat(lookup(arguments, argument.split("."))))


def _flat(value: object) -> Iterator[object]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _flat(item)
    elif value is not None:
        yield value


def _values(
    arguments: Mapping[Any, Any], kind: re.Pattern[str], also: Container[str] = ()
) -> Iterator[str]:
    for name, value in arguments.items():
        named = name in also or _named(kind, str(name))
        for item in _flat(value):
            if isinstance(item, str | os.PathLike):
                if named:
                    yield os.fspath(item)
            elif isinstance(item, Mapping):
                inside = list(_values(item, kind, also))
                yield from inside
                if named and not inside:  # by path, as in {"a.txt": "its text"}, or {"name": ...}
                    yield from _at(item, "name") or item  # type: ignore[misc]


def _mentioned(value: object) -> list[PathArgument]:
    if not isinstance(value, str | os.PathLike):
        return [PathArgument(repr(value), readable=False)]
    path = os.fspath(value)
    if path[:7].lower() == "file://":
        return [
            PathArgument(path),
            PathArgument(unquote(urlsplit(f"file:///{path[7:].partition('/')[2]}").path)),
        ]
    return [PathArgument(path), _reach("", path)] if "*" in path else [PathArgument(path)]


def _reach(folder: str, glob: str) -> PathArgument:
    """The folder that a glob starts from."""
    wild = re.search(r"[*?\[{(]", glob)
    cut = glob.rfind("/", 0, wild.start()) + 1 if wild else len(glob)
    start, rest = glob[:cut], glob[cut:]
    path = start if start.startswith("~") else os.path.join(folder, start)
    leaves = re.search(r"(^|[/{,(|])\.\.($|[/},)|])|[{,(|][/~]", rest)
    levels = [it for it in fold(rest).split("/") if it not in ("", ".")]
    plain = levels and not re.search(r"\*\*|[{(\[!\\]", rest)
    return PathArgument(path or ".", levels if plain else None, readable=not leaves)
