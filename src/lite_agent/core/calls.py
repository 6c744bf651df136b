"""Settling tool calls: validate, pass the onion, and log the result. `effect.py` runs the tool.

Invariants:
- No layer sees, and no tool gets, arguments that did not parse or validate.
- What a tool does wrong is an error result. What a layer or the log does wrong fails the run,
  after the calls that are running have finished.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import anyio

from lite_agent.core import closing
from lite_agent.core.decisions import Pending
from lite_agent.core.effect import may_run_again, run_once
from lite_agent.core.entries import Finished, Nested, Pinned
from lite_agent.core.errors import ConfigError, LiteAgentError, ToolError
from lite_agent.core.events import (
    ToolRecovered,
    ToolResultEvent,
    ToolUse,
)
from lite_agent.core.frame import Frame, fingerprint
from lite_agent.core.hooks import ToolOutcome, onion
from lite_agent.core.jsonform import jsonable
from lite_agent.core.messages import ToolCall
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
    rt.has_executed = True
    calls = [(record, rt.offered.get(record.call.name)) for record in rt.state.open_calls]
    for alone, group in groupby(calls, lambda call: bool(call[1] and call[1].traits.sequential)):
        batch = list(group)
        if alone or len(batch) == 1:
            for record, tool in batch:
                await _settle_for_model(rt, record, tool)
        else:
            async with anyio.create_task_group() as tasks:
                for record, tool in batch:
                    await rt.slots.line_up(record.call.id)
                    tasks.start_soon(_settle_for_model, rt, record, tool)
    if rt.control.failure:
        raise rt.control.failure
    if rt.stopping:
        await closing.close_calls(rt, closing.STOPPED)


async def _settle_for_model(rt: Runtime, record: CallRecord, tool: Tool | None) -> None:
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
        rt.slots.leave_line(record.call.id)


async def call_from(
    ctx: ToolContext[Any],
    target: Tool | str,
    arguments: Mapping[str, Any],
    key: str | None,
    agent_id: str | None,
) -> ToolOutcome:
    """Settle a call that a tool makes. Meanwhile the tool holds no slot."""
    rt, parent = ctx._rt, ctx._frame
    if not parent.running:
        raise LiteAgentError("Only a tool that is running can call tools through its context.")
    if parent.depth >= MAX_CALL_DEPTH:
        raise ToolError(f"Tools have called tools more than {MAX_CALL_DEPTH} levels deep.")
    name = target if isinstance(target, str) else next(iter(by_name([target])))
    tool = rt.offered.get(name) if isinstance(target, str) else target
    arguments = jsonable(arguments)
    key = key or ctx._key(fingerprint(name, arguments)[:16])
    if key in parent.children:
        raise ToolError(f"A call with the key {key!r} is still running.")

    parent.children.add(key)
    rt.slots.release(parent)
    try:
        call = ToolCall(f"{parent.record.call.id}/{key}", name, arguments)
        outcome = await _settle_under(rt, parent, call, tool, agent_id)
    finally:
        parent.children.remove(key)
    if parent.running and not parent.children:
        await rt.slots.acquire(parent)
        if parent.children or not parent.running:
            rt.slots.release(parent)
    return outcome


async def _settle_under(
    rt: Runtime, parent: Frame, call: ToolCall, tool: Tool | None, agent_id: str | None
) -> ToolOutcome:
    await rt.log.append()  # an earlier try may have left its entries on their way
    record, parent_id = rt.state.calls.get(call.id), parent.record.call.id
    if record is None:
        record = CallRecord(call, parent_id)
        rt.log.stage(Nested(parent_id, call))  # it shares a write with the call's next entry
        if agent_id is None:
            rt.emit(ToolUse(ToolCall(call.id, call.name, jsonable(call.arguments)), parent_id))
    elif record.call != call:
        raise ToolError(f"The call {call.id!r} differs from the one in the log.")
    try:
        return record.result or await _settle(rt, record, tool, parent, agent_id)
    except Exception as error:
        rt.control.fail(plain(error))
        raise


async def _settle(
    rt: Runtime,
    record: CallRecord,
    tool: Tool | None,
    parent: Frame | None = None,
    agent_id: str | None = None,
) -> ToolOutcome:
    """Bring a call to a logged result, or leave it pending."""
    call, answer = record.call, None
    if record.started and not (tool and may_run_again(tool)):
        rt.emit(ToolRecovered(call, "unknown", agent_id=agent_id))
        result = call.error(closing.CRASHED)
    elif tool is None:
        names = ", ".join(rt.offered) or "none"
        result = call.error(f"There is no tool named {call.name!r}. The tools are: {names}.")
    else:
        frame = Frame(record, tool, rt.state, parent, agent_id)
        outcome = await _through_onion(rt, frame)
        if isinstance(outcome, Pending):
            return outcome
        record, result = frame.record, outcome
        answer = None if outcome.is_error else frame.answer
    result = closing.with_work_done(record, result)
    await rt.log.append(Finished(result, True, *answer) if answer else Finished(result))
    if agent_id is None:
        rt.emit(ToolResultEvent(call, result, record.parent_id))
    return result


async def _through_onion(rt: Runtime, frame: Frame) -> ToolOutcome:
    record, call = frame.record, frame.record.call
    if call.malformed is not None:
        return call.error(
            "The arguments were not one complete JSON object, so the tool did not run. "
            f"Call it again. They began: {call.malformed[:200]}"
        )
    layers = rt.config.hooks.wrap_tool_call
    step = onion(layers, lambda at, _: ToolContext(rt, frame, at), partial(run_once, rt, frame))
    try:
        entered = frame.validate(call, rt.offered)
        if record.pinned is not None:
            entered = frame.validate(replace(call, arguments=record.pinned), rt.offered)
        outcome = await step(frame.shown(entered))
    except ToolError as error:
        return call.error(str(error) or "The call was refused.")
    if not isinstance(outcome, Pending):
        return outcome if outcome is frame.outcome else call.result(outcome)
    if rt.config.checkpointer is None:
        raise ConfigError(f"The call to {call.name!r} cannot wait without a checkpointer.")
    if record.pinned is None and entered.shown != call.arguments:
        await rt.log.append(Pinned(call.id, entered.shown))
    return outcome
