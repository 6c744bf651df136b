"""A tool's schema in the form that vendors take. One that they refuse fails every request.

Whatever the tool accepts stays admitted. A rule that cannot stay where it is goes into the
description, so the model still reads it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote

from lite_agent.core import Tool, dumps
from lite_agent.strategies.providers.wire.encoding import JSON

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_NOT_AT_ROOT = (*_COMBINATORS, "enum", "const", "not")
_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_SCHEMAS = (
    *_COMBINATORS,
    *("not", "if", "then", "else", "items", "prefixItems", "contains", "unevaluatedItems"),
    *("additionalProperties", "propertyNames", "unevaluatedProperties"),
)
_ANY = {"description": "Any JSON value."}
_ANTHROPIC_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


def object_schema(tool: Tool) -> JSON:
    """A tool's schema in draft 2020-12, with a plain object at its root and `items` in arrays."""
    schema = _Upgrade(json.loads(dumps(tool.schema))).whole()
    properties, required = _parameters(schema, schema, {})
    root = {**_target(schema, schema), **schema, "type": "object", "properties": properties}
    moved = {key: root[key] for key in _NOT_AT_ROOT if key in root}
    root = {key: value for key, value in root.items() if key not in (*moved, "$ref")}
    if required:
        root["required"] = required
    return _with_rule(root, moved)


def anthropic_schema(tool: Tool) -> JSON:
    """The same, for an API that refuses parameters with names such as `$filter` or `ids[]`."""
    schema = object_schema(tool)
    odd = {key: it for key, it in schema["properties"].items() if not _ANTHROPIC_KEY.fullmatch(key)}
    if not odd:
        return schema
    patterns = {"^" + re.sub(r"[][\\^$.|?*+(){}]", r"\\\g<0>", key) + "$": odd[key] for key in odd}
    schema["properties"] = {key: it for key, it in schema["properties"].items() if key not in odd}
    schema["patternProperties"] = schema.get("patternProperties", {}) | patterns
    return _with_rule(schema, {"properties": odd})


def _with_rule(schema: JSON, rule: JSON) -> JSON:
    if not rule:
        return schema
    words = f"The arguments must also match this schema: {dumps(rule, compact=True)}"
    return {**schema, "description": f"{schema.get('description', '')} {words}".lstrip()}


class _Upgrade:
    """Respells what older drafts wrote differently, at every depth."""

    def __init__(self, original: JSON) -> None:
        self._original = original
        self._hoisted: dict[str, str] = {}  # a new name under `$defs`, by old reference

    def whole(self) -> JSON:
        schema: JSON = self._schema(self._original)
        definitions: JSON = {}
        while new := [
            (ref, name) for ref, name in self._hoisted.items() if name not in definitions
        ]:
            definitions |= {name: self._schema(_at(self._original, ref)) for ref, name in new}
        return schema | {"$defs": schema.get("$defs", {}) | definitions} if definitions else schema

    def _schema(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self._schema(item) for item in node]
        if not isinstance(node, dict):
            return node
        schema = {
            key: value
            for key, value in node.items()
            if key != "$schema"
            and (value is not None or key in ("default", "const"))
            and (key not in _MAPS_OF_SCHEMAS or isinstance(value, dict))  # PHP writes {} as []
        }
        _respell_required(schema)
        _respell_bounds(schema)
        _respell_tuple(schema)
        for key, value in schema.items():
            if key in _SCHEMAS:
                schema[key] = self._schema(value)
            elif key in _MAPS_OF_SCHEMAS:
                schema[key] = {name: self._schema(item) for name, item in value.items()}
            elif key == "$ref":
                schema[key] = self._reference(value)
        _add_items(schema)
        _spell_out_any(schema)
        return schema

    def _reference(self, ref: Any) -> Any:
        """Zod refers to a type where it was first used. That place may move, so it is copied."""
        if re.fullmatch(r"#(/(\$defs|definitions)/[^/]+)?", str(ref)):
            return ref
        if _at(self._original, ref) is None:
            return ref
        return "#/$defs/" + self._hoisted.setdefault(ref, f"shared.{len(self._hoisted)}")


