"""Reads the text that an open model writes into an answer, reasoning and tool calls.

The dialect is Hermes': `<think>...</think>` and `<tool_call>{"name": ..., "arguments": {...}}
</tool_call>`. Nothing here does I/O.

Invariants:
- The parts, and the deltas once joined, are the same wherever the chunks split.
- No tag, and nothing inside a call, reaches a `TextDelta`. White space that only sets off a tag
  is dropped with it.
- A call is well formed only if the model wrote all of its JSON. Any other is `malformed`.
- The work is linear in the text.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Literal

from lite_agent.core import (
    AssistantPart,
    DeltaSink,
    Reasoning,
    ReasoningDelta,
    Text,
    TextDelta,
    ToolCall,
    ToolCallDelta,
)

CALL, END_CALL = "<tool_call>", "</tool_call>"
THINK, END_THINK = "<think>", "</think>"

_Mode = Literal["text", "reasoning", "call", "string"]
"""Where the reader is. `string` is a JSON string in a call, in which a tag is only data."""

_NAME = re.compile(r'"name"\s*:\s*"([\w-]{1,64})"', re.ASCII)


class Marks:
    """Finds any of some strings in text that arrives in chunks."""

    def __init__(self, marks: Iterable[str]) -> None:
        self._marks = sorted({mark for mark in marks if mark}, key=len)
        self._pattern = re.compile("|".join(map(re.escape, self._marks)) or "(?!)")

    def find(self, text: str, start: int = 0) -> tuple[int, str | None]:
        """The first mark and its place; or else None, and the place where one may be beginning."""
        if found := self._pattern.search(text, start):
            return found.start(), found.group()
        longest = len(self._marks[-1]) if self._marks else 0
        for place in range(max(start, len(text) - longest + 1), len(text)):
            if any(mark.startswith(text[place:]) for mark in self._marks):
                return place, None
        return len(text), None


class TaggedReader:
    """Reads one reply: `feed` it the chunks, then `finish`.

    Without `calls`, only reasoning is read out. Pass `thinking` if the prompt ends in `<think>`.
    """

    def __init__(self, sink: DeltaSink, *, calls: bool = True, thinking: bool = False) -> None:
        self._sink = sink
        self._marks: dict[_Mode, Marks] = {
            "text": Marks([THINK, END_THINK, *([CALL, END_CALL] if calls else [])]),
            "reasoning": Marks([THINK, END_THINK]),
            "call": Marks([CALL, END_CALL, '"']),
            "string": Marks(["\\\\", '\\"', '"']),
        }
        self._mode: _Mode = "reasoning" if thinking else "text"
        self._parts: list[AssistantPart] = []
        self._calls = 0
        self._open: list[str] = []  # the part being read
        self._held = ""  # what may be the start of a mark
        self._space: list[str] = []  # white space that counts only if words follow it
        self._gap = ""  # the white space that ended the answer's last part
        self._after_tag = thinking
        self._before_think: list[str] | None = None if thinking else []

    @property
    def thinking(self) -> bool:
        """Whether the reader is inside `<think>`."""
        return self._mode == "reasoning"

    def feed(self, chunk: str, /) -> None:
        """Read on, and send the sink whatever is now certain."""
        text, start = self._held + chunk, 0
        while True:
            place, mark = self._marks[self._mode].find(text, start)
            self._take(text[start:place])
            if mark is None:
                self._held = text[place:]
                return
            self._pass(mark)
            start = place + len(mark)

    def finish(self, *, cut: bool = False) -> tuple[AssistantPart, ...]:
        """Return the reply's parts. If it was `cut` short, a call left open is malformed."""
        if self._mode in ("call", "string"):
            self._end_call(whole=not cut and self._mode == "call")
        else:
            if not cut:
                self._take(self._held)
            self._end_prose()
        return tuple(self._parts)

    def _take(self, text: str) -> None:
        if self._before_think is not None:
            self._before_think.append(text)
        if self._mode in ("call", "string"):
            self._open.append(text)
            return
        if self._after_tag:
            text = text.lstrip()
        if words := text.rstrip():
            if self._mode == "text":
                self._space.insert(0, self._gap)
                self._gap = ""
            said = "".join([*self._space, words])
            self._space, self._after_tag = [], False
            self._open.append(said)
            self._sink(ReasoningDelta(said) if self.thinking else TextDelta(said))
        self._space.append(text[len(words) :])

    def _pass(self, mark: str) -> None:
        if not mark.startswith("<"):
            self._take(mark)
            if mark == '"':
                self._mode = "string" if self._mode == "call" else "call"
            return
        if self._mode == "call":
            self._end_call(whole=True)
        else:
            self._end_prose()
        if mark == END_THINK and self._before_think is not None:
            # The model was thinking from its first word, so its calls so far were only sketches.
            thought = "".join(self._before_think).strip()
            self._parts, self._gap = [Reasoning(thought)] if thought else [], ""
        if mark in (THINK, END_THINK):
            self._before_think = None
        elif self._before_think is not None:
            self._before_think.append(mark)
        self._mode = "call" if mark == CALL else "reasoning" if mark == THINK else "text"
        self._after_tag = True

    def _end_prose(self) -> None:
        if text := "".join(self._open):
            self._parts.append(Reasoning(text) if self.thinking else Text(text))
            if not self.thinking:
                self._gap = "".join(self._space)
        self._open, self._space = [], []

    def _end_call(self, *, whole: bool) -> None:
        id, body = f"call_{self._calls}", "".join(self._open).strip()
        call = _read_call(id, body) if whole else None
        if call is None:
            name = _NAME.search(body)
            call = ToolCall(id, name.group(1) if name else "unknown", malformed=body or CALL)
        arguments = call.malformed or json.dumps(call.arguments, ensure_ascii=False)
        self._sink(ToolCallDelta(self._calls, call.name, arguments))
        self._parts.append(call)
        self._calls += 1
        self._open = []


def _read_call(id: str, body: str) -> ToolCall | None:
    fields = dict(ToolCall.parse(id, "", body).arguments)
    name = fields.pop("name", None)
    arguments = fields.pop("arguments" if "arguments" in fields else "parameters", None)
    # Other keys in place of the arguments may be the arguments, so the call must not run without.
    if not name or not isinstance(name, str) or (fields and not arguments):
        return None
    return ToolCall.parse(id, name, json.dumps(arguments, ensure_ascii=False))
