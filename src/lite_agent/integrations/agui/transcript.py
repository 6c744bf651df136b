"""A session's log as AG-UI's messages and events. No I/O.

Ids come from places in the log, so that every process tells a session alike. Compaction changes
what the model sees, and not this.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import takewhile
from typing import NamedTuple

import ag_ui.core as ag

from lite_agent.core import (
    AssistantMessage,
    Content,
    Event,
    Image,
    Message,
    Pending,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
)
from lite_agent.core.events import Done, ErrorEvent
from lite_agent.integrations.agui.notes import MARK, OUTPUT, is_for_client, note_of

_APPROVAL = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "editedArgs": {"type": "object"},
        "reason": {"type": "string"},
    },
    "required": ["approved"],
}


class Place(NamedTuple):
    """An entry from which a thread can be told without what came before, and the replies so far."""

    entry: int
    replies: int


BEGINNING = Place(0, 0)


class PartialSnapshot(ag.MessagesSnapshotEvent):
    """It lacks the messages before its transcript's `start`, so it is not sent as it is."""


class Transcript:
    """A thread, from `start` to as far as its log has been taken."""

    def __init__(self, thread_id: str, start: Place = BEGINNING) -> None:
        self.thread_id = thread_id
        self.start = start
        self.next_start = start
        """The last place where nothing was under way."""
        self.result_ids: dict[str, str] = {}
        """The client's ids for the results that it gave, by call."""
        self.messages: list[ag.Message] = []
        self.run_id = "entry-0"
        self.is_served = False
        """Whether the last run was begun by a server like this, and has not ended."""
        self.is_aborting = False
        """Whether that run has been asked to abort."""
        self.end: Done | ErrorEvent | None = None
        """How the last run ended, unless something has happened since."""
        self.queued_id: str | None = None
        """The client's id for a prompt that waits for the results of calls."""
        self.replied_at = 0
        self._replies = start.replies
        self._output: object = None

    @property
    def ids(self) -> set[str | None]:
        """The ids of the messages that the thread has, or that wait to join it."""
        return {self.queued_id, *(it.id for it in self.messages)}

    @property
    def reply_id(self) -> str:
        """The id that the next reply will have."""
        return f"reply-{self._replies + 1}"

    def take(self, event: Event) -> None:
        """Go on by one event of the log."""
        if event.type == "done" or event.type == "error":
            self.end, self.is_served, self.is_aborting = event, False, False
            if event.type == "done" and self._is_settled():
                self.next_start, self.result_ids = Place(event.seq - 1, self._replies), {}
        elif event.type == "diagnostic" and event.code == "abort_requested":
            self.is_aborting = True
        elif output := note_of(event, OUTPUT):
            self._output = output["value"]
        elif (kept := self.kept_after(event)) is not None:
            self.messages = kept
        elif mark := note_of(event, MARK):
            self.is_aborting = False
            self.run_id, self.end, self.is_served = mark["run_id"], None, True
            self._name_prompt(mark["message_id"])
            self.result_ids |= mark.get("results", {})
        elif messages := self.messages_of(event):
            self.messages += messages
            self._output = None
            self.queued_id = None if event.type == "steer" else self.queued_id
            if self.end is not None:
                self.run_id, self.end = f"entry-{event.seq}", None
        if event.type == "message":
            self.replied_at, self._replies = event.seq, self._replies + 1

    def _is_settled(self) -> bool:
        """Whether no later entry can change these messages, or refer to one."""
        results = len(list(takewhile(lambda it: it.role == "tool", reversed(self.messages))))
        last = self.messages[-results - 1] if results < len(self.messages) else None
        is_answered = last and last.role == "assistant" and len(last.tool_calls or ()) == results
        return self.queued_id is None and (last is None or bool(is_answered))

    def forget_settled(self) -> None:
        """Let go of the messages, if the last run left nothing under way."""
        if self.end is not None and self.end.seq == self.next_start.entry + 1:
            self.start, self.messages = self.next_start, []

    def _name_prompt(self, id: str | None) -> None:
        if id is not None and self.messages and self.messages[-1].role == "user":
            self.messages[-1] = self.messages[-1].model_copy(update={"id": id})
        elif id is not None:
            self.queued_id = id

    def restart(self, seq: int, messages: Iterable[Message]) -> None:
        """Begin again from a history, as after a rewind."""
        self.messages, self.end, self._output, self.start = [], None, None, BEGINNING
        for place, message in enumerate(messages):
            id = f"entry-{seq}-{place}"
            if message.role == "tool":
                self.messages += [_result(f"{id}-{n}", it) for n, it in enumerate(message.parts)]
            else:
                self.messages += (
                    _said(id, message) if message.role == "user" else _reply(id, message)
                )

    def messages_of(self, event: Event) -> list[ag.Message]:
        """What the next event of the log adds."""
        if event.type == "message":
            return _reply(self.reply_id, event.message)
        if event.type == "steer":
            return _said(self.queued_id or f"entry-{event.seq}", event.message)
        if event.type == "tool_result" and event.parent_id is None:
            id = self.result_ids.get(event.call.id, f"entry-{event.seq}")
            return [_result(id, event.result)]
        return []

    def kept_after(self, event: Event) -> list[ag.Message] | None:
        """The messages that are left, if the next event takes back what the model refused."""
        if event.type != "compaction" or event.reason != "withdrawn":
            return None
        kept = list(self.messages)
        while kept and kept[-1].role == "user":
            kept.pop()
        return kept

    def started(self) -> ag.BaseEvent:
        """A stream's first event."""
        return ag.RunStartedEvent(
            thread_id=self.thread_id, run_id=self.run_id, protocol_version=ag.PROTOCOL_VERSION
        )

    def snapshot(self, messages: list[ag.Message] | None = None) -> ag.BaseEvent:
        """These messages, or the transcript's, in place of those that the client has."""
        kind = ag.MessagesSnapshotEvent if self.start == BEGINNING else PartialSnapshot
        return kind(messages=self.messages if messages is None else messages)

    def finished(self, end: Done | ErrorEvent | None, pending: Sequence[Pending]) -> ag.BaseEvent:
        """A stream's last event. A run that met a limit is an error, never a silent success."""
        usage = [_usage(end.usage)] if isinstance(end, Done) else None
        reason = "stop" if end is None else end.stop_reason if isinstance(end, Done) else "error"
        calls = [it for it in pending if is_for_client(it) and self._is_shown(it.call)]
        outcome: ag.RunFinishedOutcome = ag.RunFinishedSuccessOutcome()
        if interrupts := [self._interrupt(it) for it in pending if it not in calls]:
            outcome = ag.RunFinishedInterruptOutcome(interrupts=interrupts)
        elif calls:
            ids = [it.call.id for it in calls]
            outcome = ag.RunFinishedSuccessOutcome(pending_tool_call_ids=ids)
        elif reason == "aborted":
            outcome = ag.RunFinishedCancelledOutcome()
        elif reason not in ("stop", "suspended"):
            message = "The run failed." if reason == "error" else f"The run ended early: {reason}."
            return ag.RunErrorEvent(message=message, code=reason, usage=usage)
        return ag.RunFinishedEvent(
            thread_id=self.thread_id,
            run_id=self.run_id,
            outcome=outcome,
            result=self._output if reason == "stop" else None,
            usage=usage,
        )

    def _is_shown(self, call: ToolCall) -> bool:
        """Clients see the model's calls, and not those of tools or subagents."""
        last = next((it for it in reversed(self.messages) if it.role == "assistant"), None)
        return last is not None and any(it.id == call.id for it in last.tool_calls or ())

    def _interrupt(self, pending: Pending) -> ag.Interrupt:
        call, expiry = pending.call, pending.expires_at
        is_approval = pending.kind == "approval"
        return ag.Interrupt(
            id=pending.id,
            reason="tool_call" if is_approval else "input_required",
            message=pending.prompt,
            tool_call_id=call.id if self._is_shown(call) else None,
            response_schema=_APPROVAL if is_approval else None,
            expires_at=None if expiry is None else datetime.fromtimestamp(expiry, UTC).isoformat(),
            metadata={"tool": call.name, "arguments": call.arguments, "options": pending.options},
        )


