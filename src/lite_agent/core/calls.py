"""Running tool calls: validate, pass the onion, write ahead, run, and log the result.

Invariants:
- No layer sees, and no tool gets, arguments that did not parse or validate.
- `Started` is stored before a tool runs. A started call is entered again only if its tool is
  idempotent or resumable; otherwise its outcome is unknown.
- What a tool does wrong is an error result. What a layer or the log does wrong fails the run,
  after the calls that are running have finished.
"""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import anyio
from anyio.lowlevel import checkpoint_if_cancelled

from lite_agent.core import closing
from lite_agent.core.asking import held_back
from lite_agent.core.decisions import Pending
from lite_agent.core.entries import Finished, Nested, Started
from lite_agent.core.errors import ConfigError, LiteAgentError, ToolError
from lite_agent.core.events import (
    Event,
    ToolCallEnd,
    ToolCallStart,
    ToolRecovered,
    ToolResultEvent,
    ToolUse,
)
from lite_agent.core.frame import Frame, Validated, fingerprint
from lite_agent.core.hooks import ToolOutcome, onion
from lite_agent.core.jsonform import jsonable
from lite_agent.core.messages import ToolCall, ToolResult
from lite_agent.core.protocols import Tool
from lite_agent.core.runtime import Runtime
from lite_agent.core.state import CallRecord
from lite_agent.core.tasks import is_cancellation, is_fault, plain
from lite_agent.core.tool_context import ToolContext
from lite_agent.core.toolbox import by_name

MAX_CALL_DEPTH = 32
"""How deeply tools may call tools."""


async def execute(rt: Runtime) -> None:
    """Settle the turn's open calls, in parallel but for sequential tools. Some may stay pending."""
    calls = [(record, rt.offered.get(record.call.name)) for record in rt.state.open_calls]
    for alone, group in groupby(calls, lambda call: _is_sequential(call[1])):
        batch = list(group)
        if alone or len(batch) == 1:
            for record, tool in batch:
                await rt.slots.acquire(_weight(rt, tool))
                await _settle_in_slot(rt, record, tool)
        else:
            await _settle_together(rt, batch)
    if rt.control.failure:
        raise rt.control.failure
    if rt.stopping:
        await closing.close_calls(rt, closing.STOPPED)


async def _settle_together(rt: Runtime, batch: Sequence[tuple[CallRecord, Tool | None]]) -> None:
    async with anyio.create_task_group() as tasks:
        for record, tool in batch:
            await rt.slots.acquire(1)
            tasks.start_soon(_settle_in_slot, rt, record, tool)


async def _settle_in_slot(rt: Runtime, record: CallRecord, tool: Tool | None) -> None:
    try:
        if not rt.stopping and not rt.control.failure:
            await _settle(rt, record, tool)
    except BaseException as error:
        if is_cancellation(plain(error)):
            raise
        rt.control.fail(plain(error))
        if not is_fault(error):  # such as Ctrl-C, which waits for nobody
            rt.control.abort()
    finally:
        rt.slots.release(_weight(rt, tool))


async def call_from(
    ctx: ToolContext[Any],
    target: Tool | str,
    arguments: Mapping[str, Any],
    key: str | None,
    agent_id: str | None,
) -> ToolOutcome:
    """Settle a call that a tool makes."""
    rt, parent = ctx._rt, ctx._frame
    if not parent.running:
        raise LiteAgentError("Only a tool that is running can call tools through its context.")
    if parent.depth >= MAX_CALL_DEPTH:
        raise ToolError(f"Tools have called tools more than {MAX_CALL_DEPTH} levels deep.")
    name = target if isinstance(target, str) else next(iter(by_name([target])))
    tool = rt.offered.get(name) if isinstance(target, str) else target
    arguments = jsonable(arguments)
    key = key or parent.occurrence(fingerprint(name, arguments)[:16])
    call = ToolCall(f"{parent.record.call.id}/{key}", name, arguments)
    if key in parent.keys_in_use:
        raise ToolError(f"A call with the key {key!r} is still running.")
    parent.keys_in_use.add(key)
    try:
        await rt.log.append()  # an earlier try may have left its entries on their way
        if call.id not in rt.state.calls:
            await rt.log.append(Nested(parent.record.call.id, call))
            if agent_id is None:
                ctx.publish(ToolUse(call, parent.record.call.id))
        record = rt.state.calls[call.id]
        if record.call != call:
            raise ToolError(f"The call with the key {key!r} differs from the one in the log.")
        return record.result or await _settle_under(rt, record, tool, parent, agent_id)
    finally:
        parent.keys_in_use.remove(key)


async def _settle_under(
    rt: Runtime, record: CallRecord, tool: Tool | None, parent: Frame, agent_id: str | None
) -> ToolOutcome:
    """A parent lends its slot while it waits, or enough parents would starve their children."""
    held = 0
    parent.children_running += 1
    if parent.children_running == 1:
        rt.slots.release(parent.weight)
    try:
        await rt.slots.acquire(_weight(rt, tool))
        held = _weight(rt, tool)
        return await _settle(rt, record, tool, parent, agent_id)
    except Exception as error:
        rt.control.fail(plain(error))
        raise
    finally:
        parent.children_running -= 1
        if parent.children_running == 0:
            rt.slots.take(parent.weight)
        rt.slots.release(held)


