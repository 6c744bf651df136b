"""Hypothesis strategies for the values of a JSON schema, which may refer to itself."""

from __future__ import annotations

from collections.abc import Mapping
from math import ceil, floor
from typing import Any, TypeAlias

from hypothesis import strategies as st

from lite_agent.core import ConfigError
from lite_agent.testing.conformance.schemas import resolve_ref

Schema: TypeAlias = Mapping[str, Any]
Values: TypeAlias = st.SearchStrategy[Any]

_AWKWARD = ("naïve 日本語 🙂", "a\u2028b", "a\r\nb", "nul\0", '"quoted" \\', "<tool_call>", " x ")
_DEEPEST = 3
"""Below this depth, a value holds only what its schema requires."""

TEXTS = st.text(max_size=20) | st.sampled_from(_AWKWARD)
SCALARS = st.none() | st.booleans() | st.integers(-1000, 1000) | TEXTS
_FORMATS: dict[str, Values] = {
    "date": st.dates().map(str),
    "date-time": st.datetimes().map(lambda moment: f"{moment.isoformat()}Z"),
    "uuid": st.uuids().map(str),
}


def values_for(schema: Schema) -> Values:
    """Values that follow the schema's types, choices and bounds, but not its patterns."""
    return _values(schema, schema, 0)


def _values(schema: object, root: Schema, depth: int) -> Values:
    if not isinstance(schema, Mapping):
        return SCALARS
    if depth > 10 * _DEEPEST:
        raise ConfigError("A tool's schema requires itself, so no arguments fit it.")
    if "$ref" in schema:
        target = resolve_ref(schema["$ref"], root)
        if target is None:
            raise ConfigError(f"In a tool's schema, {schema['$ref']!r} points at nothing.")
        return _values(target, root, depth + 1)
    if "const" in schema or "enum" in schema:
        return st.sampled_from(schema.get("enum") or [schema["const"]])
    if choices := _choices(schema):
        if depth > _DEEPEST:
            choices = [choice for choice in choices if "$ref" not in choice] or choices
        return st.one_of([_values(choice, root, depth) for choice in choices])
    match schema.get("type"):
        case "object":
            return _objects(schema, root, depth)
        case "array":
            return _arrays(schema, root, depth)
        case "integer" | "number":
            return _numbers(schema)
        case "string":
            return _strings(schema)
        case "boolean":
            return st.booleans()
        case "null":
            return st.none()
    return SCALARS


def _choices(schema: Schema) -> list[Schema]:
    if isinstance(kinds := schema.get("type"), list):
        return [{**schema, "type": kind} for kind in kinds]
    return list(schema.get("anyOf") or schema.get("oneOf") or ())


def _objects(schema: Schema, root: Schema, depth: int) -> Values:
    required, optional = {}, {}
    for name, inner in schema.get("properties", {}).items():
        if name in schema.get("required", ()):
            required[name] = _values(inner, root, depth + 1)
        elif depth <= _DEEPEST:
            optional[name] = _values(inner, root, depth + 1)
    return st.fixed_dictionaries(required, optional=optional)


def _arrays(schema: Schema, root: Schema, depth: int) -> Values:
    if "prefixItems" in schema:
        return st.tuples(*[_values(it, root, depth + 1) for it in schema["prefixItems"]]).map(list)
    least = schema.get("minItems", 0)
    if depth > _DEEPEST and not least:
        return st.builds(list)
    return st.lists(
        _values(schema.get("items"), root, depth + 1),
        min_size=least,
        max_size=schema.get("maxItems", least + 3),
        unique_by=repr if schema.get("uniqueItems") else None,
    )


def _numbers(schema: Schema) -> Values:
    above, below = schema.get("exclusiveMinimum"), schema.get("exclusiveMaximum")
    low = max((it for it in (schema.get("minimum"), above) if it is not None), default=None)
    high = min((it for it in (schema.get("maximum"), below) if it is not None), default=None)
    numbers: Values
    if schema["type"] == "integer":
        numbers = st.integers(
            None if low is None else ceil(low), None if high is None else floor(high)
        )
    else:
        numbers = st.floats(low, high, allow_nan=False, allow_infinity=False)
    return numbers.filter(lambda number: number not in (above, below))


def _strings(schema: Schema) -> Values:
    if schema.get("format") in _FORMATS:
        return _FORMATS[schema["format"]]
    if "minLength" in schema or "maxLength" in schema:
        return st.text(min_size=schema.get("minLength", 0), max_size=schema.get("maxLength"))
    return TEXTS