def thought_id(reply_id: str) -> str:
    """The id of the reasoning that goes before a reply."""
    return f"{reply_id}-reasoning"


def _said(id: str, message: UserMessage) -> list[ag.Message]:
    return [] if message.synthetic else [ag.UserMessage(id=id, content=_content(message.parts))]


def _reply(id: str, reply: AssistantMessage) -> list[ag.Message]:
    messages: list[ag.Message] = []
    if reply.reasoning:
        messages.append(ag.ReasoningMessage(id=thought_id(id), content=reply.reasoning))
    calls = [
        ag.ToolCall(
            id=it.id, function=ag.FunctionCall(name=it.name, arguments=json.dumps(it.arguments))
        )
        for it in reply.calls
    ]
    if reply.text or calls:
        text = reply.text or None
        messages.append(ag.AssistantMessage(id=id, content=text, tool_calls=calls or None))
    return messages


def _result(id: str, result: ToolResult) -> ag.Message:
    error = result.text if result.is_error else None
    content = _content(result.content)
    return ag.ToolMessage(id=id, tool_call_id=result.call_id, content=content, error=error)


def _content(parts: Sequence[Content]) -> str | list[ag.ContentPart]:
    texts = [it.text for it in parts if isinstance(it, Text)]
    return "\n".join(texts) if len(texts) == len(parts) else [*map(_part, parts)]


def _part(part: Content) -> ag.ContentPart:
    if isinstance(part, Text):
        return ag.TextPart(text=part.text)
    source: ag.DataSource | ag.UrlSource = ag.UrlSource(value=part.url)
    if inline := part.inline:
        source = ag.DataSource(mime_type=inline[0], value=inline[1])
    return (
        ag.ImagePart(source=source) if isinstance(part, Image) else ag.DocumentPart(source=source)
    )


def _usage(usage: Usage) -> ag.TokenUsage:
    return ag.TokenUsage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        total_tokens=usage.total_tokens,
        reasoning_tokens=usage.reasoning_tokens,
        cached_input_tokens=usage.cached_tokens,
        cache_write_input_tokens=usage.cache_write_tokens,
    )
