"""Messages as data for a model to read: one JSON object a line, where no text can close a tag."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from lite_agent.core import Document, Image, Message, Text, ToolCall, ToolResult, UserMessage, dumps
from lite_agent.strategies.compactors.marks import is_note
from lite_agent.strategies.compactors.tokens import clipped


def transcript(messages: Iterable[Message], tokens: int | None = None) -> Iterator[str]:
    """A line for each part but reasoning, whose text is clipped to `tokens`."""
    for message in messages:
        speaker: str = message.role
        if isinstance(message, UserMessage) and message.synthetic:
            speaker = "earlier summary" if is_note(message, "summary") else "agent"
        for part in message.parts:
            if isinstance(part, ToolCall):
                arguments = dumps(part.arguments, str)
                yield line(f"call of {part.name}", arguments, tokens)
            elif isinstance(part, ToolResult):
                outcome = "error" if part.is_error else "result"
                yield line(f"{outcome} of {part.name}", part.text, tokens)
            elif isinstance(part, Text):
                yield line(speaker, part.text, tokens)
            elif isinstance(part, Image | Document):
                yield line(speaker, f"[{part.type} {part.name or ''}]", tokens)


def line(speaker: str, text: str, tokens: int | None = None) -> str:
    """One line of a transcript."""
    said = text if tokens is None else clipped(text, tokens)
    return dumps({speaker: said}).replace("</", "<\\/")
