"""Shows a run's events: to a person or a pipe, or as JSON."""

from __future__ import annotations

import json
from typing import TextIO

from lite_agent.cli.terminal import harmless, one_line
from lite_agent.core import Event


class JSONDisplay:
    """Writes each event as a line of JSON."""

    def __init__(self, out: TextIO) -> None:
        self._out = out

    def show(self, event: Event) -> None:
        """Write an event."""
        print(event.to_json(), file=self._out, flush=True)

    def close(self) -> None:
        """Nothing is held back."""


class TextDisplay:
    """Writes the model's text to `out`, and what the agent does to `err`.

    A terminal gets text as it comes. A pipe gets each reply once it is whole, because an attempt
    may be retried and a pipe cannot be told to discard it.
    """

    def __init__(self, out: TextIO, err: TextIO) -> None:
        self._out, self._err = out, err
        self._live = out.isatty()
        self._held: list[str] = []
        self._line_open = False
        self._streamed = False
        self._thinking = False
        self._failure = ""

    def show(self, event: Event) -> None:
        """Write what an event adds, if anything."""
        if event.agent_id is None:
            self._follow_text(event)
        if note := self._activity(event):
            self._end_line()
            source = f"[{event.agent_id}] " if event.agent_id else ""
            print(one_line(source + note), file=self._err, flush=True)

    def close(self) -> None:
        """Write what is held back, such as the reply that an error cut short."""
        held, self._held = self._held, []
        self._write("".join(held))
        self._end_line()

    def _follow_text(self, event: Event) -> None:
        if event.type == "model_call_start":
            self._held, self._streamed = [], False
            self._end_line()
        elif event.type == "text_delta":
            self._streamed = True
            if self._live:
                self._write(event.text)
            else:
                self._held.append(event.text)
        elif event.type == "message":
            self.close()
        elif event.type == "done" and not self._streamed:  # a layer answered, or held the deltas
            self._write(event.text)

    def _activity(self, event: Event) -> str | None:
        match event.type:
            case "model_call_start":
                self._thinking = False
                if event.attempt > 1:
                    return f"retrying (attempt {event.attempt}, {event.model}) {self._failure}"
            case "model_call_end":
                self._failure = f"after: {event.error}" if event.error else ""
            case "reasoning_delta" if not self._thinking:
                self._thinking = True
                return "thinking..."
            case "tool_use":
                call = event.call
                arguments = call.malformed or json.dumps(dict(call.arguments), ensure_ascii=False)
                return f"-> {call.name} {arguments}"
            case "tool_progress":
                return f"   {event.call.name}: {event.message}"
            case "tool_result":
                outcome = " failed" if event.result.is_error else ""
                return f"<- {event.call.name}{outcome}: {event.result.text}"
            case "diagnostic":
                return f"note: {event.message}"
        return None

    def _write(self, text: str) -> None:
        if text := harmless(text):
            self._line_open = not text.endswith("\n")
            print(text, end="", file=self._out, flush=True)

    def _end_line(self) -> None:
        if self._line_open:
            self._write("\n")
