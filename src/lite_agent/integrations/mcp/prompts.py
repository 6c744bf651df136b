"""A server's prompts: messages that it writes from a few arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from lite_agent.core import AssistantMessage, LiteAgentError, Message, Text, UserMessage
from lite_agent.integrations.mcp.remote import Remote
from lite_agent.integrations.mcp.results import content_of
from lite_agent.integrations.mcp.unchecked import as_sent


@dataclass(frozen=True, slots=True)
class MCPPrompt:
    """A prompt that a server offers. `arguments` maps each argument's name to its description."""

    name: str
    description: str
    arguments: Mapping[str, str]
    required: tuple[str, ...]


async def list_prompts(remote: Remote, report: Callable[[str], None]) -> list[MCPPrompt]:
    """In the server's order. `report` hears of what is left out."""
    found = []
    for entry in await remote.list_all("prompts", lambda it: it.list_prompts):
        try:
            listed = entry.get("arguments") or []
            arguments = {str(it["name"]): _description(it) for it in listed}
            required = tuple(str(it["name"]) for it in listed if it.get("required"))
            found.append(MCPPrompt(str(entry["name"]), _description(entry), arguments, required))
        except (AttributeError, KeyError, TypeError):
            report(f"A prompt is left out, as it or an argument has no name: {entry!r:.200}")
    return found


def _description(entry: Mapping[str, Any]) -> str:
    return str(entry.get("description") or entry.get("title") or "")


async def get_prompt(
    remote: Remote,
    name: str,
    arguments: dict[str, str],
    timeout: float | None,
    report: Callable[[str], None],
) -> list[Message]:
    """The protocol has one block in a message, so neighbours of one role become one message."""
    what = f"give the prompt {name!r}"
    result = await remote.ask(what, lambda it: it.get_prompt(name, arguments), timeout)
    sent = as_sent(result)["messages"]
    if not all(isinstance(it, dict) and "content" in it for it in sent):
        raise LiteAgentError(
            f"The MCP server {remote.name!r} did not {what}: a message has no content."
        )
    messages: list[Message] = []
    for is_reply, group in groupby(sent, lambda it: it.get("role") == "assistant"):
        parts = content_of([block for it in group for block in _blocks(it["content"])], report)
        said = [it for it in parts if is_reply and isinstance(it, Text)]
        # No vendor takes an image or a document from the assistant, so the user shows it.
        shown = [it for it in parts if not (is_reply and isinstance(it, Text))]
        if said:
            messages.append(AssistantMessage(tuple(said)))
        if shown:
            messages.append(UserMessage(tuple(shown)))
    return messages


def _blocks(content: object) -> list[Any]:
    return content if isinstance(content, list) else [content]
