"""A model's reply on its way to the log."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace

from lite_agent.core.events import MessageEvent, ToolResultEvent, ToolUse
from lite_agent.core.log.entries import Finished, Replied, ToolOffer
from lite_agent.core.log.writer import RunLog
from lite_agent.core.messages import AssistantMessage, AssistantPart, Text, ToolCall
from lite_agent.core.model import ModelResponse
from lite_agent.core.pairing import id_checksum, with_unique_ids
from lite_agent.core.run.bus import Bus
from lite_agent.foundation.jsonform import jsonable


async def log_reply(
    log: RunLog, bus: Bus, turn: int, response: ModelResponse, offer: ToolOffer
) -> None:
    """Log a reply. If it was cut off or refused, its calls are closed in the same write."""
    message, finish = _storable(response.message, log.state.call_ids), response.finish_reason
    calls, refused = message.calls, []
    if finish in ("max_tokens", "refusal"):
        why = f"The call was not run, because the reply ended early ({finish})."
        refused = [call.error(why) for call in calls]

    # Readers get a copy of the calls, so that nothing they do to the arguments changes what runs.
    told = _storable(response.message, log.state.call_ids) if calls and bus.is_heard else message
    details = response.stop_details and jsonable(response.stop_details, fallback=str)
    new_offer = offer if calls and offer != log.state.offer else None
    replied = Replied(_reply_id(log, turn), message, finish, new_offer, details)
    await log.append(replied, *map(Finished, refused))
    if not bus.is_heard:
        return
    bus.publish(MessageEvent(told))
    for call in told.calls:
        bus.publish(ToolUse(call))
    for call, result in zip(calls, refused, strict=False):
        bus.publish(ToolResultEvent(call, result))


async def log_partial_reply(log: RunLog, bus: Bus, turn: int, text: str) -> None:
    """Log the text that the user saw before an abort. Thinking and calls were not whole."""
    if text.strip() and log.state.turn_id is None:
        message = AssistantMessage((Text(text),))
        await log.append(Replied(_reply_id(log, turn), message, "aborted"))
        bus.publish(MessageEvent(message))


def _reply_id(log: RunLog, turn: int) -> str:
    """An id that no other reply anywhere has."""
    return f"{log.run_id}.{turn}"


def _storable(message: AssistantMessage, taken_ids: Set[int]) -> AssistantMessage:
    """A reply with unique call ids, and as it will be when it is read back."""
    parts = tuple(map(_as_json, message.parts))
    return with_unique_ids(AssistantMessage(parts, message.origin), taken_ids, id_checksum)


def _as_json(part: AssistantPart) -> AssistantPart:
    if part.vendor is not None:
        part = replace(part, vendor=jsonable(part.vendor, fallback=str))
    if not isinstance(part, ToolCall):
        return part
    try:
        arguments = jsonable(part.arguments or {})
    except ValueError as error:
        return replace(part, arguments={}, malformed=f"({error})")
    if not isinstance(arguments, dict):
        return replace(part, arguments={}, malformed=str(arguments))
    return ToolCall(
        part.id or "", part.name, arguments, part.malformed, part.vendor_id, part.vendor
    )
