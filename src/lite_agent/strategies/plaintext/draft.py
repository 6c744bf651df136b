"""The parts of a reply while it is being read, and the deltas that tell of them."""

from __future__ import annotations

from dataclasses import replace

from lite_agent.core import (
    AssistantPart,
    DeltaSink,
    Reasoning,
    ReasoningDelta,
    Text,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    dumps,
)


class Draft:
    """Collects words and calls. White space that only sets off a tag is dropped with it.

    The first `lead_in` characters of text are sent only when it is clear that they are more than
    an introduction to the answer.
    """

    def __init__(self, sink: DeltaSink, lead_in: int = 0) -> None:
        self.parts: list[AssistantPart] = []
        self.calls = 0
        self.muted = False
        """Whether words are dropped: a model cannot yet know what came of its call."""
        self.blank = True
        """Whether there have been no words of text."""
        self._sink = sink
        self._lead_in = self._room = lead_in
        self._kind: type[Text | Reasoning] = Text
        self._open: list[str] = []
        self._held: list[str] = []  # counts only if words follow it
        self._gap = ""  # the white space that ended the last text
        self._after_tag = self._has_sent = False

    def text(self, text: str) -> None:
        """Add to the answer."""
        self._add(Text, text)

    def thought(self, text: str) -> None:
        """Add to the reasoning."""
        self._add(Reasoning, text)

    def verbatim(self, text: str) -> None:
        """Add to the answer, white space and all."""
        if text:
            self._kind = Text
            self._write(text)

    def hold(self, text: str) -> None:
        """Add what is dropped if a tag comes next, such as the opening of a fence."""
        if not self.muted:
            self._held.append(text)
            self._after_tag = False

    def tag(self) -> None:
        """End the part being written."""
        if text := "".join(self._open):
            self.parts.append(self._kind(text))
            if self._kind is Text:
                self._gap = "".join(self._held).partition("`")[0]
                if self._room:
                    self._room = 0
                    self._send(text)
        self._open, self._held, self._after_tag = [], [], True

    def begin_answer(self) -> None:
        """The answer proper begins, so text that was held back only led up to it."""
        if self._room and self._open and self._kind is Text:
            self._kind = Reasoning
            self._send("".join(self._open))
        self._room = 0
        self.tag()

    def call(self, call: ToolCall) -> None:
        """Add a call."""
        self.tag()
        self.parts.append(replace(call, id=f"call_{self.calls}"))
        self._sink(announcement(self.calls, call))
        self.calls += 1
        self.muted = True

    def restart(self, thought: str) -> None:
        """Take everything so far for reasoning."""
        self.parts = [Reasoning(thought)] if thought else []
        if thought and not self._has_sent:
            self._sink(ReasoningDelta(thought))
        self._open, self._held, self._gap, self._room = [], [], "", self._lead_in
        self.calls, self.muted, self.blank, self._after_tag = 0, False, True, True

    def finish(self) -> tuple[AssistantPart, ...]:
        """The parts. A reply without a tag keeps even its last white space."""
        held = "".join(self._held)
        if self.parts or not self._open:
            held = held.rstrip()
        if held:
            self._held = []
            self._kind = self._kind if self._open else Text
            self._write(held)
        self.tag()
        return tuple(self.parts)

    def _add(self, kind: type[Text | Reasoning], text: str) -> None:
        if self.muted:
            return
        if self._after_tag:
            text = text.lstrip()
        if words := text.rstrip():
            self._kind = kind
            self._write("".join([*self._held, words]))
            self._held = []
        if len(words) < len(text):
            self._held.append(text[len(words) :])

    def _write(self, text: str) -> None:
        self._after_tag = False
        if self._kind is Reasoning:
            self._open.append(text)
            self._send(text)
            return
        text, self._gap, self.blank = self._gap + text, "", False
        self._open.append(text)
        if not self._room:
            self._send(text)
        elif len(text) < self._room:
            self._room -= len(text)
        else:
            self._room = 0
            self._send("".join(self._open))

    def _send(self, text: str) -> None:
        self._has_sent = True
        self._sink(TextDelta(text) if self._kind is Text else ReasoningDelta(text))


def announcement(index: int, call: ToolCall) -> ToolCallDelta:
    """The delta that tells of a whole call."""
    arguments = call.malformed or dumps(call.arguments)
    return ToolCallDelta(index, call.name, arguments)