async def _settle(
    rt: Runtime,
    record: CallRecord,
    tool: Tool | None,
    parent: Frame | None = None,
    agent_id: str | None = None,
) -> ToolOutcome:
    """Bring a call to a logged result, or leave it pending."""
    call, answer = record.call, None
    if record.started and not (tool and _may_run_again(tool)):
        rt.emit(ToolRecovered(call, "unknown", agent_id=agent_id))
        result = call.error(closing.CRASHED)
    elif tool is None:
        names = ", ".join(rt.offered) or "none"
        result = call.error(f"There is no tool named {call.name!r}. The tools are: {names}.")
    else:
        frame = Frame(record, tool, parent, _weight(rt, tool), rt.state.turn_id)
        outcome = await _through_onion(ToolContext(rt, frame, agent_id))
        if isinstance(outcome, Pending):
            return outcome
        result, answer = outcome, None if outcome.is_error else frame.answer
    result = closing.with_work_done(record, result)
    await rt.log.append(Finished(result, True, *answer) if answer else Finished(result))
    if agent_id is None:
        rt.emit(ToolResultEvent(call, result, record.parent_id))
    return result


async def _through_onion(ctx: ToolContext[Any]) -> ToolOutcome:
    call = ctx.tool_call
    if call.malformed is not None:
        return call.error(
            "The arguments were not one complete JSON object, so the tool did not run. "
            f"Call it again. They began: {call.malformed[:200]}"
        )
    step = onion(ctx._rt.config.hooks.wrap_tool_call, ctx, partial(_innermost, ctx))
    try:
        outcome = await step(ctx.validate(call))
    except ToolError as error:
        return call.error(str(error) or "The call was refused.")
    if isinstance(outcome, Pending):
        if ctx._rt.config.checkpointer is None:
            raise ConfigError(f"The call to {call.name!r} cannot wait without a checkpointer.")
        return outcome
    return outcome if outcome is ctx._frame.outcome else call.result(outcome)


async def _innermost(ctx: ToolContext[Any], call: ToolCall) -> ToolOutcome:
    """Run the tool once, on arguments that every gate saw, after the log says so."""
    rt, frame, record = ctx._rt, ctx._frame, ctx._frame.record
    async with frame.lock:
        try:
            validated = frame.validate(call, rt.offered)
            tool, before = validated.tool, frame.outcome
            failed = isinstance(before, ToolResult) and before.is_error
            if before is not None and not (failed and tool.traits.idempotent):
                return before
            if record.started and not _may_run_again(tool):
                raise ToolError(closing.INTERRUPTED)
            if waiting := _check_gates(rt, frame, validated):
                return waiting
        except ToolError as error:
            return record.call.error(str(error))
        if rt.stopping or rt.control.failure or (frame.parent and not frame.parent.running):
            return record.call.error(closing.STOPPED)

        await checkpoint_if_cancelled()
        if not record.started:
            await rt.log.append(Started(record.call.id))
        elif before is None and not any(it.asks for it in record.family()):
            _report(ctx, ToolRecovered(record.call, "rerun"))
        frame.tool = tool
        frame.outcome = await _run_tool(ctx, validated)
        return frame.outcome


def _check_gates(rt: Runtime, frame: Frame, validated: Validated) -> Pending | None:
    if not frame.seals and not frame.record.asks:
        return None
    seen = fingerprint(validated.tool.name, validated.shown)
    if frame.seals - {seen}:
        raise ToolError("The call was changed after it had been permitted, so it did not run.")
    return held_back(rt.state, frame, seen)


async def _run_tool(ctx: ToolContext[Any], validated: Validated) -> ToolOutcome:
    rt, frame, call = ctx._rt, ctx._frame, ctx.tool_call
    tool, shown, began = validated.tool, frame.shown(validated), time.monotonic()
    _report(ctx, ToolCallStart(shown))
    frame.restart()
    frame.running = True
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
    finally:
        frame.running = False
        _report(ctx, ToolCallEnd(shown, time.monotonic() - began))


def _outcome(call: ToolCall, value: object) -> ToolOutcome:
    if isinstance(value, Pending):
        return value
    try:
        return call.result(value)
    except ValueError as error:
        return call.error(f"The tool ran, but its result cannot be written as JSON: {error}")


def _report(ctx: ToolContext[Any], event: Event) -> None:
    if ctx._agent_id is None:
        ctx._rt.emit(event)


def _may_run_again(tool: Tool) -> bool:
    return tool.traits.idempotent or tool.traits.resumable


def _is_sequential(tool: Tool | None) -> bool:
    return tool is not None and tool.traits.sequential


def _weight(rt: Runtime, tool: Tool | None) -> int:
    return rt.slots.capacity if _is_sequential(tool) else 1
