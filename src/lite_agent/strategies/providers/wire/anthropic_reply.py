"""Replies of Anthropic's Messages API."""

from __future__ import annotations

import json
from dataclasses import replace

from lite_agent.core import (
    AssistantMessage,
    AssistantPart,
    DeltaSink,
    ModelResponse,
    Reasoning,
    ReasoningDelta,
    Text,
    TextDelta,
    ToolCall,
    Usage,
    VendorBlock,
)
from lite_agent.strategies.providers.wire.citations import anthropic_citations
from lite_agent.strategies.providers.wire.encoding import JSON
from lite_agent.strategies.providers.wire.endings import finish_reason
from lite_agent.strategies.providers.wire.failures import failure
from lite_agent.strategies.providers.wire.reading import GrowingFields, arguments_text, count
from lite_agent.strategies.providers.wire.streamed_calls import StreamedCall, StreamedCalls

_PAUSES = ("pause_turn", "compaction")


class _Block(GrowingFields):
    def __init__(self, fields: JSON) -> None:
        super().__init__(fields)
        self.pieces: list[str] = []  # of its text, its thinking or a server tool's input
        self.call: StreamedCall | None = None
        self.incomplete = False


class AnthropicParser:
    """Builds a reply from its events. `prefix` is kept with its thinking: see the encoder."""

    def __init__(self, sink: DeltaSink, origin: str, prefix: str) -> None:
        self.ended = False
        self._sink = sink
        self._origin = origin
        self._prefix = prefix
        self._blocks: list[_Block] = []
        self._by_index: dict[object, _Block] = {}
        self._calls = StreamedCalls(sink)
        self._usage: JSON = {}
        self._reason: str | None = None
        self._details: JSON | None = None

    def event(self, event: JSON, /) -> None:
        """Take the next event."""
        kind = event.get("type")
        if kind == "content_block_delta":
            self._extend(self._by_index[event.get("index")], event["delta"])
        elif kind == "content_block_start":
            self._start(event.get("index"), event["content_block"])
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
        message = AssistantMessage(tuple(self._parts()), self._origin)
        cached = count(self._usage, "cache_read_input_tokens")
        written = count(self._usage, "cache_creation_input_tokens")
        usage = Usage(
            input_tokens=count(self._usage, "input_tokens") + cached + written,
            output_tokens=count(self._usage, "output_tokens"),
            cached_tokens=cached,
            cache_write_tokens=written,
            reasoning_tokens=count(self._usage, "output_tokens_details", "thinking_tokens"),
        )
        finish = "pause" if self._reason in _PAUSES else finish_reason(message, self._reason)
        return ModelResponse(message, finish, usage, self._reason, self._details)

    def _take_message(self, message: JSON) -> None:
        for block in message.get("content") or ():
            self._open(block)
        self._reason = message.get("stop_reason") or self._reason
        if isinstance(details := message.get("stop_details"), dict):
            self._details = details
        usage = message.get("usage") or {}
        self._usage |= {key: value for key, value in usage.items() if value is not None}

    def _start(self, index: object, fields: JSON) -> None:
        block = self._by_index.get(index)
        is_repeat = block and all(
            block.fields.get(key) == fields.get(key) for key in ("id", "name")
        )
        if block and block.call and block.call.id and is_repeat and not block.incomplete:
            self._take_given_input(block)
            block.fields = fields
            block.call.begin_again()
        else:
            self._by_index[index] = self._open(fields)

    def _open(self, fields: JSON) -> _Block:
        block = _Block(fields)
        self._blocks.append(block)
        kind = fields.get("type")
        if kind == "tool_use":
            block.call = self._calls.begin(fields.get("id"), fields.get("name"))
            block.call.vendor = _call_extras(fields)
            self._calls.extend(block.call)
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
            if not (text := delta["partial_json"]):
                return
            if block.call:
                self._calls.extend(block.call, text)
            else:
                block.pieces.append(text)
        elif kind == "citations_delta":
            block.fields["citations"] = block.fields.get("citations") or []
            block.fields["citations"].append(delta["citation"])
        else:  # a signature, a compaction's content, or a field of a block that is new to us
            for key, value in delta.items():
                if key == "type" or value is None:
                    continue
                if isinstance(value, str) and isinstance(block.fields.get(key), str):
                    block.extend(key, value)
                else:
                    block.fields[key] = value

    def _take_given_input(self, block: _Block) -> None:
        """The input with which a call's block began counts if none was streamed."""
        call, given = block.call, block.fields.get("input")
        if call and given and not call.pieces[call.start :]:
            self._calls.extend(call, arguments_text(given))

    def _end(self) -> None:
        self.ended = True
        for block in self._blocks:
            self._take_given_input(block)

    def _parts(self) -> list[AssistantPart]:
        calls = self._calls.finish()
        parts: list[AssistantPart] = []
        handover = 0
        for block in self._blocks:
            if block.fields.get("type") == "fallback":
                handover = len(parts)
            if (call := block.call) and block.incomplete:  # the server broke it off
                parts.append(ToolCall(call.id, call.name, malformed="".join(call.pieces)))
            elif call:
                parts += calls[call.number]
            elif part := self._part(block):
                parts.append(part)
        return _left_by_declining_model(parts[:handover]) + parts[handover:]

    def _part(self, block: _Block) -> AssistantPart | None:
        fields, text = block.joined(), "".join(block.pieces)
        match fields.get("type"):
            case "text":
                if text and (cited := fields.get("citations")):
                    citations = anthropic_citations(cited, text)
                    return Text(text, {"citations": cited}, citations=citations)
                return Text(text) if text else None
            case "thinking" if block.incomplete:
                return Reasoning(text) if text else None
            case _ if block.incomplete:
                return None
            case "thinking":
                signed = {"signature": fields.get("signature"), "prefix": self._prefix}
                return Reasoning(text, signed if signed["signature"] else None)
            case "redacted_thinking":
                return Reasoning("", {"data": fields.get("data"), "prefix": self._prefix})
        try:
            return VendorBlock(fields | {"input": json.loads(text)} if text.strip() else fields)
        except ValueError:  # the reply was cut inside a server tool's input
            return None


def _left_by_declining_model(parts: list[AssistantPart]) -> list[AssistantPart]:
    """What counts of the parts before a `fallback` block, where another model took over.

    Their calls must not run, and the server refuses their thinking and their unanswered tool uses.
    """
    answered = {part.vendor.get("tool_use_id") for part in parts if isinstance(part, VendorBlock)}
    kept: list[AssistantPart] = []
    for part in parts:
        if isinstance(part, VendorBlock):
            kind = str(part.vendor.get("type"))
            is_open = kind.endswith("tool_use") and part.vendor.get("id") not in answered
            kept += [] if is_open or kind == "connector_text" else [part]
        elif not isinstance(part, ToolCall) and part.text:
            kept.append(replace(part, vendor=None) if isinstance(part, Reasoning) else part)
    return kept


def _call_extras(fields: JSON) -> JSON | None:
    extras = {
        key: value
        for key, value in fields.items()
        if key not in ("type", "id", "name", "input") and value not in (None, {"type": "direct"})
    }
    return extras or None
