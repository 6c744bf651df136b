"""Running an agent under a tool call. It uses `execute_run` as the root does, on the same log."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from itertools import count
from typing import Any

from lite_agent.core.context import Context
from lite_agent.core.decisions import Pending
from lite_agent.core.errors import ConfigError, SessionBusyError, ToolError
from lite_agent.core.events import Event
from lite_agent.core.lifecycle.execute import execute_run, tell_layers
from lite_agent.core.lifecycle.handle import Run
from lite_agent.core.lifecycle.unloading import last_state_with, unload_idle_subagents
from lite_agent.core.log.entries import ROOT, Delegated, Entry, Seeded
from lite_agent.core.log.state import subagent_key
from lite_agent.core.messages import UserMessage, content_of
from lite_agent.core.results import RunResult
from lite_agent.core.run.active_run import ActiveRun, Parent
from lite_agent.core.run.config import AgentConfig, RunRequest
from lite_agent.core.run.control import RunControl
from lite_agent.core.run.session import OpenSession
from lite_agent.core.tools.context import ToolContext
from lite_agent.core.tools.runner import waiting_for
from lite_agent.foundation.jsonform import digest, random_id


async def delegate(
    config: AgentConfig,
    ctx: ToolContext[Any],
    prompt: UserMessage | None,
    *,
    name: str,
    conversation: str | None,
    relay_calls: bool,
) -> RunResult[Any] | Pending:
    """Run a subagent, or continue it, until it ends or needs a decision that nobody has made."""
    if not isinstance(name, str) or not isinstance(conversation, str | None):
        raise ConfigError("name= and conversation= take strings.")
    above, call = ctx._owner.run, None if ctx._detached else ctx._call
    task = digest(prompt and content_of(prompt))
    entry = _earlier_delegation(ctx, name, conversation, task) if call else None
    entry = entry or _new_delegation(ctx, name, conversation, task)
    ctx._delegated.add((entry.subagent, entry.request_id))
    parent = Parent(
        run=above,
        hooks=ctx._call.hooks,
        call=call,
        agent_id=f"{name}:{entry.conversation}",
        relay_calls=relay_calls,
    )
    request = RunRequest(
        session_id=f"{above.request.session_id}/{entry.conversation}",
        prompt=prompt,
        deps=above.request.deps,
        unstored=above.request.unstored,
        request_id=entry.request_id,
        on_pending="close",  # they are of an earlier call, which the parent has closed
    )

    async def execute(control: RunControl, session: OpenSession) -> RunResult[Any]:
        await _log_delegation(above, entry)
        key = entry.subagent
        return await execute_run(config, request, control, session, agent=key, parent=parent)

    if call is None:
        for run in (above, *above.ancestors):
            run.control.bus.successor = partial(_after_last_event, run)
    child: Run[Any] = Run(request, partial(_as_subagent, above.session, entry), execute, {})
    async with waiting_for(above, call, random_id()) if call else nullcontext():
        result = await child._complete()
    if call is None or result.stop_reason != "suspended":
        return result
    if not result.pending:
        raise ToolError(f"A tool of {name} returned a Pending that its context did not give it.")
    return result.pending[0]


def _earlier_delegation(
    ctx: ToolContext[Any], name: str, conversation: str | None, task: str
) -> Delegated | None:
    """What a tool that is entered again did here before.

    That is the one with the same prompt. If the prompt has changed, as one with the time in it
    does, it is the first that is not finished: to begin anew would repeat its effects.
    """
    agents = ctx._owner.run.log.tree.agents
    earlier = [
        it
        for it in ctx._call.record.delegations
        if (it.subagent, it.request_id) not in ctx._delegated
        and conversation in (None, it.conversation)
        and (it.name == name or it.task is None)
    ]
    same = (it for it in earlier if it.task in (task, None))
    unfinished = (it for it in earlier if it.subagent in agents and not agents[it.subagent].ending)
    return next(same, None) or next(unfinished, None)


def _new_delegation(
    ctx: ToolContext[Any], name: str, conversation: str | None, task: str
) -> Delegated:
    log, call_id = ctx._owner.run.log, ctx.tool_call.id
    if not conversation:
        claimed = {key for key, _ in ctx._delegated}
        names = (call_id if n == 1 else f"{call_id}.{n}" for n in count(len(claimed) + 1))
        conversation = next(
            it
            for it in names
            if (key := subagent_key(log.state.key, it)) not in log.tree.subagents
            and key not in claimed
        )
    key = subagent_key(log.state.key, conversation)
    return Delegated(key, name, conversation, random_id(), None if ctx._detached else call_id, task)


async def _log_delegation(above: ActiveRun, entry: Delegated) -> None:
    """Give the subagent its place in the tree, with its messages if it had been unloaded."""
    log, key = above.log, entry.subagent
    unload_idle_subagents(log, above.session)
    await log.flush()  # its own unloading may be on its way
    entries: list[Entry] = []
    if log.writer.stored and key in log.tree.subagents and key not in log.tree.agents:
        earlier = await last_state_with(log.writer.stored, log.session_state, key)
        entries.append(Seeded(earlier.tree.agents[key].messages))
    log.stage(entry)
    log.writer.stage(log.run_id, key, entries)
    await log.flush()


@asynccontextmanager
async def _as_subagent(
    session: OpenSession,
    entry: Delegated,
    control: RunControl,
    when_outlived: Callable[[], Awaitable[None]],
) -> AsyncIterator[OpenSession]:
    """A subagent needs no lock: its parent's run, or a background task, holds the session."""
    if session.runs.setdefault(entry.subagent, control) is not control:
        raise SessionBusyError(f"The subagent {entry.conversation!r} is at work on another task.")
    try:
        yield session
    finally:
        del session.runs[entry.subagent]


def _after_last_event(run: ActiveRun, event: Event) -> None:
    """A run that has ended still hears its background subagents, as do a newer run's readers."""
    tell_layers(Context(run), event)
    if run.parent is None and (newer := run.session.runs.get(ROOT)):
        newer.bus.publish_to_readers(event)
