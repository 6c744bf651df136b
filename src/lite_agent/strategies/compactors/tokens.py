"""Token counts without a tokenizer. The layers correct them by what the model reports."""

from __future__ import annotations

from collections.abc import Iterable

from lite_agent.core import (
    AssistantPart,
    Content,
    Document,
    History,
    Image,
    Message,
    ModelRequest,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    dumps,
)

_FRAME = 4
"""What a chat template puts around a message."""
_CALL_FRAME = 10
"""The same for a call or a result, with its id."""
_PICTURE = 1600


def estimate_tokens(messages: Iterable[Message]) -> int:
    """About how many tokens messages take. Of a `History`, only new messages are looked at."""
    if not isinstance(messages, History):
        return sum(map(message_tokens, messages))
    return messages.scan(_running_total)[-1] if messages else 0


def request_tokens(request: ModelRequest) -> int:
    """The estimate for a whole request: its system prompt, its tools and its messages."""
    tools = [[it.name, it.description, it.schema] for it in request.tools]
    fixed = text_tokens(request.system) + json_tokens(tools) + _CALL_FRAME * len(tools)
    return fixed + estimate_tokens(request.messages)


def _running_total(message: Message, before: int | None) -> int:
    return (before or 0) + message_tokens(message)


def message_tokens(message: Message) -> int:
    """The estimate for one message."""
    return _FRAME + sum(map(part_tokens, message.parts))


def part_tokens(part: Content | AssistantPart | ToolResult) -> int:
    """The estimate for one part of a message."""
    if isinstance(part, Text | Reasoning):
        return text_tokens(part.text)
    if isinstance(part, ToolResult):
        return _CALL_FRAME + sum(map(part_tokens, part.content))
    if isinstance(part, ToolCall):
        return _CALL_FRAME + text_tokens(part.name) + json_tokens(part.arguments)
    if isinstance(part, Image):
        return _PICTURE
    if isinstance(part, Document):
        is_text = part.url.startswith(("data:text/", "data:application/json"))
        return len(part.url) * 3 // 16 if is_text else max(_PICTURE, len(part.url) // 200)
    return json_tokens(part.vendor)


def json_tokens(value: object) -> int:
    """The estimate for a value that is sent as JSON."""
    return text_tokens(dumps(value, str))


def text_tokens(text: str) -> int:
    """Four bytes of UTF-8 to a token."""
    return (len(text if text.isascii() else text.encode(errors="replace")) + 3) // 4


def start_of(text: str, tokens: int) -> str:
    """The longest start of a text that takes at most this many tokens."""
    size = max(tokens, 0) * 4
    return text[: len(text[:size].encode(errors="replace")[:size].decode(errors="ignore"))]


def end_of(text: str, tokens: int) -> str:
    """The longest end of a text that takes at most this many tokens."""
    return start_of(text[-tokens * 4 :][::-1], tokens)[::-1] if tokens > 0 else ""


def clipped(text: str, tokens: int) -> str:
    """A text without its middle, if it takes more than this many tokens."""
    if text_tokens(text) <= tokens:
        return text
    return f"{start_of(text, tokens * 2 // 3 - 2)} [...] {end_of(text, tokens // 3)}"
