"""Which JSON values are tool calls, and what their arguments are."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from lite_agent.core import Tool, ToolCall
from lite_agent.strategies.plaintext import loose_json

NAME_KEYS = ("name", "tool", "tool_name", "function", "action")
ARGUMENT_KEYS = ("arguments", "parameters", "args", "params", "input", "tool_input", "action_input")
LIST_KEYS = ("calls", "tool_calls", "tool_call", "function_call")
IDLE_KEYS = ("type", "id", "index", "thought", "thinking", "reasoning")
"""What models put beside a call, and which says nothing of its arguments."""

_NAME = re.compile(rf"""\b(?:{"|".join(NAME_KEYS)})["']?\s*+:\s*+["']([\w-]{{1,64}})["']""")
_JSON_TYPES = {
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}


class CallForms:
    """Builds calls of the `tools` on offer, with no id yet."""

    def __init__(self, tools: Iterable[Tool]) -> None:
        self.schemas = {tool.name: tool.schema for tool in tools}

    def declared(self, value: Any, raw: str) -> list[ToolCall]:
        """The calls in a value that the model said is one or more. Any other is malformed."""
        return [self._call(item) or self.malformed(raw) for item in _items(value) or [None]]

    def recognised(self, value: Any) -> list[ToolCall]:
        """The calls in a value, if it is nothing but calls of tools on offer, with arguments."""
        calls = []
        for item in _items(value):
            fields = _fields(item)
            has_arguments = any(key in fields for key in ARGUMENT_KEYS)
            is_plain = len(fields.keys() - IDLE_KEYS) == 2  # a tool's definition has more
            if not has_arguments or not is_plain or _name(fields) not in self.schemas:
                return []
            if self._is_definition(fields):
                return []
            calls.append(self._call(item) or ToolCall("", _name(fields), malformed=str(item)))
        return calls

    def names_a_tool(self, raw: str) -> bool:
        """Whether broken JSON was meant as a call."""
        return any(name in self.schemas for name in _NAME.findall(raw))

    def malformed(self, raw: str, name: str = "") -> ToolCall:
        """A call that will never run."""
        found = None if name else _NAME.search(raw)
        return ToolCall("", found[1] if found else name or "unknown", malformed=raw.strip() or "?")

    def of(self, name: str, arguments: Any) -> ToolCall | None:
        """A call, if `arguments` is an object, the JSON of one, or nothing."""
        if isinstance(arguments, str):
            try:
                arguments = loose_json.parse(arguments.strip() or "null")
            except ValueError:
                return None
        if not name or not isinstance(arguments, dict | None):
            return None
        return self.typed(name, arguments or {}, quoted=True)

    def typed(self, name: str, arguments: Mapping[str, Any], *, quoted: bool) -> ToolCall:
        """A call whose values have their schema's types.

        A string that is not `quoted` was written in a form where all values look alike.
        """
        root = self.schemas.get(name, {})
        properties = root.get("properties") or {}
        values = {
            key: _typed(value, _types(properties.get(key), root), quoted)
            for key, value in arguments.items()
        }
        return ToolCall("", name, values)

    def _is_definition(self, fields: Mapping[str, Any]) -> bool:
        """Whether the parameters are a schema, and the tool takes nothing that looks like one."""
        given = fields.get("parameters")
        is_schema = isinstance(given, dict) and given.get("type") == "object"
        taken = self.schemas[_name(fields)].get("properties") or {}
        return is_schema and "properties" in fields["parameters"] and "properties" not in taken

    def _call(self, item: Any) -> ToolCall | None:
        fields = _fields(item)
        key = next((key for key in ARGUMENT_KEYS if key in fields), "")
        # Other keys in place of the arguments may be the arguments, so it must not run without.
        if not fields.get(key) and len(fields.keys() - {key, *IDLE_KEYS}) > 1:
            return None
        return self.of(_name(fields), fields.get(key))


def _items(value: Any) -> list[Any]:
    if isinstance(value, dict) and not _name(value):
        value = next((value[key] for key in LIST_KEYS if value.get(key) is not None), value)
    return value if isinstance(value, list) else [value]


def _fields(item: Any) -> dict[str, Any]:
    if not isinstance(item, dict):
        return {}
    inner = item.get("function")
    return inner if isinstance(inner, dict) else item


def _name(fields: Mapping[str, Any]) -> str:
    return next((fields[key] for key in NAME_KEYS if isinstance(fields.get(key), str)), "")


def _typed(value: Any, types: set[str], quoted: bool) -> Any:
    if type(value) is int and types - {"null"} == {"string"}:
        return str(value)
    if not isinstance(value, str) or types == {"string"}:
        return value
    if quoted and (not types or "string" in types):
        return value
    try:
        meant = loose_json.parse(value)
    except ValueError:
        return value
    kinds = _JSON_TYPES.get(type(meant), set())
    return meant if kinds and (not types or kinds & types) else value


def _types(schema: Any, root: Mapping[str, Any], depth: int = 0) -> set[str]:
    """The JSON types that a schema admits; none if it does not say."""
    if not isinstance(schema, Mapping) or depth > 8:
        return set()
    if kind := schema.get("type"):
        return {kind} if isinstance(kind, str) else set(kind)
    if values := [schema["const"]] if "const" in schema else schema.get("enum"):
        return {kind for value in values for kind in _JSON_TYPES.get(type(value), {"string"})}
    branches = [it for key in ("anyOf", "oneOf", "allOf") for it in schema.get(key, ())]
    if isinstance(reference := schema.get("$ref"), str):
        definitions = root.get("$defs") or root.get("definitions") or {}
        branches.append(definitions.get(reference.rpartition("/")[2]))
    return {kind for branch in branches for kind in _types(branch, root, depth + 1)}
