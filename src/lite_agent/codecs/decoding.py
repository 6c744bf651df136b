"""Puts a `Reader` between a provider and the kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from lite_agent.codecs.citations import with_citations
from lite_agent.core import (
    AssistantMessage,
    AssistantPart,
    CodecError,
    Delta,
    DeltaSink,
    ModelResponse,
    Text,
    TextDelta,
    ToolCall,
    ToolCallDelta,
)
from lite_agent.strategies.plaintext.draft import announcement
from lite_agent.strategies.plaintext.reader import Reader


class Unread(str):
    """A reply that could not be read. The model is shown it as it is, and not as an answer."""

    __slots__ = ()


class TextDecoder:
    """Reads a reply's text. The provider's own calls and reasoning pass through.

    `judge` says what is wrong with a reply, if anything. Without one, every reply stands.
    """

    def __init__(
        self,
        reader: Callable[[DeltaSink], Reader],
        sink: DeltaSink,
        judge: Callable[[AssistantMessage, str], str] | None = None,
    ) -> None:
        self._new_reader = reader
        self._reader = reader(self._show)
        self._sink = sink
        self._judge = judge
        self._fed: list[str] = []

    def feed(self, delta: Delta, /) -> None:
        """Take a raw delta, and pass on what the user should see."""
        if isinstance(delta, TextDelta):
            self._fed.append(delta.text)
            self._reader.feed(delta.text)
        else:
            self._sink(delta)

    def finish(self, response: ModelResponse, /) -> ModelResponse:
        """Turn the raw reply into text and calls, or raise `CodecError`."""
        raw, native = response.message.text, response.message.calls
        is_whole = response.finish_reason == "stop"
        fed = "".join(self._fed)
        if raw.startswith(fed):
            self._reader.feed(raw[len(fed) :])
            read = self._reader.finish(cut=not is_whole)
        else:  # the response counts, whatever was streamed
            read = self._read_again(raw, cut=not is_whole)
        aside = commentary_of(response.message)
        if aside and not any(isinstance(part, ToolCall) for part in read):
            text = response.message.answer
            read = self._read_again(text, cut=not is_whole)
        else:
            text, aside = raw, []
        # Some servers parse a call and leave it in the text too.
        parts = [part for part in read if not (native and _repeats(part, native))]
        message = response.message
        if parts != [Text(text)]:
            message = _with_text(message, parts, keeps_commentary=bool(aside))
        if response.finish_reason == "max_tokens" and self._reader.overran:
            is_whole, response = True, replace(response, finish_reason="stop")  # no call was cut
        # Asking again would lose the native calls, and would only be cut short again.
        may_repeat = is_whole and not native
        if may_repeat and self._judge and (problem := self._judge(message, self._reader.problem)):
            raise CodecError(problem, Unread(raw))
        calls = [part for part in parts if isinstance(part, ToolCall)]
        for index, call in enumerate(calls, len(native)):
            self._sink(announcement(index, call))
        return replace(response, message=message)

    def _read_again(self, text: str, *, cut: bool) -> tuple[AssistantPart, ...]:
        self._reader = self._new_reader(lambda delta: None)
        self._reader.feed(text)
        return self._reader.finish(cut=cut)

    def _show(self, delta: Delta) -> None:
        if not isinstance(delta, ToolCallDelta):  # a call may yet turn out to be a sketch
            self._sink(delta)


def commentary_of(message: AssistantMessage) -> list[Text]:
    """The commentary of a reply that has other text too. It is not in the codec's form."""
    texts = [part for part in message.parts if isinstance(part, Text)]
    aside = [part for part in texts if part.commentary]
    return aside if any(part.text and not part.commentary for part in texts) else []


def _repeats(part: AssistantPart, calls: Sequence[ToolCall]) -> bool:
    return isinstance(part, ToolCall) and any(
        (call.name, call.arguments, call.malformed) == (part.name, part.arguments, part.malformed)
        for call in calls
    )


def _with_text(
    message: AssistantMessage, read: list[AssistantPart], *, keeps_commentary: bool
) -> AssistantMessage:
    """Words take the place of the first text that was read, and the calls in it come last."""
    texts = [part for part in message.parts if isinstance(part, Text)]
    raw = [part for part in texts if not (keeps_commentary and part.commentary)]
    words = with_citations([part for part in read if not isinstance(part, ToolCall)], raw)
    parts: list[AssistantPart] = []
    for part in message.parts:
        if not isinstance(part, Text) or (keeps_commentary and part.commentary):
            parts.append(part)
            continue
        vendor = part.vendor  # it may hold an id, which only one part can have
        for word in words:
            if isinstance(word, Text):
                word = replace(word, vendor=vendor, commentary=part.commentary)
                vendor = None
            parts.append(word)
        words = []
    # With no id, a call gets one from the kernel that no provider takes for its vendor's own.
    parts += [replace(part, id="") for part in read if isinstance(part, ToolCall)]
    return replace(message, parts=tuple(parts))
