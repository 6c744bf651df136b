"""`output_delta` events.

Each event has a value of its own, so making one costs as much as the answer so far. To keep the sum
linear, the next is made only when the answer has grown by a fixed share.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from lite_agent.agent.output.by_text import chosen_in
from lite_agent.agent.output.by_tool import answer_in
from lite_agent.agent.output.choices import Choice
from lite_agent.core import Delta, Event, ToolError
from lite_agent.core.events import OutputDelta

_GROWTH = 1.01
_OPENING = re.compile(r"\s*(?:```\w*)?")


class Partials:
    """Follows a reply's first call of one of `by_tool`, or else its text, as one of `by_text`."""

    def __init__(
        self,
        emit: Callable[[Event], None],
        by_tool: Mapping[str, Choice],
        by_text: Sequence[Choice],
        *,
        is_union: bool,
    ) -> None:
        self._emit, self._by_tool, self._by_text = emit, by_tool, by_text
        self._is_union = is_union
        self._index: int | None = None
        self._called: Choice | None = None
        self._pieces: list[str] = []
        self._size = self._size_told = 0
        self._told: tuple[Choice, Any] | None = None

    def feed(self, delta: Delta, /) -> None:
        """Take more of the reply."""
        if delta.type == "tool_call_delta":
            if self._called is None and delta.name in self._by_tool:
                self._index, self._called = delta.index, self._by_tool[delta.name]
            if delta.index == self._index:
                self._add(delta.arguments)
        elif delta.type == "text_delta" and self._by_text:
            self._add(delta.text)

    def _add(self, text: str) -> None:
        self._pieces.append(text)
        self._size += len(text)
        if self._size >= self._size_told * _GROWTH:
            self.flush()

    def flush(self) -> None:
        """Tell what has not been told."""
        if self._size == self._size_told:
            return
        self._size_told, self._pieces = self._size, ["".join(self._pieces)]
        if (found := self._read(self._pieces[0])) and found != self._told:
            self._told = found
            self._emit(OutputDelta(found[1], found[0].name if self._is_union else None))

    def _read(self, text: str) -> tuple[Choice, Any] | None:
        from pydantic_core import from_json

        with suppress(ValueError, TypeError, ToolError):  # it is judged when it is whole
            text = _OPENING.sub("", text, count=1)
            data = from_json(text, allow_inf_nan=False, allow_partial="trailing-strings")
            if self._called:
                return self._called, answer_in(self._called, data)
            return chosen_in(self._by_text, data)
        return None
