"""The parts of a conversation that a request can do without, and the notes that stand for them.

A part is named by a key that does not depend on its position, so the key still finds it after a
compaction. These functions build requests. None of them changes the conversation.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from lite_agent.core.errors import ConfigError
from lite_agent.core.history import History
from lite_agent.core.messages import (
    AssistantMessage,
    Content,
    Message,
    Text,
    ToolCall,
    ToolMessage,
    ToolResult,
    UserMessage,
)
from lite_agent.core.values import Splice
from lite_agent.foundation.jsonform import digest, jsonable

_LEFT_OUT = Text("[This message is left out, because the model's API refused it.]")


class Part(NamedTuple):
    """Something that can be left out of the message at `position`."""

    kind: Literal["media", "reasoning", "result", "message"]
    key: str
    position: int


def parts_of(history: History) -> Iterator[Part]:
    """All that could be left out, oldest first. The user's new prompts are not among it."""
    prompts = new_prompts(history)
    for position, message in enumerate(history):
        if position in prompts:
            continue
        if isinstance(message, AssistantMessage) and _has_vendor_data(message):
            yield Part("reasoning", _key("reasoning", message), position)
        for content in _contents(message):
            if not isinstance(content, Text):
                yield Part("media", _media_key(content.url), position)
        if isinstance(message, ToolMessage):
            yield from (Part("result", result_key(it), position) for it in message.parts)
        else:
            yield Part("message", _key("message", message), position)


def new_prompts(history: History) -> list[int]:
    """The positions of what the user has said since the model's last reply and its results."""
    positions = []
    for position in reversed(range(len(history))):
        message = history[position]
        if not isinstance(message, UserMessage):
            break
        if not message.synthetic:
            positions.append(position)
    return positions[::-1]


def without(history: History, keys: Set[str]) -> History:
    """A history with a note in place of each of these parts. New prompts stay as they are."""
    if not keys:
        return history
    reduced = history.scan(_Omit(frozenset(keys)))
    changed = [at for at in new_prompts(history) if reduced[at] is not history[at]]
    return reduced[: changed[0]] + history[changed[0] :] if changed else reduced


def leaving_out(history: History, names: Sequence[int | str]) -> tuple[Splice, ...]:
    """The edits that put notes in place of messages, named by position or by a call's id."""
    if not names:
        raise ConfigError("Name a message to leave out, by its number or by the id of its call.")
    results = {
        result.call_id: position
        for position, message in enumerate(history)
        if isinstance(message, ToolMessage)
        for result in message.parts
    }
    changed: dict[int, Message] = {}
    for name in names:
        position, call_id = (results.get(name), name) if isinstance(name, str) else (name, None)
        if isinstance(name, str) and position is None:
            raise ConfigError(
                f"There is no call {name!r} that has a result to leave out. To name a message, "
                "give its number as an int."
            )
        if type(position) is not int or not 0 <= position < len(history):
            raise ConfigError(
                f"There is no message {name!r} to leave out. Give a number from 0 to "
                f"{len(history) - 1}, or the id of a call that has a result."
            )
        changed[position] = _left_out(changed.get(position, history[position]), call_id)
    return tuple(Splice(at, at + 1, (changed[at],)) for at in sorted(changed))


def _left_out(message: Message, call_id: str | None = None) -> Message:
    """What stands for a whole message, or for one of its results. Calls and results stay paired."""
    if isinstance(message, ToolMessage):
        results = (_withheld(it) if call_id in (None, it.call_id) else it for it in message.parts)
        return ToolMessage(tuple(results))
    if isinstance(message, UserMessage):
        return replace(message, parts=(_LEFT_OUT,))
    calls = (ToolCall(call.id, call.name, vendor_id=call.vendor_id) for call in message.calls)
    return AssistantMessage((_LEFT_OUT, *calls))


def result_key(result: ToolResult) -> str:
    """The key of a result, whatever compaction makes of its content."""
    return f"result:{result.call_id}"


@dataclass(frozen=True, slots=True)
class _Omit:
    """A step for `History.scan`, so that each message is looked at once."""

    keys: frozenset[str]

    def __call__(self, message: Message, previous: object) -> Message:
        if isinstance(message, ToolMessage):
            return ToolMessage(tuple(map(self._result, message.parts)))
        if _key("message", message) in self.keys:
            return _left_out(message)
        if isinstance(message, AssistantMessage):
            is_refused = _key("reasoning", message) in self.keys
            return _without_vendor_data(message) if is_refused else message
        parts = tuple(map(self._content, message.parts))
        return message if parts == message.parts else replace(message, parts=parts)

    def _result(self, result: ToolResult) -> ToolResult:
        if result_key(result) in self.keys:
            return _withheld(result)
        return replace(result, content=tuple(map(self._content, result.content)))

    def _content(self, part: Content) -> Content:
        if isinstance(part, Text) or _media_key(part.url) not in self.keys:
            return part
        return Text(f"[The {part.type} here is left out, because the model's API refused it.]")


def _withheld(result: ToolResult) -> ToolResult:
    outcome = "ended in an error" if result.is_error else "ran and succeeded"
    note = f"[The call {outcome}. Its result is left out, because the model's API refused it.]"
    return replace(result, content=(Text(note),), is_json=False)


def _has_vendor_data(message: AssistantMessage) -> bool:
    return any(part.vendor or not isinstance(part, Text | ToolCall) for part in message.parts)


def _without_vendor_data(message: AssistantMessage) -> AssistantMessage:
    """The reply as another vendor would be sent it. It has no origin, for that reason."""
    parts = [replace(it, vendor=None) for it in message.parts if isinstance(it, Text | ToolCall)]
    says_something = message.calls or message.text.strip()
    return AssistantMessage(tuple(parts) if says_something else (_LEFT_OUT,))


def _contents(message: Message) -> Iterator[Content]:
    if isinstance(message, UserMessage):
        yield from message.parts
    elif isinstance(message, ToolMessage):
        for result in message.parts:
            yield from result.content


def _key(kind: str, message: UserMessage | AssistantMessage) -> str:
    fields = [
        [getattr(part, name, None) for name in ("text", "url", "id", "vendor")]
        for part in message.parts
    ]
    return f"{kind}:{digest([message.role, jsonable(fields, fallback=str)])}"


def _media_key(url: str) -> str:
    return f"media:{digest(url)}"
