"""Replies of Chat Completions, in the many ways that compatible servers write them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from lite_agent.core import (
    AssistantMessage,
    AssistantPart,
    DeltaSink,
    ErrorKind,
    FinishReason,
    ModelResponse,
    ProviderError,
    Reasoning,
    ReasoningDelta,
    Text,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    Usage,
)
from lite_agent.strategies.providers.wire.encoding import JSON
from lite_agent.strategies.providers.wire.failures import failure
from lite_agent.strategies.providers.wire.reading import arguments_text, count

_FINISH: dict[str | None, FinishReason] = {
    "length": "max_tokens",
    "max_tokens": "max_tokens",
    "model_length": "max_tokens",
    "content_filter": "refusal",
    "refusal": "refusal",
}
_FAILED: dict[str | None, ErrorKind] = {
    "error": "overloaded",
    "insufficient_system_resource": "overloaded",
    "network_error": "network",
    "abort": "cut_stream",
}


@dataclass(slots=True)
class _Call:
    number: int
    index: object
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    vendor: JSON | None = None

    def is_whole(self) -> bool:
        """Whether its arguments so far are one JSON object."""
        if not self.pieces or not self.pieces[-1].rstrip().endswith("}"):
            return False
        return ToolCall.parse("", "", "".join(self.pieces)).malformed is None


class ChatParser:
    """Builds a reply from its chunks. It is complete at a finish reason or at `[DONE]`."""

    def __init__(self, sink: DeltaSink, origin: str) -> None:
        self.ended = False
        self._sink = sink
        self._origin = origin
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_field: str | None = None
        self._details: list[JSON] = []
        self._calls: list[_Call] = []
        self._by_index: dict[object, _Call] = {}
        self._refused = False
        self._usage: JSON = {}
        self._reason: str | None = None

    def event(self, event: JSON, /) -> None:
        """Take the next chunk."""
        choices = event.get("choices")
        if choices is None and "error" in (event.get("object"), event.get("type")):
            raise failure(event)
        for choice in choices or ():
            if choice.get("index"):  # of the replies that `n` asks for, the first is read
                continue
            if delta := choice.get("delta") or choice.get("message"):
                self._take(delta)
            if reason := choice.get("finish_reason"):
                if choice.get("error"):
                    raise failure(choice["error"])
                # Some gateways end every stream with a "stop" of their own.
                if self._reason is None or reason in _FINISH or reason in _FAILED:
                    self._reason = reason
                self._usage = choice.get("usage") or self._usage
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            self._usage = usage

    def done(self) -> None:
        """Take the `[DONE]` mark."""
        self.ended = True

    def whole(self, body: JSON, /) -> bool:
        """Take a reply that was not streamed."""
        if not body.get("choices"):
            return False
        for choice in body["choices"]:
            for index, call in enumerate((choice.get("message") or {}).get("tool_calls") or ()):
                call["index"] = index
        self.event(body)
        self.ended = True
        return True

    def response(self) -> ModelResponse | None:
        """The reply, or None if its end has not come."""
        if not self.ended and self._reason is None:
            return None
        if self._reason in _FAILED:
            raise ProviderError(
                f"The server gave the reply up ({self._reason}).", _FAILED[self._reason]
            )
        parts: list[AssistantPart] = []
        if self._reasoning or self._details:
            vendor = {"field": self._reasoning_field, "details": self._details}
            kept = {key: value for key, value in vendor.items() if value}
            parts.append(Reasoning("".join(self._reasoning), kept or None))
        if self._text:
            parts.append(Text("".join(self._text)))
        for call in self._calls:
            parts.append(ToolCall.parse(call.id, call.name, "".join(call.pieces), call.vendor))
        finish = "refusal" if self._refused else _FINISH.get(self._reason, "stop")
        message = AssistantMessage(tuple(parts), self._origin)
        return ModelResponse(message, finish, _usage(self._usage), self._reason)

    def _take(self, delta: JSON) -> None:
        content = delta.get("content")
        if len(delta) > 1 or not content:
            self._take_reasoning(delta)
            if refusal := delta.get("refusal"):
                self._refused, content = True, content or refusal
        if isinstance(content, list):
            self._take_parts(content)
        elif content:
            self._text.append(content)
            self._sink(TextDelta(content))
        for fragment in delta.get("tool_calls") or ():
            self._take_call(fragment)

    def _take_parts(self, parts: list[Any]) -> None:
        for part in parts:
            if isinstance(part, str):
                self._take({"content": part})
            elif part.get("type") == "thinking":
                thought = part.get("thinking") or ""
                pieces = [{"text": thought}] if isinstance(thought, str) else thought
                self._think("".join([piece.get("text") or "" for piece in pieces]))
            else:
                self._take({"content": part.get("text"), "refusal": part.get("refusal")})

    def _take_reasoning(self, delta: JSON) -> None:
        """Read one of the fields, as a chunk may hold the same text in several."""
        text = ""
        for detail in delta.get("reasoning_details") or ():
            text += detail.get("text") or detail.get("summary") or ""
            self._add_detail(detail)
        for name in ("reasoning_content", "reasoning"):
            if (value := delta.get(name)) and isinstance(value, str):
                text, self._reasoning_field = value, self._reasoning_field or name
                break
        self._think(text)

    def _think(self, text: str) -> None:
        if text:
            self._reasoning.append(text)
            self._sink(ReasoningDelta(text))

    def _add_detail(self, detail: JSON) -> None:
        """Join the fragments of a block, so that its signature goes back with its whole text."""
        last = self._details[-1] if self._details else {}
        continues = (
            detail.get("type") in ("reasoning.text", "reasoning.summary")
            and all(last.get(key) == detail.get(key) for key in ("type", "index"))
            and not (last.get("signature") and detail.get("text"))
        )
        if not continues:
            self._details.append(detail)
            return
        for key, value in detail.items():
            if value:
                last[key] = (last.get(key) or "") + value if key in ("text", "summary") else value

    def _take_call(self, fragment: JSON) -> None:
        function = fragment.get("function") or {}
        index, id = fragment.get("index"), str(fragment.get("id") or "")
        name, text = str(function.get("name") or ""), arguments_text(function.get("arguments"))
        call = self._continued(index, id, name, text)
        if call is None:
            if not (id or name or text):
                return
            call = _Call(len(self._calls), index)
            self._calls.append(call)
        self._by_index[index] = self._by_index[None] = call
        call.id = call.id or id
        renamed = name and name != call.name
        if renamed:  # a name may come in pieces, or grow from chunk to chunk
            call.name = name if name.startswith(call.name) else call.name + name
        if extra := fragment.get("extra_content"):
            call.vendor = {"extra_content": extra}
        if text:
            call.pieces.append(text)
        if text or renamed:
            self._sink(ToolCallDelta(call.number, call.name, text))

    def _continued(self, index: object, id: str, name: str, text: str) -> _Call | None:
        """The call that a fragment belongs to. Neither its index nor its id tells that alone."""
        call = self._by_index.get(index)
        if id and (call is None or call.id not in ("", id)):
            for other in reversed(self._calls):
                if other.id == id and (other.index == index or not name):
                    return other
            # A new id without a name is no new call: some servers make one up for each chunk.
            return None if name else call
        if call and name and call.name and call.is_whole():
            again = text.lstrip().startswith("{") or (not text and not id)
            return None if again or name != call.name else call
        return call


def _usage(usage: JSON) -> Usage:
    cached = count(usage, "prompt_tokens_details", "cached_tokens")
    prompt, completion = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
    reasoning = count(usage, "completion_tokens_details", "reasoning_tokens")
    if count(usage, "total_tokens") == prompt + completion + reasoning:
        completion += reasoning  # this server counts reasoning apart
    return Usage(
        input_tokens=prompt,
        output_tokens=completion,
        cached_tokens=cached or count(usage, "prompt_cache_hit_tokens"),
        cache_write_tokens=count(usage, "prompt_tokens_details", "cache_write_tokens"),
        reasoning_tokens=reasoning,
    )
