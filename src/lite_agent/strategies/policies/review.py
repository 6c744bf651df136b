"""Finding the guards that cannot apply, because they name a tool or an argument that is not there.

A policy may serve agents and tools that have not been seen yet, so a name that is merely absent is
only noted. It is an error if it is a slip of the pen for a name that is there, or if the very tools
that the rule names take no such argument. A name that has once been found is not looked for again.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from lite_agent.core import ConfigError, Tool
from lite_agent.strategies.policies.conditions import literal_prefix, lookup
from lite_agent.strategies.policies.rule import Rule, tool_pattern

_ANY_PATH = ("*",)
_PLURAL = re.compile(r"(?<!s)s(?![a-z])")


class Review:
    """What the guards of one policy name, and has not been found yet."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._unfound: list[_ToolName | _Argument] = []
        for rule in rules:
            if rule.effect != "allow":
                self._unfound += [_ToolName(rule, name) for name in rule.tools]
                self._unfound += [_Argument(rule, path) for path in rule._needs]
        self._tried: list[str] = []
        self._told: set[str] = set()

    def against(self, tools: Sequence[Tool]) -> list[str]:
        """Raise `ConfigError` for a mistake. Return the notes that have not been given yet."""
        if not self._unfound or (names := [it.name for it in tools]) == self._tried:
            return []
        self._unfound = [it for it in self._unfound if not it.is_in(tools)]
        notes = dict.fromkeys(it.note(tools) for it in self._unfound)
        new = [it for it in notes if it and it not in self._told]
        self._tried = names
        self._told.update(new)
        return new


@dataclass(frozen=True, slots=True)
class _ToolName:
    rule: Rule
    name: str

    def is_in(self, tools: Sequence[Tool]) -> bool:
        pattern = tool_pattern([self.name], self.rule.effect)
        return any(pattern.match(it.name) for it in tools)

    def note(self, tools: Sequence[Tool]) -> str:
        problem = f"The rule {self.rule.id!r} names {self.name!r}, and there is no such tool"
        names = [] if _is_glob(self.name) else [it.name for it in tools]
        has_noun = _letters(self.name) != self.name  # `delete_users` has, and `pays` has not
        if meant := _slip_for(self.name, _without_plurals(self.name, names) if has_noun else names):
            raise ConfigError(
                f"{problem}. Did you mean {meant!r}? If the rule is for a tool that this agent "
                f"does not have, write it as a glob: '{self.name[:-1]}[{self.name[-1]}]'."
            )
        if near := _slip_for(self.name, names):
            return f"{problem} so far. It does not cover {near!r}."
        return f"{problem} so far."


@dataclass(frozen=True, slots=True)
class _Argument:
    rule: Rule
    path: tuple[str, ...]

    def is_in(self, tools: Sequence[Tool]) -> bool:
        return any(self._gap_in(it) is None for it in self._covered(tools))

    def note(self, tools: Sequence[Tool]) -> str:
        covered = self._covered(tools)
        gaps = [gap for it in covered if (gap := self._gap_in(it))]
        if not gaps:  # its tool is missing, and that has its own note
            return ""
        tested = "a path" if self.path == _ANY_PATH else repr(".".join(self.path))
        problem = f"The rule {self.rule.id!r} tests {tested}, which its tools do not take"
        for gap in gaps:
            if meant := _slip_for(gap.step, _without_plurals(gap.step, gap.names)):
                raise ConfigError(f"{problem}. Did you mean {meant!r}?")
        named = {it.name.lower() for it in covered}
        if all(it.lower() in named for it in self.rule.tools) and all(it.is_sure for it in gaps):
            names = ", ".join(dict.fromkeys(name for gap in gaps for name in gap.names)) or "none"
            raise ConfigError(f"{problem}. Their arguments are: {names}.")
        return f"{problem} so far."

    def _gap_in(self, tool: Tool) -> _Gap | None:
        return _path_gap(tool) if self.path == _ANY_PATH else _gap(tool.schema, self.path)

    def _covered(self, tools: Sequence[Tool]) -> list[Tool]:
        return [it for it in tools if self.rule._tool.match(it.name)]


@dataclass(frozen=True, slots=True)
class _Gap:
    """The `step` of a path that is not among a schema's `names`. Unless `is_sure`, it may come."""

    step: str
    names: Sequence[str]
    is_sure: bool


def _gap(schema: Mapping[str, Any], path: Sequence[str]) -> _Gap | None:
    """Where a dotted path leaves a schema; None if it does not, or the schema takes any name."""
    nodes = list(_forms(schema, schema, set()))
    for step in path:
        if step.isdecimal() and any(it.get("type") == "array" for it in nodes):
            continue
        if any(it.get("additionalProperties") or it.get("patternProperties") for it in nodes):
            return None
        objects = [it for it in nodes if isinstance(it.get("properties"), Mapping)]
        if not objects:
            return None
        inner = [it["properties"][step] for it in objects if step in it["properties"]]
        if not inner:
            is_sure = all(it.get("additionalProperties") is False for it in objects)
            return _Gap(step, [name for it in objects for name in it["properties"]], is_sure)
        nodes = list(_forms(inner, schema, set()))
    return None


def _path_gap(tool: Tool) -> _Gap | None:
    """A gap if no argument is named or typed as a path, and none can hold one that is."""
    from lite_agent.strategies.policies.path_arguments import mentions

    schema = tool.schema
    gap = _gap(schema, _ANY_PATH)
    if gap is None or mentions(tool.name, dict.fromkeys(gap.names, "a"), "*", schema):
        return None
    forms = _forms(list(schema.get("properties", {}).values()), schema, set())
    return None if any(not it or it.get("type") == "object" for it in forms) else gap


def _forms(node: object, root: Mapping[str, Any], seen: set[int]) -> Iterator[Mapping[str, Any]]:
    """The schemas that a value, or an item of it, may have."""
    if isinstance(node, list | tuple):
        for item in node:
            yield from _forms(item, root, seen)
    elif isinstance(node, Mapping) and id(node) not in seen:
        seen.add(id(node))
        yield node
        for keyword in ("anyOf", "oneOf", "allOf", "items", "prefixItems"):
            yield from _forms(node.get(keyword), root, seen)
        if isinstance(reference := node.get("$ref"), str):
            yield from _forms(lookup(root, reference.split("/")[1:]), root, seen)


def _is_glob(name: str) -> bool:
    return literal_prefix(name) != name


def _without_plurals(written: str, names: Iterable[str]) -> list[str]:
    """`delete_user` and `delete_users` are two names, as are `get_user_ids` and `get_users_ids`."""
    singular = _PLURAL.sub("", written)
    return [it for it in names if _PLURAL.sub("", it) != singular]


def _slip_for(written: str, names: Iterable[str]) -> str | None:
    """The name that differs only in case and separators, or by one letter, or by two swapped."""
    return next((it for it in names if _is_slip(_letters(written), _letters(it))), None)


def _letters(name: str) -> str:
    return re.sub("[_-]", "", name.lower())


def _is_slip(one: str, other: str) -> bool:
    if one == other:
        return True
    same = len(list(takewhile(bool, map(str.__eq__, one, other))))
    one, other = one[same:], other[same:]
    if one[:1].isdigit() or other[:1].isdigit():  # `search_v1` and `search_v2` are two names
        return False
    if one[:2] == other[1::-1] and one[2:] == other[2:]:
        return True
    # So are `get_user` and `set_user`, and `rm` and `rg`.
    is_close = one[1:] in (other, other[1:]) or one == other[1:]
    return is_close and same > 0 and same + max(len(one), len(other)) > 2
