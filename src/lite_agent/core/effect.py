"""The centre of the tool onion: the one place where an effect begins.

Invariants:
- `Started` is stored before a tool runs. A started call is entered again only if its tool is
  idempotent or resumable; otherwise its outcome is unknown.
- What runs is what every gate saw, and nothing that a person refused.
"""

from __future__ import annotations

import time

import anyio
from anyio.lowlevel import checkpoint_if_cancelled

from lite_agent.core import closing
from lite_agent.core.asking import held_back
from lite_agent.core.decisions import Pending
from lite_agent.core.entries import Started
from lite_agent.core.errors import ToolError
from lite_agent.core.events import Event, ToolCallEnd, ToolCallStart, ToolRecovered
from lite_agent.core.frame import Frame, Validated
from lite_agent.core.hooks import ToolOutcome, resolved
from lite_agent.core.messages import ToolCall, ToolResult
from lite_agent.core.protocols import Tool
from lite_agent.core.runtime import Runtime
from lite_agent.core.tasks import is_fault, plain
from lite_agent.core.tool_context import ToolContext


def may_run_again(tool: Tool) -> bool:
    """Whether a call that has started can be entered once more."""
    return tool.traits.idempotent or tool.traits.resumable


async def run_once(rt: Runtime, frame: Frame, call: ToolCall) -> ToolOutcome:
    """Run the tool once, however often layers ask."""
    async with frame.lock:
        record = frame.record
        try:
            validated = frame.validate(call, rt.offered)
            tool, before = validated.tool, frame.outcome
            failed = isinstance(before, ToolResult) and before.is_error
            if before is not None and not (failed and tool.traits.idempotent):
                return before
            if record.started and not may_run_again(tool):
                raise ToolError(closing.INTERRUPTED)
            if waiting := _check_gates(rt, frame, validated):
                return waiting
        except ToolError as error:
            return record.call.error(str(error))
        frame.tool = tool
        await rt.slots.acquire(frame)
        try:
            return await _write_ahead_and_run(rt, frame, validated)
        finally:
            rt.slots.release(frame)


def _check_gates(rt: Runtime, frame: Frame, validated: Validated) -> Pending | None:
    for sealed in frame.seals:
        if sealed is not validated and sealed.fingerprint != validated.fingerprint:
            raise ToolError("The call was changed after it had been permitted, so it did not run.")
    return held_back(rt.state, frame, validated.fingerprint) if frame.record.asks else None


async def _write_ahead_and_run(rt: Runtime, frame: Frame, validated: Validated) -> ToolOutcome:
    record = frame.record
    for hook in rt.config.hooks.before_tool:
        await resolved(hook(ToolContext(rt, frame), frame.shown(validated)))
    await checkpoint_if_cancelled()
    if rt.stopping or rt.control.failure or (frame.parent and not frame.parent.running):
        return record.call.error(closing.INTERRUPTED if record.started else closing.STOPPED)
    if not record.started:
        await rt.log.append(Started(record.call.id))
        if rt.control.aborted:
            return record.call.error(closing.CANCELLED)
    elif frame.outcome is None and not any(it.asks for it in record.family()):
        _report(rt, frame, ToolRecovered(record.call, "rerun"))

    shown, began = frame.shown(validated), time.monotonic()
    _report(rt, frame, ToolCallStart(shown))
    frame.running, frame.outcome, frame.answer = True, None, None
    try:
        frame.outcome = await _run(rt, frame, validated)
        return frame.outcome
    finally:
        frame.running = False
        _report(rt, frame, ToolCallEnd(shown, time.monotonic() - began))


async def _run(rt: Runtime, frame: Frame, validated: Validated) -> ToolOutcome:
    ctx, call, tool = ToolContext(rt, frame), frame.record.call, validated.tool
    try:
        if tool.traits.timeout is None:
            return _outcome(call, await tool.execute(ctx, validated.values))
        with anyio.move_on_after(tool.traits.timeout):
            return _outcome(call, await tool.execute(ctx, validated.values))
        return call.error(
            f"The call timed out after {tool.traits.timeout:g} s; its outcome is unknown."
        )
    except BaseException as raised:
        error = plain(raised)
        if not is_fault(error) or error is rt.control.failure or error is rt.log.failure:
            raise
        named = type(error).__name__ + (f": {error}" if str(error) else "")
        return call.error(str(error) or named if isinstance(error, ToolError) else named)


def _outcome(call: ToolCall, value: object) -> ToolOutcome:
    if isinstance(value, Pending):
        return value
    try:
        return call.result(value)
    except ValueError as error:
        return call.error(f"The tool ran, but its result cannot be written as JSON: {error}")


def _report(rt: Runtime, frame: Frame, event: Event) -> None:
    if frame.agent_id is None:
        rt.emit(event)
