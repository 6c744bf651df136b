"""The messages to and from a server, watched so that an unreadable reply leaves nobody waiting.

The library drops a line that it cannot parse, and a reply that names no request. Here such a
reply is read leniently, or else fails its request. Servers also log to their standard output,
and a log can quote a reply. So what is doubtful takes effect only after a short wait, in which
the true reply wins.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from math import inf
from typing import Any, Self

import anyio
from mcp import types
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from lite_agent.integrations.mcp.answers import sendable

_SECONDS_FOR_TRUE_REPLY = 0.5
_LENIENT = json.JSONDecoder(strict=False)  # takes control characters inside strings
_OBJECT = re.compile(r'\{\s*"')
_PADDING = re.compile(r"[\s\ufeff\0\[\],]*")
# These look into text that is not JSON. Inside a string a quote is escaped, and does not match.
_ENVELOPE = re.compile(r"""["']jsonrpc["']\s*:|^\{\s*"(id|result|error)"\s*:""")
_KIND = re.compile(r"""["'](method|result|error)["']\s*:""")
_ID = re.compile(r"""(?:^\{|["']2\.0["']\s*,)\s*["']id["']\s*:\s*"?(\d{1,18})\b""")


class Exchange:
    """The requests that wait for a reply, and the replies to give them if no true one comes."""

    def __init__(self) -> None:
        self.deadline = inf
        """When `overdue` is to be called."""
        self._waiting: set[str] = set()
        self._last_id = 0
        self._just_notified = False
        self._suspects: set[str] = set()
        self._stand_ins: dict[str, SessionMessage] = {}
        self._fragments: list[str] = []

    def sent(self, message: types.JSONRPCMessage) -> None:
        """Note a message to the server."""
        if isinstance(message, types.JSONRPCRequest):
            self._waiting.add(str(message.id))
            self._last_id = max(self._last_id, message.id if isinstance(message.id, int) else 0)
        elif isinstance(message, types.JSONRPCNotification):
            self._just_notified = True
            if message.method == "notifications/cancelled":
                self._waiting.discard(str((message.params or {}).get("requestId")))

    def received(self, item: SessionMessage | Exception) -> Iterator[SessionMessage]:
        """The messages to pass on now."""
        if isinstance(item, ValidationError):
            yield from self._reread(_line_of(item))
        elif isinstance(item, SessionMessage):
            if isinstance(reply := item.message, types.JSONRPCResponse | types.JSONRPCError):
                self._note_reply(reply.id, reply.model_dump_json)
            yield item

    def overdue(self) -> Iterator[SessionMessage]:
        """A reply for each request whose own could not be read."""
        for text in re.split(r"\n(?=\{)", "\n".join(self._fragments)):
            kind = _KIND.search(text)
            if _ENVELOPE.search(text) and not (kind and kind[1] == "method"):
                for id in _ID.findall(text) or self._suspects:
                    self._stand_ins.setdefault(id, _failure(id, text))
        due = [reply for id, reply in self._stand_ins.items() if id in self._waiting]
        self._waiting -= self._stand_ins.keys()
        self.deadline, self._suspects, self._stand_ins, self._fragments = inf, set(), {}, []
        yield from due

    def _note_reply(self, id: object, text: Callable[[], str]) -> None:
        is_ours = re.fullmatch(r"[0-9]{1,18}", str(id)) and int(str(id)) <= self._last_id
        if is_ours or str(id) in self._waiting:
            self._waiting.discard(str(id))
            self._just_notified = False
        elif not self._just_notified:  # some servers answer notifications, with no id
            self._start_waiting()
            self._stand_ins = {it: _failure(it, text()) for it in self._waiting} | self._stand_ins

    def _reread(self, line: str) -> Iterator[SessionMessage]:
        first = _OBJECT.search(line)
        position = first.start() if first else 0
        may_be_log = not _PADDING.fullmatch(line, 0, position)
        with suppress(ValueError, RecursionError):
            while _OBJECT.match(line, position):
                value, end = _LENIENT.raw_decode(line, position)
                yield from self._recovered(sendable(value), may_be_log)
                padding = _PADDING.match(line, end)
                position = padding.end() if padding else end
        if position < len(line) and self._waiting:
            self._start_waiting()
            self._fragments.append(line[position:])

    def _recovered(self, value: dict[str, Any], may_be_log: bool) -> Iterator[SessionMessage]:
        if "jsonrpc" not in value and not {"id"} < value.keys() <= {"id", "result", "error"}:
            return  # a log in JSON
        id = str(value.get("id"))
        try:
            item = SessionMessage(
                types.jsonrpc_message_adapter.validate_python({**value, "jsonrpc": "2.0"})
            )
        except ValidationError:
            if "method" in value:
                return
            item = _failure(id, json.dumps(value))
        if not may_be_log:
            yield from self.received(item)
        elif "method" not in value and id in self._waiting:
            self._start_waiting()
            self._stand_ins[id] = item

    def _start_waiting(self) -> None:
        self._suspects |= self._waiting
        self.deadline = min(self.deadline, anyio.current_time() + _SECONDS_FOR_TRUE_REPLY)


def _line_of(error: ValidationError) -> str:
    """The line that the library could not parse."""
    for fault in error.errors():
        if fault["type"] == "json_invalid":
            return str(fault["input"])
        # The place begins with the kind of message that was tried.
        if len(fault["loc"]) == (2 if fault["type"] == "missing" else 1):
            return json.dumps(fault["input"])
    return ""


def _failure(id: str, text: str) -> SessionMessage:
    error = types.ErrorData(code=types.PARSE_ERROR, message=f"{text[:300]!r} is not a valid reply")
    return SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=id, error=error))


class _Stream:
    def __init__(self, stream: Any, exchange: Exchange) -> None:
        self._stream, self._exchange = stream, exchange

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._stream.aclose()


class Outgoing(_Stream):
    """The messages to a server."""

    async def send(self, item: SessionMessage) -> None:
        """Send one."""
        self._exchange.sent(item.message)
        await self._stream.send(item)


class Incoming(_Stream):
    """A server's messages. The library tells nobody when they end while no request is open."""

    def __init__(self, stream: Any, exchange: Exchange, on_end: Callable[[], None]) -> None:
        super().__init__(stream, exchange)
        self._on_end = on_end
        self._ready: Iterator[SessionMessage] = iter(())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage:
        exchange = self._exchange
        while (item := next(self._ready, None)) is None:
            if anyio.current_time() >= exchange.deadline:
                self._ready = exchange.overdue()
                continue
            try:
                with anyio.CancelScope(deadline=exchange.deadline):
                    self._ready = exchange.received(await self._stream.receive())
            except anyio.EndOfStream:
                if exchange.deadline == inf:
                    raise StopAsyncIteration from None
                self._ready = exchange.overdue()
        return item

    async def __aexit__(self, *exception: object) -> None:
        self._on_end()
        await super().__aexit__()
