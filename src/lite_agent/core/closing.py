"""Leaving a conversation valid when it is cut short: every open call gets a truthful result."""

from __future__ import annotations

import json
from dataclasses import replace

from lite_agent.core.entries import Finished, Replied
from lite_agent.core.events import MessageEvent, ToolRecovered, ToolResultEvent
from lite_agent.core.messages import AssistantMessage, Text, ToolResult
from lite_agent.core.runtime import Runtime
from lite_agent.core.state import CallRecord

INTERRUPTED = "The call was interrupted, outcome unknown: it may have had its effect."
CRASHED = "The run died during this call; outcome unknown: it may have had its effect."
CANCELLED = "The call was not run, because the run was interrupted first."
STOPPED = "The call was not run, because the run was stopped first."
SUPERSEDED = "The call was not run, because a new prompt came first."

_CALLS_REPORTED = 50


def last_words(record: CallRecord, not_run: str, cut: str) -> Finished:
    """The result of a call that will get no other: `cut` if it had started, else `not_run`."""
    return Finished(with_work_done(record, record.call.error(cut if record.started else not_run)))


async def close_calls(rt: Runtime, not_run: str) -> None:
    """Give a result to each open call, but for those that wait for a decision."""
    await rt.log.append()  # a result may be on its way to the log
    records = [record for record in rt.state.open_calls if not rt.state.is_waiting(record)]
    await rt.log.append(*[last_words(record, not_run, INTERRUPTED) for record in records])
    for record in records:
        announce(rt, record)


def announce(rt: Runtime, record: CallRecord, *, crashed: bool = False) -> None:
    """Emit the result of a call that was closed."""
    if crashed and record.started:
        rt.emit(ToolRecovered(record.call, "unknown"))
    if record.result is not None:
        rt.emit(ToolResultEvent(record.call, record.result))


async def keep_partial_reply(rt: Runtime) -> None:
    """Log the text that the user saw before an abort. Thinking and calls were not whole."""
    text, rt.asking.streamed = "".join(rt.asking.streamed), []
    if text.strip() and rt.state.turn is None:
        message = AssistantMessage((Text(text),))
        await rt.log.append(Replied(rt.reply_id(), message, "aborted"))
        rt.emit(MessageEvent(message))


def with_work_done(record: CallRecord, result: ToolResult) -> ToolResult:
    """Add to a failed parent's result what it had done, lest the model have it done again."""
    if not result.is_error or not record.children:
        return result
    started = [child for child in record.family() if child.started and child is not record]
    lines = [_line_for(child) for child in started[:_CALLS_REPORTED]]
    if len(started) > len(lines):
        lines.append(f"- and {len(started) - len(lines)} more")
    if not lines:
        return result
    report = Text("\n".join(["It had already made these calls:", *lines]))
    return replace(result, content=(*result.content, report))


def _line_for(record: CallRecord) -> str:
    arguments = json.dumps(record.call.arguments, ensure_ascii=False)
    if record.result is None:
        outcome = "outcome unknown"
    else:
        outcome = ("failed: " if record.result.is_error else "done: ") + record.result.text[:200]
    return f"- {record.call.name}({arguments[:200]}) {outcome}"
