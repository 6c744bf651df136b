"""A tool as a line of Python: its parameters and its result, typed from their JSON schemas.

A schema may be another's, with `"required": null` or a draft's `"required": true`. A keyword whose
value has the wrong type counts as absent, so that one tool cannot take away the stubs of all.
"""

from __future__ import annotations

import inspect
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_type_hints

from lite_agent.codemode.capability import identifier
from lite_agent.core import Tool
from lite_agent.strategies.signature import unwrapped

_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_MAX_DEPTH = 8


@dataclass(frozen=True, slots=True)
class Stub:
    """A function's line, and the lines of the named types in it."""

    line: str
    types: tuple[str, ...]


def stub(name: str, tool: Tool, taken: dict[str, str]) -> Stub:
    """`taken` has the named types of the stubs so far, so that a name means one thing."""
    schema, used = tool.schema, list[str]()
    types = _Types(schema, taken, used, "?")
    parameters, about = [], [_one_line(tool.description)]
    for key, field in _mapping(schema, "properties").items():
        field = field if isinstance(field, Mapping) else {}
        parameter = f"{identifier(key)}: {types.of(field)}"
        if key not in _list(schema, "required"):
            parameter += f" = {field['default']!r}" if "default" in field else " = ..."
        parameters.append(parameter)
        if field.get("description"):
            about.append(f"{identifier(key)}: {_one_line(field['description'])}")
    if schema.get("additionalProperties"):
        parameters.append("**more")
    line = f"{name}({', '.join(parameters)})"
    if (result := _result_schema(tool)) is not None:
        line += f" -> {_Types(result, taken, used, '').of(result)}"
    if comment := " ".join(filter(None, about)):
        line += f"  # {comment}"
    return Stub(line, tuple(dict.fromkeys(used)))


def _one_line(text: object) -> str:
    return " ".join(str(text).split())


def _mapping(schema: Mapping[str, Any], keyword: str) -> Mapping[str, Any]:
    value = schema.get(keyword)
    return value if isinstance(value, Mapping) else {}


def _list(schema: Mapping[str, Any], keyword: str) -> Sequence[Any]:
    value = schema.get(keyword)
    return value if isinstance(value, list | tuple) else ()


def _result_schema(tool: Tool) -> Mapping[str, Any] | None:
    from pydantic import TypeAdapter

    if isinstance(declared := getattr(tool, "output_schema", None), Mapping):
        return declared
    function = unwrapped(getattr(tool, "function", None))
    annotation = getattr(function, "__annotations__", {}).get("return", inspect.Parameter.empty)
    if annotation is inspect.Parameter.empty:
        return None
    try:
        holder = type("Holder", (), {"__annotations__": {"it": annotation}})
        scope = dict(getattr(inspect.unwrap(function), "__globals__", {}))
        hint = get_type_hints(holder, scope, {})["it"]
        if "lite_agent.core." in str(hint):  # a program gets a picture's or a result's text
            return None
        return TypeAdapter(_for_pydantic(hint)).json_schema(mode="serialization")
    except Exception:  # a result needs no schema, so any annotation is allowed
        return None


def _for_pydantic(hint: Any, depth: int = 0) -> Any:
    """Before Python 3.12, pydantic refuses the standard library's `TypedDict`."""
    import typing

    import typing_extensions

    if depth > _MAX_DEPTH:
        return Any
    if typing.is_typeddict(hint):
        fields = {key: _for_pydantic(it, depth + 1) for key, it in get_type_hints(hint).items()}
        make: Any = typing_extensions.TypedDict
        return make(hint.__name__, fields)
    origin, inside = typing.get_origin(hint), typing.get_args(hint)
    changed = tuple(_for_pydantic(it, depth + 1) for it in inside)
    if changed == inside:
        return hint
    generic: Any = typing.Union if origin is type(int | str) else origin
    return generic[changed]


class _Types:
    """Writes the types of one schema. `optional` marks a key that may be left out."""

    def __init__(
        self, root: Mapping[str, Any], taken: dict[str, str], used: list[str], optional: str
    ) -> None:
        self._definitions = {**_mapping(root, "definitions"), **_mapping(root, "$defs")}
        self._taken, self._used, self._optional = taken, used, optional
        self._names: dict[str, str] = {}

    def of(self, schema: object, depth: int = 0) -> str:
        if not isinstance(schema, Mapping) or depth > _MAX_DEPTH:
            return "Any"
        if isinstance(reference := schema.get("$ref"), str):
            return self._named(reference.rpartition("/")[2], depth)
        if choices := _list(schema, "enum"):
            return " | ".join(map(repr, choices))
        if "const" in schema:
            return repr(schema["const"])
        kind = schema.get("type")
        options = _list(schema, "anyOf") or _list(schema, "oneOf") or _list(schema, "allOf")
        if isinstance(kind, list):
            options = [{**schema, "type": it} for it in kind]
        if options:
            return " | ".join(dict.fromkeys(self.of(it, depth + 1) for it in options))
        if kind == "array":
            if places := _list(schema, "prefixItems"):
                return f"[{', '.join(self.of(it, depth + 1) for it in places)}]"
            return f"list[{self.of(schema.get('items'), depth + 1)}]"
        if kind == "object" or "properties" in schema:
            return self._object(schema, depth)
        if kind == "string" and "format" in schema:
            return f"str[{schema['format']}]"
        return _SCALARS.get(str(kind), "Any")

    def _object(self, schema: Mapping[str, Any], depth: int) -> str:
        if not (fields := _mapping(schema, "properties")):
            values = self.of(schema.get("additionalProperties"), depth + 1)
            return "dict" if values == "Any" else f"dict[str, {values}]"
        written = []
        for key, field in fields.items():
            mark = "" if key in _list(schema, "required") else self._optional
            written.append(f"{json.dumps(key)}{mark}: {self.of(field, depth + 1)}")
        shape = "{" + ", ".join(written) + "}"
        return self._declared(schema["title"], shape) if not depth and "title" in schema else shape

    def _named(self, name: str, depth: int) -> str:
        if name not in self._names:
            self._names[name] = identifier(name)  # for a type that holds itself
            shape = self.of(self._definitions.get(name), depth + 1)
            self._names[name] = self._declared(name, shape)
        return self._names[name]

    def _declared(self, name: str, shape: str) -> str:
        name = identifier(str(name))
        while self._taken.setdefault(name, shape) != shape:
            name += "_"
        self._used.append(f"{name} = {shape}")
        return name
