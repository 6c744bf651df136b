"""Between Python types and what a model writes: a JSON schema out, validated values in."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from lite_agent.core.errors import ToolError
from lite_agent.core.jsonform import dumps, jsonable

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

_PROBLEMS_SHOWN = 10
_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "$defs")
_DATA = ("default", "const", "enum", "examples")


class Shape:
    """A type that pydantic validates."""

    def __init__(self, annotation: Any) -> None:
        from pydantic import TypeAdapter, ValidationError

        self._invalid = ValidationError
        self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)

    @cached_property
    def schema(self) -> dict[str, Any]:
        """Its JSON schema, with no titles, and with references only where it is recursive."""
        schema = self._adapter.json_schema()
        definitions = schema.pop("$defs", {})
        recursive: dict[str, Any] = {}
        inlined: dict[str, Any] = _inlined(schema, definitions, (), recursive)
        while missing := [name for name, done in recursive.items() if done is None]:
            for name in missing:
                recursive[name] = _inlined(definitions[name], definitions, (name,), recursive)
        return inlined | {"$defs": recursive} if recursive else inlined

    def validate(self, data: Any) -> Any:
        """Turn JSON data into the type, or raise a `ToolError` that a model can act on."""
        while True:
            try:
                return self._validate(data)
            except self._invalid as error:
                problems = error.errors(include_url=False)
            data = jsonable(data)
            if not sum(_decode_string(data, problem) for problem in problems):
                raise ToolError(_explained(problems)) from None

    def _validate(self, data: Any) -> Any:
        try:
            text = dumps(data).encode()
        except UnicodeEncodeError:  # pydantic's parser refuses lone surrogates
            return self._adapter.validate_python(data)
        return self._adapter.validate_json(text)  # so that strict models take dates and enums


def _inlined(
    node: Any, definitions: Mapping[str, Any], inside: tuple[str, ...], recursive: dict[str, Any]
) -> Any:
    """Resolve references: small models and some servers cannot follow them."""
    if isinstance(node, list):
        return [_inlined(item, definitions, inside, recursive) for item in node]
    if not isinstance(node, dict):
        return node
    schema: dict[str, Any] = {}
    for key, value in node.items():
        if key in _MAPS_OF_SCHEMAS:
            schema[key] = {
                name: _inlined(item, definitions, inside, recursive) for name, item in value.items()
            }
        elif key == "discriminator":  # its mapping is made of references
            schema[key] = {"propertyName": value["propertyName"]}
        elif key != "title":
            schema[key] = value if key in _DATA else _inlined(value, definitions, inside, recursive)
    name = schema.get("$ref", "").removeprefix("#/$defs/")
    if name not in definitions:
        return schema
    if name in inside or name in recursive:
        recursive.setdefault(name, None)
        return schema
    del schema["$ref"]
    return _inlined(definitions[name], definitions, (*inside, name), recursive) | schema


def _decode_string(data: Any, problem: ErrorDetails) -> bool:
    """Where a list or an object was sent as a string of JSON, put it in the string's place."""
    text = problem["input"]
    if not isinstance(text, str) or not problem["type"].endswith("_type"):
        return False
    for step in problem["loc"]:  # it also names members of unions, which are not in the data
        in_list = isinstance(data, list) and isinstance(step, int) and step < len(data)
        if not in_list and not (isinstance(data, dict) and step in data):
            continue
        if data[step] != text:
            data = data[step]
            continue
        try:
            decoded = jsonable(json.loads(text))
        except (ValueError, RecursionError):
            return False
        if isinstance(decoded, list | dict):
            data[step] = decoded
            return True
    return False


def _explained(problems: Sequence[ErrorDetails]) -> str:
    lines = ["The arguments are not valid, so nothing was run. Correct them and call again."]
    for problem in problems[:_PROBLEMS_SHOWN]:
        place = ".".join(map(str, problem["loc"])) or "arguments"
        got = "" if problem["type"] == "missing" else f" (got {repr(problem['input'])[:100]})"
        lines.append(f"- {place}: {problem['msg']}{got}")
    if len(problems) > _PROBLEMS_SHOWN:
        lines.append(f"- and {len(problems) - _PROBLEMS_SHOWN} more")
    return "\n".join(lines)
