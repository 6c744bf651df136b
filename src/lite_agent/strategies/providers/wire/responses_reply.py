"""Replies of OpenAI's Responses API."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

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
from lite_agent.strategies.providers.wire.citations import openai_citations, shifted
from lite_agent.strategies.providers.wire.encoding import JSON
from lite_agent.strategies.providers.wire.endings import finish_reason, refusal_details
from lite_agent.strategies.providers.wire.failures import failure
from lite_agent.strategies.providers.wire.reading import arguments_text, count
from lite_agent.strategies.providers.wire.streamed_calls import StreamedCall, StreamedCalls

_ITEM_OF_DELTA = {
    "response.output_text.delta": "message",
    "response.refusal.delta": "message",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.function_call_arguments.delta": "function_call",
}
_ENDS = ("response.completed", "response.incomplete", "response.failed", "response.cancelled")
_BETWEEN_SUMMARIES = "\n\n"


@dataclass(slots=True)
class _Item:
    kind: str
    fields: JSON = field(default_factory=dict)
    pieces: list[str] = field(default_factory=list)
    annotations: list[JSON] = field(default_factory=list)
    refusal: list[str] = field(default_factory=list)
    call: StreamedCall | None = None
    done: bool = False


class ResponsesParser:
    """Builds a reply from its events. An item counts as it stands when it is done."""

    def __init__(self, sink: DeltaSink, origin: str) -> None:
        self.ended = False
        self._sink = sink
        self._origin = origin
        self._items: list[_Item] = []
        self._by_key: dict[tuple[object, str], _Item] = {}
        self._open: dict[str, deque[_Item]] = defaultdict(deque)  # by kind, oldest first
        self._calls = StreamedCalls(sink)
        self._final: JSON = {}

    def event(self, event: JSON, /) -> None:
        """Take the next event."""
        kind = event.get("type", "")
        if item_kind := _ITEM_OF_DELTA.get(kind):
            item = self._item(event, item_kind)
            self._extend(item, event["delta"])
            if kind == "response.refusal.delta":
                item.refusal.append(event["delta"])
        elif kind == "response.output_item.added":
            self._begin(self._item(event, event["item"].get("type")), event["item"])
        elif kind == "response.output_item.done":
            self._complete(self._item(event, event["item"].get("type")), event["item"])
        elif kind == "response.function_call_arguments.done":
            if call := self._item(event, "function_call").call:
                self._calls.settle(call, arguments_text(event.get("arguments")))
        elif kind == "response.output_text.annotation.added" and event.get("annotation"):
            self._item(event, "message").annotations.append(event["annotation"])
        elif kind == "response.reasoning_summary_part.added" and event.get("summary_index"):
            self._extend(self._item(event, "reasoning"), _BETWEEN_SUMMARIES)
        elif kind in _ENDS:
            final = event.get("response") or {}
            # Some gateways name the last event "completed", whatever its status.
            stated = f"response.{final.get('status')}"
            ending = stated if stated in _ENDS[1:] else kind
            self._end(final | {"status": ending.removeprefix("response.")})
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
        final, calls = self._final, self._calls.finish()
        parts = [part for item in self._items for part in _parts(item, calls)]
        message = AssistantMessage(tuple(parts), self._origin)
        reason, is_cut = final["status"], final["status"] == "incomplete"
        if is_cut:
            reason = (final.get("incomplete_details") or {}).get("reason") or reason
        refusal = "".join(map(_refusal, self._items))
        finish = finish_reason(message, reason, is_cut and "length", refusal and "refusal")
        details = final.get("incomplete_details") if is_cut else None
        if finish == "refusal":
            filters = final.get("content_filters")
            details = refusal_details(reason, explanation=refusal, content_filters=filters)
        return ModelResponse(message, finish, _usage(final.get("usage")), reason, details)

    def _item(self, event: JSON, kind: str) -> _Item:
        """The item that an event is about. Some hosts change its id, and some give no index."""
        fields, index = event.get("item") or {}, event.get("output_index")
        id = event.get("item_id") or fields.get("id") or fields.get("call_id")
        key = (id if index is None else index, kind)
        item = self._by_key.get(key)
        if event["type"] == "response.output_item.added":
            if item and (item.done or key[0] is None) and not _is_same_call(item, fields):
                item = None
        elif item is None and index is None:
            waiting = self._open[kind]
            while waiting and waiting[0].done:
                waiting.popleft()
            item = waiting[0] if waiting else None
        item = self._by_key[key] = item or self._new_item(kind)
        return item

    def _new_item(self, kind: str) -> _Item:
        item = _Item(kind, call=self._calls.begin() if kind == "function_call" else None)
        self._items.append(item)
        self._open[kind].append(item)
        return item

    def _begin(self, item: _Item, fields: JSON) -> None:
        item.fields, item.done = fields, False
        if item.call:
            _identify(item.call, fields)
            item.call.begin_again()
            self._calls.extend(item.call)

    def _extend(self, item: _Item, text: str) -> None:
        if text and item.call:
            self._calls.extend(item.call, text)
        elif text:
            item.pieces.append(text)
            self._sink(TextDelta(text) if item.kind == "message" else ReasoningDelta(text))

    def _complete(self, item: _Item, fields: JSON) -> None:
        item.fields, item.done = item.fields | fields, True
        if item.call:
            _identify(item.call, item.fields)
            self._calls.settle(item.call, arguments_text(item.fields.get("arguments")))
            return
        streamed, text = "".join(item.pieces), _text_of(item)
        if text.startswith(streamed):
            self._extend(item, text[len(streamed) :])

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


def _is_same_call(item: _Item, fields: JSON) -> bool:
    call = item.call
    return bool(
        call and (call.id, call.name) == (fields.get("call_id") or None, fields.get("name"))
    )


def _identify(call: StreamedCall, fields: JSON) -> None:
    call.id, call.name = str(fields.get("call_id") or ""), str(fields.get("name") or "")
    call.vendor = {"id": fields.get("id")}
    call.vendor |= {key: fields[key] for key in ("namespace", "caller") if fields.get(key)}


def _refusal(item: _Item) -> str:
    stated = "".join([part.get("refusal") or "" for part in _content(item)])
    return stated or "".join(item.refusal)


def _content(item: _Item) -> list[JSON]:
    return (item.fields.get("content") or []) if item.kind in ("message", "reasoning") else []


def _text_of(item: _Item) -> str:
    text = "".join([part.get("text") or part.get("refusal") or "" for part in _content(item)])
    summary = item.fields.get("summary") if item.kind == "reasoning" else None
    return text or _BETWEEN_SUMMARIES.join([part["text"] for part in summary or ()])


def _annotations(item: _Item) -> list[JSON]:
    """A message's annotations. Its pieces become one text, so their indexes move along."""
    notes, start = [], 0
    for part in _content(item):
        notes += [shifted(note, start) for note in part.get("annotations") or ()]
        start += len(part.get("text") or part.get("refusal") or "")
    return notes or item.annotations


