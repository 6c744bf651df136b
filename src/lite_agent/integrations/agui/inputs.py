"""What a client sends: read within limits, and turned into a prompt and decisions."""

from __future__ import annotations

import json
import re
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any, TypeVar

import ag_ui.core as ag
import anyio
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request

from lite_agent.core import Answer, Approve, Content, Decision, Deny, Document, Image, Pending, Text
from lite_agent.integrations.agui.notes import STATE, TOOLS

Model = TypeVar("Model", bound=BaseModel)

BODY_SECONDS = 30
MAX_ID = 200
PARTS = "agui.parts"
"""The one key of an answer that is a tool's result with media."""

_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Steering(BaseModel):
    """The body of a steer."""

    model_config = ConfigDict(extra="forbid", strict=True)

    text: str
    follow_up: bool = Field(False, alias="followUp")


async def read(request: Request, model: type[Model], max_body: int) -> Model:
    """A request's body, or an HTTP error."""
    require_json(request)
    too_large = HTTPException(413, f"The body is over {max_body:,} bytes.")
    length, body = request.headers.get("content-length", ""), bytearray()
    if length.isdecimal() and int(length[:20]) > max_body:
        raise too_large
    with anyio.move_on_after(BODY_SECONDS) as patience:
        more = True
        while more:
            message = await request.receive()
            if message["type"] != "http.request":
                raise HTTPException(400, "The client left before its body was whole.")
            body += message.get("body", b"")
            more = message.get("more_body", False)
            if len(body) > max_body:
                raise too_large
    if patience.cancelled_caught:
        raise HTTPException(408, f"The whole body did not come within {BODY_SECONDS} s.")
    try:
        return _parsed(body, model)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))[:200] or "the body"
        raise HTTPException(422, f"{place}: {first['msg'][:500]}") from error


def _parsed(body: bytes | bytearray, model: type[Model]) -> Model:
    """Half a surrogate pair becomes "?". A client may have it from us, and send it for ever."""
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        if error.errors()[0]["type"] != "json_invalid":
            raise
    with suppress(ValueError, RecursionError):
        body = json.dumps(json.loads(body), ensure_ascii=False).encode(errors="replace")
    return model.model_validate_json(body)


def require_json(request: Request) -> None:
    """A page of another site can post a form with the user's cookies, but not JSON."""
    if (
        request.headers.get("content-type", "").partition(";")[0].strip().lower()
        != "application/json"
    ):
        raise HTTPException(415, "Send the header `Content-Type: application/json`.")


def checked_id(name: str, id: str) -> str:
    """An id of the client's, or an HTTP error."""
    if not 0 < len(id) <= MAX_ID or "\n" in id:  # no route matches a line break
        raise HTTPException(422, f"{name} has from 1 to {MAX_ID} characters, on one line.")
    return id


def new_messages(messages: Sequence[ag.Message], known: Container[object]) -> list[ag.UserMessage]:
    """The user's last words. The rest of a client's history is not believed: the log has it."""
    last = takewhile(lambda it: it.role == "user" and it.id not in known, reversed(messages))
    return [it for it in last if isinstance(it, ag.UserMessage)][::-1]


def prompt_of(messages: Iterable[ag.UserMessage]) -> list[Content]:
    """Messages as one prompt."""
    prompt = [part for message in messages for part in content_of(message)]
    if all(isinstance(it, Text) and not it.text.strip() for it in prompt):
        raise HTTPException(422, "The user's message is empty.")
    return prompt


def content_of(message: ag.UserMessage | ag.ToolMessage) -> list[Content]:
    """What a message holds, or an HTTP error."""
    content = message.content
    return [Text(content)] if isinstance(content, str) else [*map(_content, content)]


def brought_by(order: ag.RunAgentInput, taken: Iterable[str]) -> dict[str, object]:
    """The client's tools, and its state if it sent one, by the kind of their notes."""
    names, tools = set(taken), []
    for tool in order.tools or ():
        schema: Any = tool.parameters or {}
        if not _TOOL_NAME.fullmatch(tool.name):
            raise HTTPException(422, "A tool's name has 1 to 64 of A-Z, a-z, 0-9, _ and -.")
        if tool.name in names:
            raise HTTPException(422, f"There is a tool named {tool.name!r} already.")
        if not isinstance(schema, dict) or schema.get("type", "object") != "object":
            raise HTTPException(422, f"The parameters of {tool.name!r} are no object's schema.")
        names.add(tool.name)
        schema = {"type": "object", "properties": {}, **schema}
        tools.append({"name": tool.name, "description": tool.description, "parameters": schema})
    brought = {TOOLS: tools} if order.state is None else {TOOLS: tools, STATE: order.state}
    try:
        json.dumps(brought, allow_nan=False)
    except ValueError as error:
        raise HTTPException(422, "The state or a tool has a number that JSON lacks.") from error
    return dict(brought)


def result_of(message: ag.ToolMessage, by: str) -> Answer | Deny:
    """What a client's tool gave."""
    if message.error:
        return Deny(by=by, reason=message.error)
    if isinstance(message.content, str):
        return Answer(message.content, by)
    content_of(message)  # refuses what a prompt may not have
    return Answer({PARTS: [it.model_dump(mode="json") for it in message.content]}, by)


def _content(part: ag.ContentPart) -> Content:
    if isinstance(part, ag.TextPart):
        return Text(part.text)
    # A URL would have the model's server fetch whatever a client names.
    if isinstance(part, ag.ImagePart | ag.DocumentPart) and isinstance(part.source, ag.DataSource):
        kind = Image if isinstance(part, ag.ImagePart) else Document
        return kind(f"data:{part.source.mime_type};base64,{part.source.value}")
    raise HTTPException(422, "A message holds text, and images and documents as inline data.")


def decisions_of(
    entries: Iterable[ag.ResumeEntry], pending: Iterable[Pending], by: str
) -> dict[str, Decision]:
    """Answers to interrupts. Only `true` approves."""
    kinds = {it.id: it.kind for it in pending}
    decisions: dict[str, Decision] = {}
    for entry in entries:
        id, payload = entry.interrupt_id, entry.payload
        if entry.status == "cancelled" or id not in kinds:  # the kernel knows if it was decided
            decisions[id] = Deny(by=by)
        elif kinds[id] == "input":
            decisions[id] = Answer(payload, by)
        else:
            decisions[id] = _approval(payload, by)
    return decisions


def _approval(payload: object, by: str) -> Decision:
    match payload:
        case {"approved": True, "editedArgs": dict(edited)}:
            return Approve(by=by, arguments=edited)
        case {"approved": True, **rest} if rest.get("editedArgs") is None:
            return Approve(by=by)
        case {"approved": False, **rest}:
            return Deny(by=by, reason=str(rest.get("reason") or ""))
        case bool():
            return _approval({"approved": payload}, by)
    raise HTTPException(422, 'An approval\'s payload is {"approved": true} or {"approved": false}.')
