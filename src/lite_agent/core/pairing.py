"""Calls and their results: the rule that every vendor enforces, and the ids that tie them.

A history is *paired* when each message with calls is followed by one `ToolMessage` that answers
exactly those calls in order, no other `ToolMessage` exists, and no message is blank.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import replace
from itertools import count

from lite_agent.core.errors import ConfigError
from lite_agent.core.history import History
from lite_agent.core.messages import (
    AssistantMessage,
    Message,
    ToolCall,
    ToolMessage,
    ToolResult,
    is_blank,
)
from lite_agent.foundation.jsonform import digest


def is_paired(history: History) -> bool:
    """Whether a history can be sent as it is. Only new messages are looked at."""
    return not history or history.scan(_awaited)[-1] == ()


def _awaited(message: Message, before: tuple[str, ...] | bool | None) -> tuple[str, ...] | bool:
    """The ids that the next message must answer, or False once the rule is broken."""
    if before is False or not isinstance(message, Message) or is_blank(message):
        return False
    if isinstance(message, ToolMessage):
        return () if tuple(result.call_id for result in message.parts) == before else False
    if before:
        return False
    if isinstance(message, AssistantMessage):
        ids = tuple(call.id for call in message.calls)
        return ids if all(ids) and len(set(ids)) == len(ids) else False
    return ()


def repair_history(messages: Iterable[Message]) -> tuple[History, list[str]]:
    """Return a paired history with unique call ids, and a sentence for each repair.

    An unanswered call gets an error result, a late result moves up to its call, and a result
    without a call is dropped. A history that needs nothing is returned with its caches.
    """
    history = History(messages)
    repaired: list[Message] = []
    notes: list[str] = []
    taken: set[str] = set()
    for index, message in enumerate(history):
        if not isinstance(message, Message):
            raise ConfigError(
                f"Item {index} of the history is a {type(message).__name__}; "
                "use UserMessage, AssistantMessage or ToolMessage."
            )
        if isinstance(message, ToolMessage):
            continue
        if is_blank(message):
            notes.append(f"Dropped message {index}, which is empty.")
        elif isinstance(message, AssistantMessage) and message.calls:
            unique = with_unique_ids(message, taken)
            taken.update(call.id for call in unique.calls)
            results = _results_after(history, index)
            pairs = zip(message.calls, unique.calls, strict=True)
            answers = tuple(_answer(old.id, new, results, notes) for old, new in pairs)
            repaired += [unique, ToolMessage(answers)]
        else:
            repaired.append(message)
    if repaired == history:
        return history, []
    notes = notes or [
        "Dropped or moved results that did not follow their calls, or made ids unique."
    ]
    return History(repaired), notes


def edit_faults(edited: History, added: Sequence[Message]) -> list[str]:
    """The repairs that a history needs after an edit. Only added calls can have repeated an id."""
    adds_calls = any(isinstance(it, AssistantMessage) and it.calls for it in added)
    return repair_history(edited)[1] if adds_calls or not is_paired(edited) else []


def _results_after(history: History, index: int) -> list[ToolResult]:
    results: list[ToolResult] = []
    for position in range(index + 1, len(history)):
        message = history[position]
        if isinstance(message, AssistantMessage) and message.calls:
            break
        if isinstance(message, ToolMessage):
            results += message.parts
    return results


def _answer(old_id: str, call: ToolCall, results: list[ToolResult], notes: list[str]) -> ToolResult:
    for index, result in enumerate(results):
        if result.call_id == old_id:
            del results[index]
            return result if old_id == call.id else replace(result, call_id=call.id)
    notes.append(f"Call {call.id!r} of {call.name!r} had no result, and got an error as one.")
    return call.error("No result was recorded for this call; its outcome is unknown.")


def id_checksum(call_id: str) -> int:
    """What is remembered of a call's id. It is short, and a collision only renames a call."""
    return zlib.crc32(call_id.encode(errors="backslashreplace"))


def with_unique_ids(
    message: AssistantMessage, taken: Set[object], key: Callable[[str], object] = str
) -> AssistantMessage:
    """Rename the calls whose id is empty, taken or repeated; `vendor_id` keeps the old one.

    `taken` has the `key` of each id that is taken.
    """
    parts = list(message.parts)
    seen: set[str] = set()
    renamed = False
    for index, part in enumerate(parts):
        if not isinstance(part, ToolCall):
            continue
        if not part.id or part.id in seen or key(part.id) in taken:
            # Starting at the number of ids taken makes the first try succeed, however many repeat.
            start = len(seen) + len(taken)
            fresh = (f"call_{digest([part.id, number])[:20]}" for number in count(start))
            new_id = next(id for id in fresh if id not in seen and key(id) not in taken)
            part = parts[index] = replace(part, id=new_id, vendor_id=part.vendor_id or part.id)
            renamed = True
        seen.add(part.id)
    return replace(message, parts=tuple(parts)) if renamed else message


def map_call_ids(
    calls: Sequence[ToolCall], accepts: Callable[[str], object], *, own: bool, unique: bool = False
) -> dict[str, str]:
    """Map the ids of one message's calls to those to send, the same way each time.

    A vendor's `own` calls get its ids back, unless one repeats in the message, or anywhere in the
    conversation if the vendor needs them `unique`. Any other id is kept if the vendor `accepts`
    it, and else becomes 9 letters and digits, which every known vendor takes.
    """
    mapped: dict[str, str] = {}
    used = {call.id for call in calls}
    for call in calls:
        if own and call.vendor_id is None:
            mapped[call.id] = call.id
        elif own and not unique and call.vendor_id and call.vendor_id not in used:
            mapped[call.id] = call.vendor_id
            used.add(call.vendor_id)
        else:
            mapped[call.id] = call.id if accepts(call.id) else _short_id(call.id)
    return mapped


def _short_id(id: str) -> str:
    alphabet = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
    number = int(digest(id), 16)
    return "".join(alphabet[number // 62**place % 62] for place in range(9))
