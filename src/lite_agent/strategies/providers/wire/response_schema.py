"""`ModelSettings.response_schema`, in the part of JSON Schema that each vendor takes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lite_agent.strategies.providers.wire.encoding import JSON

OPENAI_HOSTS = ("api.openai.com", ".azure.com")


def openai_format(schema: Mapping[str, Any] | None, host: str) -> JSON | None:
    """A named schema. It is `strict` only where that does not change what it admits."""
    if schema is None:
        return None
    sent = _one_object(schema) if host.endswith(OPENAI_HOSTS) else dict(schema)
    return {"name": "reply", "schema": sent, "strict": "properties" in sent and _is_strict(sent)}


def anthropic_format(schema: Mapping[str, Any] | None) -> JSON | None:
    """The schema with its objects closed, and the rules that the API refuses in descriptions."""
    if schema is None:
        return None
    from anthropic import transform_schema

    return {"type": "json_schema", "schema": transform_schema(_one_object(schema))}


def anthropic_can_hold(schema: Mapping[str, Any]) -> bool:
    """Whether Anthropic's form of a schema admits what it does. A closed map admits only `{}`."""
    try:
        anthropic_format(schema)
    except (ValueError, TypeError):
        return False
    return not _has_free_keys(schema)


def _has_free_keys(schema: Any) -> bool:
    if not isinstance(schema, Mapping):
        return False
    is_bare = "object" in schema.get("type", "") and "properties" not in schema
    if schema.get("additionalProperties", is_bare) is not False or "patternProperties" in schema:
        return True
    inner = [schema.get("items")]
    inner += [it for key in ("properties", "$defs") for it in schema.get(key, {}).values()]
    inner += [it for key in ("anyOf", "oneOf", "allOf") for it in schema.get(key, ())]
    return any(map(_has_free_keys, inner))


def _one_object(schema: Mapping[str, Any]) -> JSON:
    """A choice of objects as one object that admits them all, since the root may be no choice."""
    branches = schema.get("anyOf")
    if not branches or not all("properties" in branch for branch in branches):
        return dict(schema)
    choices: dict[str, list[Any]] = {}
    for branch in branches:
        for key, choice in branch["properties"].items():
            choices.setdefault(key, []).append(choice)
    return {key: value for key, value in schema.items() if key != "anyOf"} | {
        "type": "object",
        "properties": {key: {"anyOf": it} if it[1:] else it[0] for key, it in choices.items()},
        "required": [k for k in choices if all(k in it.get("required", ()) for it in branches)],
        "additionalProperties": False,
    }


def _is_strict(schema: Any) -> bool:
    """Whether every value has a type, and every object is closed and requires all its keys."""
    if not isinstance(schema, Mapping) or schema.keys() & {"oneOf", "allOf", "not", "if"}:
        return False
    properties, kind = schema.get("properties", {}), schema.get("type", "")
    is_open = schema.get("additionalProperties") is not False
    if "object" in kind and (is_open or properties.keys() != set(schema.get("required", ()))):
        return False
    inner = [*properties.values(), *schema.get("anyOf", ()), *schema.get("$defs", {}).values()]
    inner += [schema.get("items")] if "array" in kind else []
    return bool(schema.keys() & {"type", "anyOf", "$ref"}) and all(map(_is_strict, inner))
