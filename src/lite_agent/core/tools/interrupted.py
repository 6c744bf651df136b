"""Leaving a conversation valid when it is cut short: every open call gets a truthful result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from lite_agent.core.events import Event, ToolResultEvent
from lite_agent.core.log.agent_state import CallRecord
from lite_agent.core.log.entries import Finished
from lite_agent.core.log.state import CALLS_REPORTED, describe_call
from lite_agent.core.log.writer import RunLog
from lite_agent.core.messages import Text, ToolResult

INTERRUPTED = "The call was interrupted, outcome unknown: it may have had its effect."
CRASHED = "The run died during this call; outcome unknown: it may have had its effect."
CANCELLED = "The call was not run, because the run was interrupted first."
STOPPED = "The call was not run, because the run was stopped first."
SUPERSEDED = "The call was not run, because a new prompt came first."


def interrupted_result(log: RunLog, record: CallRecord, not_run: str, cut: str) -> Finished:
    """The result of a call that will get no other: `cut` if it had started, else `not_run`."""
    result = record.call.error(cut if record.started else not_run)
    return Finished(with_work_done(log, record, result))


async def close_calls(log: RunLog, emit: Callable[[Event], None], not_run: str) -> None:
    """Give a result to each open call, but for those that wait for a decision."""
    await log.flush()  # a result may be on its way to the log
    records = [it for it in log.state.open_calls if not log.tree.pending_under(log.state, it)]
    await log.append(*[interrupted_result(log, it, not_run, INTERRUPTED) for it in records])
    for record in records:
        if record.result is not None:
            emit(ToolResultEvent(record.call, record.result))


def with_work_done(log: RunLog, record: CallRecord, result: ToolResult) -> ToolResult:
    """Add to a failed call's result what it had done, lest the model have it done again."""
    if not result.is_error or not (record.nested or record.delegations):
        return result
    lines: list[str] = []
    count = 0
    for agent, member in log.tree.family(log.state, record):
        is_own = agent is log.state  # a subagent's finished calls are in `subagent_calls`
        if member.started and member is not record and (is_own or member.result is None):
            lines.append(describe_call(member.call, member.result))
            count += 1
        if is_own:
            lines += member.subagent_calls
            count += member.subagent_call_count
    if not lines:
        return result
    more = [f"- and {count - CALLS_REPORTED} more"] if count > CALLS_REPORTED else []
    report = "\n".join(["It had already made these calls:", *lines[:CALLS_REPORTED], *more])
    return replace(result, content=(*result.content, Text(report)))
