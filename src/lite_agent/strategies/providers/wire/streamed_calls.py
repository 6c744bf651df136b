"""Puts tool calls together from their pieces, for every format.

A call's arguments should be its pieces, joined, and they are whenever that is a JSON object. But
servers also send `{}` before or after the real arguments, repeat them at the end, or send all the
text so far in each piece. Invariants:

- A call that is sent twice under one id is one call.
- Arguments are only ever an object that the server sent whole. Anything else is `malformed`.
- A delta cannot be taken back, so pieces that may be a repeat are held until the reply ends.
- The work is linear in the pieces.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from itertools import pairwise

from lite_agent.core import DeltaSink, ToolCall, ToolCallDelta
from lite_agent.strategies.providers.wire.encoding import JSON

_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder()


@dataclass(slots=True)
class StreamedCall:
    """What has come of one call."""

    number: int
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    start: int = 0
    """How many pieces came before the server last began this call again."""
    length: int = 0
    sent: list[str] = field(default_factory=list)
    vendor: JSON | None = None

    def begin_again(self) -> None:
        """The server has named the call again. Other arguments after that are another call."""
        self.start = len(self.pieces)

    def may_repeat(self, text: str) -> bool:
        """Whether a piece may start the arguments again, and not continue them."""
        if not self.pieces or not text.lstrip().startswith("{"):
            return False
        if self.pieces[-1].rstrip().endswith("}"):
            return True
        return len(text) >= self.length and text.startswith("".join(self.pieces))

    def parts(self) -> list[tuple[str, ToolCall]]:
        """The call with its arguments' text; or several, if the server gave them one place."""
        joined = "".join(self.pieces)
        part = ToolCall.parse(self.id, self.name, joined, self.vendor)
        if part.malformed is None:
            return [(joined, part)]
        first, *others = self._untangled(joined)
        parts = [(first, ToolCall.parse(self.id, self.name, first, self.vendor))]
        return parts + [(text, ToolCall.parse(self.id, self.name, text)) for text in others]

    def _untangled(self, joined: str) -> list[str]:
        objects = _objects(joined)
        if not objects:
            grows = all(after.startswith(before) for before, after in pairwise(self.pieces))
            last = "".join(self.pieces[-1:])
            return [last if grows and _objects(last) else joined]
        if self.id or not self.start:
            objects = _without_repeats(objects)
        return [text for text, _ in objects] if self.start or not objects[1:] else [joined]


class StreamedCalls:
    """The calls of one reply. Their deltas go to `sink`."""

    def __init__(self, sink: DeltaSink) -> None:
        self.calls: list[StreamedCall] = []
        self._sink = sink
        self._holding = False

    def begin(self, id: object = None, name: object = None) -> StreamedCall:
        """Add a call."""
        call = StreamedCall(len(self.calls), str(id or ""), str(name or ""))
        self.calls.append(call)
        return call

    def extend(self, call: StreamedCall, text: str = "") -> None:
        """Add a piece of the arguments. With none, only the call's name is told."""
        if call.may_repeat(text):
            if call.id and call.pieces == ["{}"]:
                call.pieces, call.start, call.length = [], 0, 0
            else:
                self._holding = True
        if text and (call.pieces or not text.isspace()):
            call.pieces.append(text)
            call.length += len(text)
        if not self._holding:
            self._send(call, call.number, "" if call.pieces == ["{}"] else text)

    def settle(self, call: StreamedCall, text: str) -> None:
        """Take the server's last word on the arguments, unless it is empty."""
        streamed = "".join(call.pieces[call.start :])
        if text.startswith(streamed):
            if rest := text[len(streamed) :]:
                self.extend(call, rest)
        elif text.strip() not in ("", "{}"):
            call.pieces[call.start :] = [text]

    def finish(self) -> list[list[ToolCall]]:
        """Send what was held, and return the parts that each call has become."""
        found: list[list[ToolCall]] = []
        number = 0
        for call in self.calls:
            found.append([])
            for text, part in call.parts():
                found[-1].append(part)
                sent, whole = "".join(call.sent).lstrip(), text.lstrip()
                rest = whole[len(sent) :] if whole.startswith(sent) else ""
                if rest or not call.sent:
                    self._send(call, number, rest)
                call.sent = []  # nothing was sent of a further part
                number += 1
        return found

    def _send(self, call: StreamedCall, number: int, text: str) -> None:
        call.sent.append(text)
        self._sink(ToolCallDelta(number, call.name, text))


def _objects(text: str) -> list[tuple[str, JSON]]:
    """The JSON objects that stand in a row, with their text; none if there is anything else."""
    objects: list[tuple[str, JSON]] = []
    end, text = 0, text.strip()
    while end < len(text):
        try:
            start = _SPACE.match(text, end).end()  # type: ignore[union-attr]
            value, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError):
            return []
        if not isinstance(value, dict):
            return []
        objects.append((text[start:end], value))
    return objects


def _without_repeats(objects: list[tuple[str, JSON]]) -> list[tuple[str, JSON]]:
    """Of neighbours where one holds all of the other, the fuller one."""
    kept = objects[:1]
    for text, value in objects[1:]:
        before = kept[-1][1]
        if before.items() < value.items():
            kept[-1] = text, value
        elif not value.items() <= before.items():
            kept.append((text, value))
    return kept
