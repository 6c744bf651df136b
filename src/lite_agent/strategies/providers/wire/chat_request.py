"""Requests for Chat Completions, as OpenAI and the compatible servers take them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

from lite_agent.core import (
    AssistantMessage,
    Content,
    Image,
    Message,
    ModelRequest,
    Reasoning,
    Text,
    Tool,
    ToolCall,
    ToolMessage,
    map_call_ids,
)
from lite_agent.strategies.providers.wire.encoding import (
    CHOICE_MODES,
    JSON,
    Body,
    Target,
    assemble,
    data_of,
    document_text,
    file_name,
    flagged_content,
    is_blank,
    json_text,
    left_out,
    listed,
    opening,
    said,
    sendable_parts,
    titled,
    with_extra,
)
from lite_agent.strategies.providers.wire.response_schema import OPENAI_HOSTS, openai_format
from lite_agent.strategies.providers.wire.tool_schema import object_schema

_CALL_ID = re.compile(r"[a-zA-Z0-9_.:-]{1,40}")
_MISTRAL_CALL_ID = re.compile(r"[a-zA-Z0-9]{9}")
_MISTRAL = re.compile(r"(mi[sx]|codes|devs|magis|minis|pix)tral", re.IGNORECASE)
_OPENAI_REASONER = re.compile(r"o\d|gpt-[5-9]")


def encode(request: ModelRequest, target: Target, reasoning_start: int) -> Body:
    """Build the body. Reasoning before position `reasoning_start` is left out."""
    mistral = bool(_MISTRAL.search(f"{target.host} {target.model}"))
    alternate = mistral or "gemma" in target.model.lower()
    messages = request.messages.scan(_Encoder(target.origin, reasoning_start, mistral, alternate))
    return Body(assemble(target.head(request, _head), data_of(messages)))


def _head(request: ModelRequest, target: Target) -> bytes:
    system = [] if is_blank(request.system) else [{"role": "system", "content": request.system}]
    fields = with_extra(_fields(request, target), request.settings.extra)
    return opening(fields, "messages") + listed(system)


def _fields(request: ModelRequest, target: Target) -> JSON:
    settings = request.settings
    openai = target.host.endswith(OPENAI_HOSTS) or _OPENAI_REASONER.match(target.model)
    # Of the models behind OpenRouter, only Anthropic's must be asked to cache.
    claude = target.host == "openrouter.ai" and target.model.startswith("anthropic/")
    shape = openai_format(settings.response_schema, target.host)
    return {
        "model": target.model,
        "stream": True,
        "stream_options": None if target.host.endswith("mistral.ai") else {"include_usage": True},
        "max_completion_tokens" if openai else "max_tokens": settings.max_tokens,
        "temperature": settings.temperature,
        "top_p": settings.top_p,
        "stop": settings.stop or None,
        "reasoning_effort": settings.reasoning_effort,
        "response_format": shape and {"type": "json_schema", "json_schema": shape},
        "cache_control": {"type": "ephemeral"} if claude else None,
        "tool_choice": _tool_choice(settings.tool_choice),
        "tools": [_tool(tool) for tool in request.tools],
    }


def _tool(tool: Tool) -> JSON:
    named = {"name": tool.name, "description": tool.description}
    return {"type": "function", "function": {**named, "parameters": object_schema(tool)}}


def _tool_choice(choice: str | None) -> JSON | str | None:
    if choice and choice not in CHOICE_MODES:
        return {"type": "function", "function": {"name": choice}}
    return choice or None


class _Encoded(NamedTuple):
    data: bytes = b""
    position: int = -1
    ids: dict[str, str] | None = None
    last_role: str = ""


@dataclass(frozen=True, slots=True)
class _Encoder:
    origin: str
    reasoning_start: int
    mistral: bool
    alternate: bool
    """Whether the chat template refuses two messages of the user in a row."""

    def __call__(self, message: Message, before: _Encoded | None) -> _Encoded:
        before = before or _Encoded()
        position, ids = before.position + 1, None
        if isinstance(message, AssistantMessage):
            own = message.origin == self.origin
            accepts = (_MISTRAL_CALL_ID if self.mistral else _CALL_ID).fullmatch
            ids = map_call_ids(message.calls, accepts, own=own)
            wanted = _reply(message, ids, own=own and position >= self.reasoning_start)
        elif isinstance(message, ToolMessage):
            wanted = _results(message, before.ids or {})
        else:
            wanted = _user([_content(part) for part in said(message.parts)])

        items, role = [], before.last_role
        for item in wanted:
            refused = (self.mistral and role == "tool") or (self.alternate and role == "user")
            if refused and item["role"] == "user":
                items.append({"role": "assistant", "content": "OK."})
            items.append(item)
            role = item["role"]
        return _Encoded(listed(items), position, ids, role)


def _reply(message: AssistantMessage, ids: dict[str, str], *, own: bool) -> list[JSON]:
    parts = sendable_parts(message, own=own)
    calls = [_call(part, ids[part.id]) for part in parts if isinstance(part, ToolCall)]
    text = message.text
    if is_blank(text) and not calls:
        return []
    item: JSON = {"role": "assistant", "content": None if is_blank(text) else text}
    for part in parts:
        if isinstance(part, Reasoning) and part.vendor:
            if field := part.vendor.get("field"):
                item[field] = item.get(field, "") + part.text
            if details := part.vendor.get("details"):
                item["reasoning_details"] = details
    if calls:
        item["tool_calls"] = calls
    return [item]


def _call(call: ToolCall, id: str) -> JSON:
    function = {"name": call.name, "arguments": json_text(call.arguments)}
    return {"id": id, "type": "function", "function": function, **(call.vendor or {})}


def _results(message: ToolMessage, ids: dict[str, str]) -> list[JSON]:
    """A `tool` message holds text only, so images and files follow in a message of the user."""
    items: list[JSON] = []
    attached: list[JSON] = []
    for result in message.parts:
        id = ids.get(result.call_id, result.call_id)
        content = [_content(part) for part in flagged_content(result)]
        lines = [part["text"] for part in content if part["type"] == "text"]
        if media := [part for part in content if part["type"] != "text"]:
            lines.append("(See the attachments in the next message.)")
            attached += [_text(f"Attachments of the result of {result.name} ({id}):"), *media]
        items.append({"role": "tool", "tool_call_id": id, "content": "\n".join(lines)})
    return items + _user(attached)


def _user(content: list[JSON]) -> list[JSON]:
    if not content:
        return []
    if all(part["type"] == "text" for part in content):  # some servers take a string only
        return [{"role": "user", "content": "\n".join([part["text"] for part in content])}]
    return [{"role": "user", "content": content}]


def _content(part: Content) -> JSON:
    if isinstance(part, Text):
        return _text(part.text)
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": {"url": part.url}}
    if text := document_text(part):
        return _text(titled(part, text))
    if part.inline:
        return {"type": "file", "file": {"filename": file_name(part), "file_data": part.url}}
    return _text(left_out(part))


def _text(text: str) -> JSON:
    return {"type": "text", "text": text}
