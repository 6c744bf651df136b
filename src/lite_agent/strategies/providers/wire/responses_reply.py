"""Replies of OpenAI's Responses API."""

from __future__ import annotations

from dataclasses import dataclass, field

from lite_agent.core import (
    AssistantMessage,
    AssistantPart,
    DeltaSink,
    FinishReason,
    ModelResponse,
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

_ITEM_OF_DELTA = {
    "response.output_text.delta": "message",
    "response.refusal.delta": "message",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.function_call_arguments.delta": "function_call",
}
_ENDS = ("response.completed", "response.incomplete", "response.failed")
_BETWEEN_SUMMARIES = "\n\n"


@dataclass(slots=True)
class _Item:
    kind: str
    fields: JSON = field(default_factory=dict)
    pieces: list[str] = field(default_factory=list)
    call_index: int = 0
    done: bool = False


class ResponsesParser:
    """Builds a reply from its events. An item counts as it stands when it is done."""

    def __init__(self, sink: DeltaSink, origin: str) -> None:
        self.ended = False
        self._sink = sink
        self._origin = origin
        self._items: list[_Item] = []
        self._by_key: dict[tuple[object, str], _Item] = {}
        self._calls = 0
        self._final: JSON = {}

    def event(self, event: JSON, /) -> None:
        """Take the next event."""
        kind = event.get("type", "")
        if item_kind := _ITEM_OF_DELTA.get(kind):
            self._extend(self._item(event, item_kind), event["delta"])
        elif kind in ("response.output_item.added", "response.output_item.done"):
            fields = event["item"]
            item = self._item(event, fields.get("type"))
            if kind.endswith("done"):
                self._complete(item, fields)
                return
            item.fields = fields
            if item.kind == "function_call":
                self._sink(ToolCallDelta(item.call_index, fields.get("name") or "", ""))
        elif kind == "response.reasoning_summary_part.added" and event.get("summary_index"):
            self._extend(self._item(event, "reasoning"), _BETWEEN_SUMMARIES)
        elif kind in _ENDS:
            self._end({**(event.get("response") or {}), "status": kind.removeprefix("response.")})
        elif "error" in (kind, event.get("object")):
            raise failure(event)

    def done(self) -> None:
        """Pass over the mark: only an event ends this format."""

    def whole(self, body: JSON, /) -> bool:
        """Take a reply that was not streamed."""
        if not isinstance(body.get("output"), list):
            return False
        status = body.get("status") or "completed"
        if f"response.{status}" in _ENDS:
            self._end(body | {"status": status})
        return True

    def response(self) -> ModelResponse | None:
        """The reply, or None if its end has not come."""
        if not self.ended:
            return None
        reason = self._final["status"]
        finish: FinishReason = "stop"
        if reason == "incomplete":
            reason = (self._final.get("incomplete_details") or {}).get("reason") or reason
            finish = "refusal" if reason == "content_filter" else "max_tokens"
        elif any(part.get("refusal") for item in self._items for part in _content(item)):
            finish = "refusal"
        message = AssistantMessage(tuple(filter(None, map(_part, self._items))), self._origin)
        return ModelResponse(message, finish, _usage(self._final.get("usage")), reason)

    def _item(self, event: JSON, kind: str) -> _Item:
        """The item that an event is about. Some hosts change its id, and some give no index."""
        fields, index = event.get("item") or {}, event.get("output_index")
        id = event.get("item_id") or fields.get("id") or fields.get("call_id")
        key = (id if index is None else index, kind)
        item = self._by_key.get(key)
        if event["type"] == "response.output_item.added":
            item = None if item is None or item.done or key[0] is None else item
        elif item is None and index is None:
            item = next((item for item in self._items if item.kind == kind and not item.done), None)
        item = self._by_key[key] = item or self._new_item(kind)
        return item

    def _new_item(self, kind: str) -> _Item:
        self._items.append(_Item(kind, call_index=self._calls))
        self._calls += kind == "function_call"
        return self._items[-1]

    def _extend(self, item: _Item, text: str) -> None:
        if not text:
            return
        item.pieces.append(text)
        if item.kind == "message":
            self._sink(TextDelta(text))
        elif item.kind == "reasoning":
            self._sink(ReasoningDelta(text))
        else:
            self._sink(ToolCallDelta(item.call_index, item.fields.get("name") or "", text))

    def _complete(self, item: _Item, fields: JSON) -> None:
        item.fields, item.done = item.fields | fields, True
        streamed, text = "".join(item.pieces), _text_of(item)
        if text.startswith(streamed):
            self._extend(item, text[len(streamed) :])
        elif text and item.kind == "function_call":
            item.pieces = [text]

    def _end(self, final: JSON) -> None:
        if final["status"] == "failed" or final.get("error"):
            raise failure(final.get("error") or "The server failed to write the reply.")
        # The last event repeats the items. It fills in for those that were not streamed to the end.
        streamed: dict[str, list[_Item]] = {}
        for item in reversed(self._items):
            streamed.setdefault(item.kind, []).append(item)
        for fields in final.get("output") or ():
            known = streamed.get(fields["type"])
            item = known.pop() if known else self._new_item(fields["type"])
            if not item.done:
                self._complete(item, fields)
        self._final, self.ended = final, True


def _content(item: _Item) -> list[JSON]:
    return (item.fields.get("content") or []) if item.kind in ("message", "reasoning") else []


def _text_of(item: _Item) -> str:
    if item.kind == "function_call":
        return arguments_text(item.fields.get("arguments"))
    text = "".join([part.get("text") or part.get("refusal") or "" for part in _content(item)])
    summary = item.fields.get("summary") if item.kind == "reasoning" else None
    return text or _BETWEEN_SUMMARIES.join([part["text"] for part in summary or ()])


def _part(item: _Item) -> AssistantPart | None:
    fields, text = item.fields, "".join(item.pieces)
    if item.kind == "message":
        notes = [note for part in _content(item) for note in part.get("annotations") or ()]
        extras = {"phase": fields.get("phase"), "annotations": notes}
        vendor = {"id": fields.get("id"), **{key: value for key, value in extras.items() if value}}
        return Text(text, vendor) if text else None
    if item.kind == "reasoning":
        kept = {key: value for key, value in fields.items() if value and key != "status"}
        return Reasoning(text, {"summary": [], **kept} if item.done else None)
    if item.kind == "function_call":
        id, name = str(fields.get("call_id") or ""), str(fields.get("name") or "")
        vendor = {"id": fields.get("id")}
        vendor |= {key: fields[key] for key in ("namespace", "caller") if fields.get(key)}
        if fields.get("status") == "incomplete" or not (item.done or text):
            return ToolCall(id, name, malformed=text, vendor=vendor)
        return ToolCall.parse(id, name, text, vendor)
    return VendorBlock(fields) if item.done else None


def _usage(usage: object) -> Usage:
    return Usage(
        input_tokens=count(usage, "input_tokens"),
        output_tokens=count(usage, "output_tokens"),
        cached_tokens=count(usage, "input_tokens_details", "cached_tokens"),
        cache_write_tokens=count(usage, "input_tokens_details", "cache_write_tokens"),
        reasoning_tokens=count(usage, "output_tokens_details", "reasoning_tokens"),
    )
