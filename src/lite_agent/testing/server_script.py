"""What a `ScriptedServer` can be told to answer, and the HTTP reply that each item stands for."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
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

    format: WireFormat | Literal["other"]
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


Frames: TypeAlias = Sequence[bytes] | RawReply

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

Render: TypeAlias = Callable[[ModelResponse | ProviderError, ReceivedRequest], Frames | None]
"""Writes a reply in a wire format of your own, or returns None if the format cannot say it.

The last frame of a response is the one that marks its end. An error with status 200 comes in the
middle of a reply, and is written as an event; any other is a `RawReply` with the vendor's status.
"""


class Unsayable(ConfigError):
    """A `Render` function has no way to write a script's item."""


@dataclass(frozen=True, slots=True)
class HTTPReply:
    """What goes on the socket. With no `status`, not even the head is sent."""

    status: int | None
    headers: Mapping[str, str]
    frames: Sequence[bytes]
    ending: Ending = "close"


@dataclass(frozen=True, slots=True)
class Writer:
    """Writes the items for one request: in its format, or else with the user's `render`."""

    request: ReceivedRequest
    serial: int
    stream: bool
    render: Render | None = None

    def write(self, item: ServerItem) -> HTTPReply:
        """The HTTP reply that an item stands for."""
        if callable(item):
            return self.write(item(self.request))
        if isinstance(item, Fault):
            return self._fault(item)
        if isinstance(item, RawReply):
            return _raw(item)
        format, body = self.request.format, self.request.body
        if isinstance(item, ProviderError):
            if format == "other" and not _as_ending(item):
                return self._rendered(item)
            return error_reply("openai-chat" if format == "other" else format, item)
        response = _response(item, self.serial)
        if format == "other":
            return self._rendered(response)
        if not self.stream:
            return _json_reply(200, wire_replies.whole(format, response, body, self.serial))
        return _raw(RawReply(wire_replies.frames(format, response, body, self.serial)))

    def _fault(self, fault: Fault) -> HTTPReply:
        reply, then = self.write(fault.reply), fault.then
        sent = list(reply.frames[: fault.after])
        if not isinstance(then, ProviderError):
            return replace(reply, frames=sent, ending=then)
        if ending := _as_ending(then):
            return replace(reply, frames=sent, ending=ending)
        if self.request.format == "other":
            sent += self._rendered(ProviderError(str(then), then.kind, status=200)).frames
        else:
            sent.append(wire_replies.error_frame(self.request.format, then))
        return replace(reply, frames=sent)

    def _rendered(self, reply: ModelResponse | ProviderError) -> HTTPReply:
        frames = self.render(reply, self.request) if self.render else None
        if frames is None:
            raise Unsayable(f"The render function returned None for {reply!r}.")
        if not isinstance(frames, RawReply | bytes) and isinstance(frames, Iterable):
            frames = list(frames)
        raw = frames if isinstance(frames, RawReply) else RawReply(frames)
        pieces = raw.body if isinstance(raw.body, list | tuple) else [raw.body]
        if not all(isinstance(piece, bytes) for piece in pieces):
            raise ConfigError(f"A render function returns a list of bytes, not {frames!r}.")
        return _raw(raw)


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


def _raw(reply: RawReply) -> HTTPReply:
    frames = [reply.body] if isinstance(reply.body, bytes) else reply.body
    is_json = reply.status >= 300 or b"".join(frames[:1]).startswith(b"{")
    headers = {"content-type": "application/json" if is_json else "text/event-stream"}
    headers |= {name.lower(): value for name, value in reply.headers.items()}
    return HTTPReply(reply.status, headers, frames)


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
