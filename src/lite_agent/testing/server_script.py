"""What a `ScriptedServer` can be told to answer, and the HTTP reply that each item stands for."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from lite_agent.core import (
    AssistantMessage,
    AssistantPart,
    ConfigError,
    ModelResponse,
    ProviderError,
    Text,
    ToolCall,
    Usage,
)
from lite_agent.testing import wire_replies
from lite_agent.testing.request_rules import JSON, WireFormat

Ending: TypeAlias = Literal["close", "drop", "stall"]

_USAGE = Usage(input_tokens=10, output_tokens=5)


@dataclass(frozen=True, slots=True)
class ReceivedRequest:
    """A request as the server got it. The names of its headers are in lower case."""

    format: WireFormat
    path: str
    headers: Mapping[str, str]
    body: JSON


@dataclass(frozen=True, slots=True)
class RawReply:
    """Exactly these bytes. A list of them is sent one by one, and a `Fault` counts them."""

    body: bytes | Sequence[bytes]
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Fault:
    """A reply that goes wrong after `after` events; a negative number counts from the end.

    "close" ends the body as if nothing were missing, "drop" breaks the connection, "stall" goes
    silent, and a `ProviderError` is sent as an error event.
    """

    reply: ServerItem
    then: Ending | ProviderError
    after: int = -3

    def __post_init__(self) -> None:
        if not isinstance(self.then, ProviderError) and self.then not in ("close", "drop", "stall"):
            raise ConfigError(f"{self.then!r} is not 'close', 'drop', 'stall' or a ProviderError.")


ServerItem: TypeAlias = (
    str
    | AssistantPart
    | Sequence[str | AssistantPart]
    | ModelResponse
    | ProviderError
    | RawReply
    | Fault
    | Callable[[ReceivedRequest], "ServerItem"]
)


@dataclass(frozen=True, slots=True)
class HTTPReply:
    """What goes on the socket. With no `status`, not even the head is sent."""

    status: int | None
    headers: Mapping[str, str]
    frames: Sequence[bytes]
    ending: Ending = "close"


def render(item: ServerItem, request: ReceivedRequest, serial: int, *, stream: bool) -> HTTPReply:
    """Write a script's item in the request's format."""
    if callable(item):
        return render(item(request), request, serial, stream=stream)
    if isinstance(item, Fault):
        reply = render(item.reply, request, serial, stream=stream)
        sent = list(reply.frames[: item.after])
        if not isinstance(item.then, ProviderError):
            return replace(reply, frames=sent, ending=item.then)
        if ending := _as_ending(item.then):
            return replace(reply, frames=sent, ending=ending)
        return replace(reply, frames=[*sent, wire_replies.error_frame(request.format, item.then)])
    if isinstance(item, RawReply):
        frames = [item.body] if isinstance(item.body, bytes) else item.body
        is_json = item.status >= 300 or b"".join(frames[:1]).startswith(b"{")
        headers = {"content-type": "application/json" if is_json else "text/event-stream"}
        headers |= {name.lower(): value for name, value in item.headers.items()}
        return HTTPReply(item.status, headers, frames)
    if isinstance(item, ProviderError):
        return error_reply(request.format, item)
    response = _response(item, serial)
    if not stream:
        return _json_reply(200, wire_replies.whole(request.format, response, request.body, serial))
    frames = wire_replies.frames(request.format, response, request.body, serial)
    return HTTPReply(200, {"content-type": "text/event-stream"}, frames)


def error_reply(format: WireFormat, error: ProviderError) -> HTTPReply:
    """The reply that a provider should turn into an error like this one."""
    if error.kind == "network":
        return HTTPReply(None, {}, (), "drop")
    if error.kind == "cut_stream":
        return HTTPReply(200, {"content-type": "text/event-stream"}, ())
    reply = _json_reply(*wire_replies.error_body(format, error))
    if error.retry_after is None:
        return reply
    return replace(reply, headers={**reply.headers, "retry-after": f"{error.retry_after:g}"})


def _as_ending(error: ProviderError) -> Ending | None:
    endings: dict[str, Ending] = {"network": "drop", "cut_stream": "close"}
    return endings.get(error.kind)


def _json_reply(status: int, body: JSON) -> HTTPReply:
    return HTTPReply(status, {"content-type": "application/json"}, [json.dumps(body).encode()])


def _response(item: object, serial: int) -> ModelResponse:
    if isinstance(item, ModelResponse):
        return item
    parts: list[AssistantPart] = []
    for index, part in enumerate(item if isinstance(item, list | tuple) else [item]):
        if isinstance(part, ToolCall) and not part.id:
            part = replace(part, id=f"call_{serial}_{index}")
        if not isinstance(part, str | AssistantPart):
            raise ConfigError(f"A reply is made of text, reasoning and calls, not of {part!r}.")
        parts.append(Text(part) if isinstance(part, str) else part)
    return ModelResponse(AssistantMessage(tuple(parts)), usage=_USAGE)
