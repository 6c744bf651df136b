"""A session as text for a person."""

from __future__ import annotations

from collections.abc import Iterator

from lite_agent.cli.terminal import escape_controls, one_line
from lite_agent.core import Message, Pending, SessionState, Text, ToolCall, ToolResult, dumps

_RESULT_LIMIT = 1000


def transcript(state: SessionState, *, everything: bool = False) -> Iterator[str]:
    """Lines to print. With `everything`: reasoning, the agent's own messages, whole results."""
    for message in state.messages:
        if everything or not (message.role == "user" and message.synthetic):
            yield from _lines(message, everything)
    for queued in state.queued:
        yield _labelled("queued", queued.text)
    yield from map(pending_line, state.pending)
    usage = state.usage
    yield (
        f"-- {state.head} entries, {usage.model_calls} model calls, {usage.input_tokens} tokens "
        f"in, {usage.output_tokens} out{'; a run has not ended' if state.running else ''}"
    )


def pending_line(pending: Pending) -> str:
    """What waits, and the id to decide it by."""
    return f"pending {pending.id}: {_shown(pending.call)} {one_line(pending.prompt)}".rstrip()


def _lines(message: Message, everything: bool) -> Iterator[str]:
    for part in message.parts:
        match part.type:
            case "text":
                yield _labelled(message.role, part.text)
            case "image" | "document":
                yield _labelled(message.role, f"[{part.type} {part.name or part.url[:40]}]")
            case "reasoning" if everything and part.text:
                yield _labelled("thinking", part.text)
            case "tool_call":
                yield _labelled("call", _shown(part))
            case "tool_result":
                yield _labelled(
                    "error" if part.is_error else "result", _result_text(part, everything)
                )


def _shown(call: ToolCall) -> str:
    arguments = call.malformed or dumps(call.arguments)
    return one_line(f"{call.name} {arguments}", limit=2000)


def _result_text(result: ToolResult, everything: bool) -> str:
    text = "\n".join(it.text if isinstance(it, Text) else f"[{it.type}]" for it in result.content)
    if everything or len(text) <= _RESULT_LIMIT:
        return text
    return f"{text[:_RESULT_LIMIT]}... [{len(text) - _RESULT_LIMIT} more characters]"


def _labelled(label: str, text: str) -> str:
    """Later lines are indented, so that no text can pose as another speaker."""
    return f"{label}: " + "\n    ".join(escape_controls(text).splitlines())
