"""Replies of Anthropic's Messages API."""

from __future__ import annotations

from dataclasses import dataclass, field

from lite_agent.core import (
    AssistantMessage,
    AssistantPart,
    DeltaSink,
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
    VendorBlock,
)
from lite_agent.strategies.providers.wire.encoding import JSON
from lite_agent.strategies.providers.wire.failures import failure
from lite_agent.strategies.providers.wire.reading import arguments_text, count

_FINISH: dict[str | None, FinishReason] = {
    "max_tokens": "max_tokens",
    "model_context_window_exceeded": "max_tokens",
    "server_timeout": "max_tokens",
    "refusal": "refusal",
    "pause_turn": "pause",
    "compaction": "pause",
}


@dataclass(slots=True)
class _Block:
    fields: JSON
    pieces: list[str] = field(default_factory=list)  # of its text, thinking or input
    call_index: int | None = None
    incomplete: bool = False


class AnthropicParser:
    """Builds a reply from its events. `prefix` is kept with its thinking: see the encoder."""

    def __init__(self, sink: DeltaSink, origin: str, prefix: str) -> None:
        self.ended = False
        self._sink = sink
        self._origin = origin
        self._prefix = prefix
        self._blocks: list[_Block] = []
        self._by_index: dict[object, _Block] = {}
        self._calls = 0
        self._usage: JSON = {}
        self._reason: str | None = None

    def event(self, event: JSON, /) -> None:
        """Take the next event."""
        kind = event.get("type")
        if kind == "content_block_delta":
            self._extend(self._by_index[event.get("index")], event["delta"])
        elif kind == "content_block_start":
            self._by_index[event.get("index")] = self._open(event["content_block"])
        elif kind == "content_block_stop" and event.get("incomplete"):
            self._by_index[event.get("index")].incomplete = True
        elif kind == "message_start":
            self._take_message(event.get("message") or {})
        elif kind == "message_delta":
            self._take_message({**(event.get("delta") or {}), "usage": event.get("usage")})
        elif kind == "message_stop":
            self._end()
        elif "error" in (kind, event.get("object")):
            raise failure(event)

    def done(self) -> None:
        """Pass over the mark: only `message_stop` ends this format."""

    def whole(self, body: JSON, /) -> bool:
        """Take a reply that was not streamed."""
        if not isinstance(body.get("content"), list):
            return False
        self._take_message(body)
        self._end()
        return True

    def response(self) -> ModelResponse | None:
        """The reply, or None if its end has not come."""
        if not self.ended:
            return None
        if self._reason == "schema_enforcement_failed":
            message = f"The model's reply did not fit its schema ({self._reason})."
            raise ProviderError(message, retryable=True)
        parts = tuple(filter(None, map(self._part, self._blocks)))
        cached = count(self._usage, "cache_read_input_tokens")
        written = count(self._usage, "cache_creation_input_tokens")
        usage = Usage(
            input_tokens=count(self._usage, "input_tokens") + cached + written,
            output_tokens=count(self._usage, "output_tokens"),
            cached_tokens=cached,
            cache_write_tokens=written,
            reasoning_tokens=count(self._usage, "output_tokens_details", "thinking_tokens"),
        )
        finish = _FINISH.get(self._reason, "stop")
        return ModelResponse(AssistantMessage(parts, self._origin), finish, usage, self._reason)

    def _take_message(self, message: JSON) -> None:
        for block in message.get("content") or ():
            self._open(block)
        self._reason = message.get("stop_reason") or self._reason
        usage = message.get("usage") or {}
        self._usage |= {key: value for key, value in usage.items() if value is not None}

    def _open(self, fields: JSON) -> _Block:
        block = _Block(fields)
        self._blocks.append(block)
        kind = fields.get("type")
        if kind == "tool_use":
            block.call_index = self._calls
            self._calls += 1
            self._sink(ToolCallDelta(block.call_index, fields.get("name") or "", ""))
        elif kind in ("text", "thinking"):
            self._extend(block, {"type": f"{kind}_delta", kind: fields.get(kind)})
        return block

    def _extend(self, block: _Block, delta: JSON) -> None:
        kind = delta.get("type")
        if kind == "text_delta":
            if text := delta["text"]:
                block.pieces.append(text)
                self._sink(TextDelta(text))
        elif kind == "thinking_delta":
            if text := delta["thinking"]:
                block.pieces.append(text)
                self._sink(ReasoningDelta(text))
        elif kind == "input_json_delta":
            self._add_input(block, delta["partial_json"])
        elif kind == "citations_delta":
            block.fields["citations"] = [*(block.fields.get("citations") or ()), delta["citation"]]
        else:  # a signature, a compaction's content, or a field of a block that is new to us
            for key, value in delta.items():
                if key != "type" and value is not None:
                    before = block.fields.get(key)
                    joins = isinstance(before, str) and isinstance(value, str)
                    block.fields[key] = before + value if joins else value

    def _add_input(self, block: _Block, text: str) -> None:
        if text:
            block.pieces.append(text)
            if block.call_index is not None:
                self._sink(ToolCallDelta(block.call_index, block.fields.get("name") or "", text))

    def _end(self) -> None:
        self.ended = True
        for block in self._blocks:
            if block.call_index is not None and not block.pieces and block.fields.get("input"):
                self._add_input(block, arguments_text(block.fields["input"]))

    def _part(self, block: _Block) -> AssistantPart | None:
        fields, text = block.fields, "".join(block.pieces)
        if block.incomplete:
            return _incomplete_part(fields, text)
        match fields.get("type"):
            case "text":
                citations = fields.get("citations")
                return Text(text, {"citations": citations} if citations else None) if text else None
            case "thinking":
                signed = {"signature": fields.get("signature"), "prefix": self._prefix}
                return Reasoning(text, signed if signed["signature"] else None)
            case "redacted_thinking":
                return Reasoning("", {"data": fields.get("data"), "prefix": self._prefix})
            case "tool_use":
                id, name = fields.get("id") or "", fields.get("name") or ""
                return ToolCall.parse(str(id), str(name), text, _call_extras(fields))
        if not text:
            return VendorBlock(fields)
        call = ToolCall.parse("", "", text)
        return VendorBlock(fields | {"input": call.arguments}) if call.malformed is None else None


def _incomplete_part(fields: JSON, text: str) -> AssistantPart | None:
    """What was streamed of a block that the server broke off. It is never run or signed."""
    match fields.get("type"):
        case "text" if text:
            return Text(text)
        case "thinking" if text:
            return Reasoning(text)
        case "tool_use":
            id, name = fields.get("id") or "", fields.get("name") or ""
            return ToolCall(str(id), str(name), malformed=text)
    return None


def _call_extras(fields: JSON) -> JSON | None:
    extras = {
        key: value
        for key, value in fields.items()
        if key not in ("type", "id", "name", "input") and value not in (None, {"type": "direct"})
    }
    return extras or None
