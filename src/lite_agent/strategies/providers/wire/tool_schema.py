"""A tool's schema in the form that vendors take."""

from __future__ import annotations

from collections.abc import Mapping

from lite_agent.core import Tool
from lite_agent.strategies.providers.wire.encoding import JSON, json_text

_COMBINATORS = ("allOf", "anyOf", "oneOf")


def object_schema(tool: Tool) -> JSON:
    """A tool's schema with a plain object at its root, which is all that vendors take there."""
    schema = {"type": "object", **tool.schema}
    properties = dict(tool.schema.get("properties") or {})
    moved = {key: tool.schema[key] for key in _COMBINATORS if key in tool.schema}
    for key, branches in moved.items():
        del schema[key]
        for branch in branches:
            if isinstance(branch, Mapping):
                properties = {**branch.get("properties", {}), **properties}
    if moved:
        rule = f"The arguments must also match this schema: {json_text(moved)}"
        schema["description"] = f"{schema.get('description', '')} {rule}".lstrip()
    return {**schema, "properties": properties}