def _parts(item: _Item, calls: list[list[ToolCall]]) -> Sequence[AssistantPart]:
    fields, text = item.fields, "".join(item.pieces)
    if item.kind == "message":
        notes = _annotations(item)
        extras = {"phase": fields.get("phase"), "annotations": notes}
        vendor = {"id": fields.get("id"), **{key: value for key, value in extras.items() if value}}
        commentary = extras["phase"] == "commentary"
        citations = openai_citations(notes, text) if notes else ()
        return [Text(text, vendor, commentary=commentary, citations=citations)] if text else []
    if item.kind == "reasoning":
        kept = {key: value for key, value in fields.items() if value and key != "status"}
        return [Reasoning(text, {"summary": [], **kept} if item.done else None)]
    if call := item.call:
        text = "".join(call.pieces)
        if fields.get("status") == "incomplete" or not (item.done or text):
            return [replace(calls[call.number][0], arguments={}, malformed=text)]
        return calls[call.number]
    return [VendorBlock(fields)] if item.done else []


def _usage(usage: object) -> Usage:
    return Usage(
        input_tokens=count(usage, "input_tokens"),
        output_tokens=count(usage, "output_tokens"),
        cached_tokens=count(usage, "input_tokens_details", "cached_tokens"),
        cache_write_tokens=count(usage, "input_tokens_details", "cache_write_tokens"),
        reasoning_tokens=count(usage, "output_tokens_details", "reasoning_tokens"),
    )