def _respell_required(schema: JSON) -> None:
    """Draft 3 says `required: true` on the property."""
    if not isinstance(schema.get("required", []), list):
        del schema["required"]
    if isinstance(properties := schema.get("properties"), dict):
        marked = [
            k for k, it in properties.items() if isinstance(it, dict) and it.get("required") is True
        ]
        if marked:
            schema["required"] = _unique([*schema.get("required", ()), *marked])


def _respell_bounds(schema: JSON) -> None:
    """Draft 4 says `exclusiveMinimum: true` beside the minimum."""
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)


def _respell_tuple(schema: JSON) -> None:
    """Draft 7 lists a tuple's members under `items`."""
    if isinstance(schema.get("items"), list):
        if members := schema.pop("items"):
            schema["prefixItems"] = members
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")


def _add_items(schema: JSON) -> None:
    """OpenAI refuses an array whose `items` is missing or no object."""
    kind, items = schema.get("type"), schema.get("items", True)
    if not isinstance(items, bool) or "array" not in (kind if isinstance(kind, list) else [kind]):
        return
    members = _branches(schema, "prefixItems")
    longest = schema.get("maxItems")
    is_closed = isinstance(longest, int) and longest <= len(members)
    if not items and not is_closed:
        schema["maxItems"], is_closed = len(members), True
    # Some servers read `items` alone, so it says what a closed tuple's members can be.
    schema["items"] = _combined("anyOf", members) if is_closed and members else {}


def _spell_out_any(schema: JSON) -> None:
    """llama.cpp holds the model to an object where the schema is `{}`, which admits any value."""
    if schema.get("items") == {}:
        schema["items"] = _ANY
    for name, it in schema.get("properties", {}).items():
        if it == {}:
            schema["properties"][name] = _ANY


def _parameters(node: Any, root: JSON, known: dict[int, Any]) -> tuple[JSON, list[Any]]:
    """The properties that a schema and its branches have, and those that are always required."""
    if not isinstance(node, dict):
        return {}, []
    if id(node) in known:
        found: tuple[JSON, list[Any]] = known[id(node)]
        return found
    known[id(node)] = {}, []  # for a branch that refers back to this
    own = node.get("properties")
    properties = dict(own) if isinstance(own, dict) else {}
    required = list(node.get("required", ()))
    for part in [_target(node, root) or None, *_branches(node, "allOf")]:
        more, also_required = _parameters(part, root, known)
        for name, it in more.items():
            properties[name] = _both(properties[name], it) if name in properties else it
        required += also_required
    for key in ("anyOf", "oneOf"):
        choices = [_parameters(it, root, known) for it in _branches(node, key)]
        options: dict[str, list[Any]] = {}
        for more, _ in choices:
            for name, it in more.items():
                options.setdefault(name, []).append(it)
        for name, schemas in options.items():
            properties.setdefault(name, _combined("anyOf", schemas))
        if choices:
            required += [it for it in choices[0][1] if all(it in names for _, names in choices)]
    known[id(node)] = properties, _unique(required)
    return properties, _unique(required)


def _branches(schema: JSON, key: str) -> list[Any]:
    return branches if isinstance(branches := schema.get(key), list) else []


def _both(first: Any, second: Any) -> Any:
    if isinstance(first, dict) and isinstance(second, dict) and first | second == second | first:
        return first | second
    return _combined("allOf", [first, second])


def _combined(key: str, schemas: Iterable[Any]) -> Any:
    distinct: list[Any] = [{} if it is True else it for it in _unique(schemas)]
    return distinct[0] if len(distinct) == 1 else {key: distinct}


def _unique(items: Iterable[Any]) -> list[Any]:
    return list({dumps(item): item for item in items}.values())


def _target(schema: JSON, root: JSON) -> Mapping[str, Any]:
    """What a schema's `$ref` stands for; empty if it has none."""
    return target if isinstance(target := _at(root, schema.get("$ref")), dict) else {}


def _at(root: JSON, ref: object) -> Any:
    """The part of a schema that a reference names, or None."""
    if not isinstance(ref, str) or not ref.startswith("#/"):
        return None
    node: Any = root
    try:
        for step in unquote(ref).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            node = node[int(key) if isinstance(node, list) else key]
    except (LookupError, TypeError, ValueError):
        return None
    return node
