"""The requests and replies that the provider's rules are made of."""

from __future__ import annotations

import json
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from lite_agent.core import (
    AssistantMessage,
    AssistantPart,
    History,
    Message,
    ModelRequest,
    ModelResponse,
    Text,
    ToolCall,
    ToolMessage,
    Traits,
    Usage,
    UserMessage,
)

_SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": "The name of a city."},
        "options": {
            "type": "object",
            "properties": {"unit": {"type": "string", "enum": ["celsius", "kelvin"]}},
        },
    },
    "required": ["city"],
}


def tools() -> list[Any]:
    """New tools, made of dictionaries and lists that a careless provider can change."""
    described = {
        "get_weather": ("Tell the weather in a city.", deepcopy(_SCHEMA)),
        "List-Files_2": ("List the files.", {"type": "object", "properties": {}}),
    }
    return [
        SimpleNamespace(name=name, description=text, schema=schema, traits=Traits(), execute=None)
        for name, (text, schema) in described.items()
    ]


def asking(*messages: str | Message, **fields: Any) -> ModelRequest:
    """A request. It offers `tools()` unless it is told otherwise."""
    history = [UserMessage.of(it) if isinstance(it, str) else it for it in messages or ["Hello."]]
    return ModelRequest(messages=History(history), **{"tools": tools(), **fields})


def weather(city: str, id: str | None = None) -> ToolCall:
    """A call of the first of `tools()`."""
    return ToolCall(f"call_{city}" if id is None else id, "get_weather", {"city": city})


def answered(message: AssistantMessage) -> list[Message]:
    """A reply as the kernel keeps it, with an id for each call, and the results of its calls."""
    parts = [
        replace(part, id=f"call_made_{index}", vendor_id="")
        if isinstance(part, ToolCall) and not part.id
        else part
        for index, part in enumerate(message.parts)
    ]
    message = replace(message, parts=tuple(parts))
    results = [call.result(f"Result {index}.") for index, call in enumerate(message.calls)]
    return [message, ToolMessage(tuple(results))] if results else [message]


def reply(*parts: str | AssistantPart, **fields: Any) -> ModelResponse:
    """A response for the server to give."""
    message = AssistantMessage(tuple(Text(it) if isinstance(it, str) else it for it in parts))
    return ModelResponse(message, **{"usage": Usage(10, 5), **fields})


def outline(calls: Iterable[ToolCall]) -> list[str]:
    """Calls without their ids, as text in which 1, 1.0 and true differ."""
    return [
        f"{it.name}({it.malformed or json.dumps(it.arguments, sort_keys=True, default=dict)})"
        for it in calls
    ]
