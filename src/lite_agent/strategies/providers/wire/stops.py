"""Stop sequences, for an API that has none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lite_agent.core import AssistantPart, Delta, DeltaSink, ModelResponse, Text, TextDelta
from lite_agent.strategies.plaintext.marks import Marks
from lite_agent.strategies.providers.wire.citations import before


class StopFilter:
    """A sink that passes a reply on up to its first stop sequence, and cuts the response there."""

    def __init__(self, stops: Sequence[str], sink: DeltaSink) -> None:
        self._stops = Marks(stops)
        self._sink = sink
        self._held = ""  # text that may be the start of a stop sequence
        self._passed = 0
        self._stopped = False

    def __call__(self, delta: Delta, /) -> None:
        """Pass a delta on, or as much of it as is sure to come before the stop."""
        if self._stopped:
            return
        if not isinstance(delta, TextDelta):
            self._release(len(self._held))
            self._sink(delta)
            return
        self._held += delta.text
        place, stop = self._stops.find(self._held)
        self._stopped = stop is not None
        self._release(place)

    def finish(self, response: ModelResponse) -> ModelResponse:
        """The response without what followed the stop."""
        if not self._stopped:
            self._release(len(self._held))
            return response
        parts: list[AssistantPart] = []
        left = self._passed
        for part in response.message.parts:
            if isinstance(part, Text) and len(part.text) > left:
                cut = replace(part, text=part.text[:left], citations=before(part.citations, left))
                parts += [cut] if left else []
                break
            parts.append(part)
            left -= len(part.text) if isinstance(part, Text) else 0
        message = replace(response.message, parts=tuple(parts))
        return replace(response, message=message, finish_reason="stop")

    def _release(self, length: int) -> None:
        text, self._held = self._held[:length], self._held[length:]
        if text:
            self._passed += length
            self._sink(TextDelta(text))
