"""The mistakes in a hand-written JSON schema for which vendors refuse a request."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import isfinite
from typing import Any
from urllib.parse import unquote

_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not")
_MORE_PROPERTIES = ("additionalProperties", "patternProperties", "anyOf", "oneOf", "allOf", "$ref")


def non_json_values(data: object) -> Iterator[object]:
    """The values that JSON cannot hold."""
    if isinstance(data, Mapping):
        yield from (key for key in data if not isinstance(key, str))
        yield from non_json_values(list(data.values()))
    elif isinstance(data, list | tuple):
        for item in data:
            yield from non_json_values(item)
    elif isinstance(data, float):
        if not isfinite(data):
            yield data
    elif not isinstance(data, str | int | None):
        yield data


def faults_of(schema: object) -> Iterator[str]:
    """A sentence for each mistake. This is not the whole of the specification."""
    return _faults(schema, schema, "#")


def _faults(node: object, root: object, place: str) -> Iterator[str]:
    if isinstance(node, bool):
        return
    if not isinstance(node, Mapping):
        yield f"{place} is {node!r}, which is no schema"
        return
    yield from (f"{place}: {fault}" for fault in _own_faults(node, root))
    for key, value in node.items():
        children: Mapping[Any, object] = {}
        if key in _BY_NAME and not isinstance(value, Mapping):
            yield f"{place}/{key} is {value!r}, not an object"
        elif key in _BY_NAME:
            children = value
        elif key in _NESTED and isinstance(value, list | tuple):
            children = dict(enumerate(value))
        elif key in _NESTED:
            yield from _faults(value, root, f"{place}/{key}")
        for name, child in children.items():
            yield from _faults(child, root, f"{place}/{key}/{name}")


def _own_faults(node: Mapping[str, Any], root: object) -> Iterator[str]:
    kinds = node.get("type", ())
    for kind in kinds if isinstance(kinds, list | tuple) else [kinds]:
        if kind not in _TYPES:
            yield f"{kind!r} is no type"
    required = node.get("required", ())
    if not isinstance(required, list | tuple):
        yield f"`required` is {required!r}, not a list of names"
    elif "properties" in node and not any(node.get(it) for it in _MORE_PROPERTIES):
        for name in required:
            if name not in node["properties"]:
                yield f"{name!r} is required, but is no property"
    reference = str(node.get("$ref", ""))
    if reference.startswith("#/") and resolve_ref(reference, root) is None:
        yield f"{reference!r} points at nothing"


def resolve_ref(reference: str, root: object) -> object:
    """What a `$ref` such as "#/$defs/Place" points at; None if there is no such thing."""
    node = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(node, list | tuple):
            node = {str(at): item for at, item in enumerate(node)}
        if not isinstance(node, Mapping):
            return None
        node = node.get(step.replace("~1", "/").replace("~0", "~"))
    return node
