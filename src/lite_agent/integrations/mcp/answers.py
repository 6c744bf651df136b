"""What a served agent tells its caller: a run's result, and forms for what it waits for."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from mcp import types

from lite_agent.core import (
    Approve,
    Decision,
    Deny,
    OutputError,
    Pending,
    RunResult,
    dumps,
    jsonable,
)

OUTPUT_SCHEMA = {
    "type": "object",
    "properties": {
        "text": {"type": "string"},
        "output": {"description": "The agent's answer, or null if the run ended without one."},
        "stop_reason": {"type": "string"},
        "session_id": {"type": ["string", "null"]},
        "pending": {"type": "array", "items": {"type": "object"}},
    },
    "required": ["text", "output", "stop_reason", "session_id", "pending"],
}

_YES_OR_NO = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Approve", "default": False}},
    "required": ["approve"],
}


def answer(result: RunResult[Any], *, kept: bool) -> types.CallToolResult:
    """The result as text for a model, and as data for a program."""
    output = None
    with suppress(OutputError):
        output = None if result.pending else jsonable(result.output, fallback=str)
    said = result.text if output is None else output
    notes = [said if isinstance(said, str) else dumps(said)]
    for it in result.pending:
        if it.kind == "input":
            options = f" Options: {', '.join(it.options)}." if it.options else ""
            notes.append(f"The agent asks: {it.prompt}{options} Send the answer as the prompt.")
            break  # a prompt answers one question
    if waiting := ", ".join(it.call.name for it in result.pending if it.kind == "approval"):
        notes.append(
            f"The agent waits for a person to approve: {waiting}. "
            "To hear the outcome, call again later with the session_id and no prompt."
        )
    failed = result.stop_reason not in ("stop", "suspended")
    if failed:
        notes.append(f"The agent stopped before it had finished: {result.stop_reason}.")
    if kept:
        notes.append(f"session_id: {result.session_id}")
    data = {
        "text": result.text,
        "output": output,
        "stop_reason": result.stop_reason,
        "session_id": result.session_id if kept else None,
        "pending": [{"id": it.id, "kind": it.kind, "tool": it.call.name} for it in result.pending],
    }
    content: list[types.ContentBlock] = [types.TextContent(text=sendable(it)) for it in notes if it]
    return types.CallToolResult(content=content, structured_content=sendable(data), is_error=failed)


def refusal(message: str) -> types.CallToolResult:
    """An error that the calling model can act on."""
    return types.CallToolResult(content=[types.TextContent(text=sendable(message))], is_error=True)


def forms(pending: Iterable[Pending]) -> dict[str, types.ElicitRequestFormParams]:
    """A form for each approval, by its id. The arguments are escaped, so none can mislead."""
    return {
        it.id: types.ElicitRequestFormParams(
            message=sendable(
                f"Allow {it.call.name} with {json.dumps(it.call.arguments)}? {it.prompt}"
            ),
            requested_schema=_YES_OR_NO,
        )
        for it in pending
        if it.kind == "approval"
    }


def decided(
    replies: Mapping[str, object], pending: Iterable[Pending], by: str
) -> dict[str, Decision]:
    """Only a plain yes approves. A form that was dismissed decides nothing."""
    decisions: dict[str, Decision] = {}
    for it in pending:
        reply = replies.get(it.id) if it.kind == "approval" else None
        if isinstance(reply, types.ElicitResult) and reply.action != "cancel":
            yes = reply.action == "accept" and (reply.content or {}).get("approve") is True
            decisions[it.id] = Approve(by=by) if yes else Deny(by=by)
    return decisions


def sendable(data: Any) -> Any:
    """JSON data without lone surrogates, which would end the connection."""
    return json.loads(json.dumps(data, ensure_ascii=False).encode(errors="replace"))
