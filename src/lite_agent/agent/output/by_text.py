"""Output as the reply's text: its schema, and reading it.

The text is an object of the one choice's `schema`. With several choices it is
`{"answer": {"<Member>": ...}}`, since vendors take no choice at the root.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, Union

from lite_agent.agent.output.choices import Choice, SchemaChoice
from lite_agent.core import ToolError, jsonable
from lite_agent.core.schema import Shape
from lite_agent.foundation.json_schema import describe
from lite_agent.foundation.jsonform import dumps

_FENCE = re.compile(r"```\w*(.*)```", re.DOTALL)


def text_schema(choices: Sequence[Choice], *, strict: bool) -> Mapping[str, Any]:
    """The schema of the text. A user's own JSON Schema is never made stricter."""
    from pydantic import Field, create_model

    schema = choices[0].schema
    if choices[1:]:
        named = [
            create_model(f"Choice{at}", member=(it.type, Field(alias=it.name)))
            for at, it in enumerate(choices)
        ]
        either: Any = Union[*named]
        schema = Shape(create_model("Answer", answer=(either, ...))).schema
    return _strict(schema) if strict and not isinstance(choices[0], SchemaChoice) else schema


def _strict(given: Mapping[str, Any]) -> dict[str, Any]:
    """Close each object and require all its keys, or vendors do not enforce the schema."""
    schema = {"anyOf" if key == "oneOf" else key: it for key, it in given.items()}
    schema.pop("discriminator", None)
    if "default" in schema:
        describe(schema, f"By default: {dumps(schema.pop('default'))}")
    for key, inner in schema.items():
        if key in ("properties", "$defs"):
            schema[key] = {name: _strict(it) for name, it in inner.items()}
        elif key in ("anyOf", "prefixItems"):
            schema[key] = list(map(_strict, inner))
        elif key in ("items", "additionalProperties") and isinstance(inner, Mapping):
            schema[key] = _strict(inner)
    if "properties" in schema:
        schema["required"] = list(schema["properties"])
        schema.setdefault("additionalProperties", False)
    return schema


def instruction(schema: Mapping[str, Any], *, or_text: bool) -> str:
    """What the system prompt says of the answer."""
    other = "\nIf that does not suit your answer, write plain text." if or_text else ""
    rule = "Write your final answer as one JSON object, and nothing else. Its JSON Schema:"
    return f"{rule}\n{dumps(schema, compact=True)}{other}"


def json_in(text: str) -> Any:
    """The JSON that a text is, with or without a code fence; or `ToolError`."""
    fenced = _FENCE.fullmatch(text.strip())
    try:
        return jsonable(json.loads(fenced[1] if fenced else text))
    except (ValueError, RecursionError):
        raise ToolError("The reply is not the answer's JSON.") from None


def begins_as_object(text: str) -> bool:
    """Whether a text was meant as JSON, though it may be broken."""
    return re.match(r'\s*\{\s*"', text) is not None


def chosen_in(choices: Sequence[Choice], data: Any) -> tuple[Choice, Any] | None:
    """The choice that an object of the text's schema makes, and its answer."""
    if not isinstance(data, dict):
        return None
    if len(choices) == 1:
        if not choices[0].is_wrapped:
            return choices[0], data
        return (choices[0], data["value"]) if data.keys() == {"value"} else None
    if isinstance(named := data.get("answer"), dict):
        return next(((it, named[it.name]) for it in choices if named.keys() == {it.name}), None)
    return None
