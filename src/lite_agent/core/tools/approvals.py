"""Putting a question to a person: now through a handler, or later by suspending the run."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Container
from dataclasses import replace

import anyio

from lite_agent.core.decisions import Approve, Decision, Deny, Pending, as_decision
from lite_agent.core.errors import ConfigError, DecisionError, ToolError
from lite_agent.core.events import Event, request_event, resolution_event
from lite_agent.core.log.agent_state import CallRecord
from lite_agent.core.log.entries import Asked, Decided
from lite_agent.core.log.state import Tree
from lite_agent.core.log.writer import RunLog
from lite_agent.core.messages import ToolResult
from lite_agent.core.run.active_call import ActiveCall, fingerprint
from lite_agent.foundation.frozen import frozen
from lite_agent.foundation.tasks import resolved

Handler = Callable[[Pending], Awaitable[object]]

EXPIRED = Deny(reason="The request expired before it was decided.")
NO_SUCH_TOOL = "the agent lacks that tool. Resume with one that has it in tools= or from get_tools"


@frozen
class Questions:
    """Asks about one call. `asking` is held while a handler has a person's attention."""

    call: ActiveCall
    log: RunLog
    publish: Callable[[Event], None]
    asking: anyio.Lock

    async def ask(self, question: Asked, handler: Handler | None) -> Decision | Pending:
        """Return the decision that the log has, or get one, or log that the call waits for one."""
        tree, unlogged = self.log.tree, [question]
        if earlier := self.call.record.asks.get(question.key):
            if decided := tree.decisions.get(earlier.pending.id):
                return decided
            if earlier.pending.id in tree.waiting:
                question, unlogged = replace(question, pending=earlier.pending), []
        pending, decision = question.pending, None

        if handler is not None:
            async with self.asking:
                self.publish(request_event(pending))
                decision = await _consult(handler, pending)
        obstacle = why_no_wait(self.call, self.log)
        if decision is None and obstacle is None:
            require_findable_tools(self.call)
            await self.log.append(*unlogged)
        if handler is None:
            self.publish(request_event(pending))
        if decision is None:
            if obstacle is None:
                return pending
            decision = Deny(reason=f"No handler decided it, and {obstacle}.")
        await self.log.append(*unlogged, Decided(pending.id, decision))
        self.publish(resolution_event(pending, decision))
        return decision


async def _consult(handler: Handler, pending: Pending) -> Decision | None:
    left = None if pending.expires_at is None else pending.expires_at - time.time()
    with anyio.move_on_after(left):
        value: object = await resolved(handler(pending))
        try:
            return None if value is None else as_decision(value, pending)
        except DecisionError as error:
            return Deny(reason=f"The handler gave no decision: {error}")
    return EXPIRED


def why_no_wait(call: ActiveCall, log: RunLog) -> str | None:
    """What keeps a call from suspending its run, if anything."""
    if not log.is_stored:
        return "without a checkpointer the run cannot wait"
    if isinstance(call.outcome, ToolResult):  # a wait would lose the result
        return "a call cannot wait once its tool has run"
    if any(it.running and not it.tool.traits.resumable for it in (call, *call.ancestors)):
        return "it comes from a tool that is not resumable, so cannot wait"
    return None


def require_findable_tools(call: ActiveCall) -> None:
    """Fail the run if a call is about to wait, and a later run could not find a tool of it."""
    for waiting in (call, *call.ancestors):
        if waiting.is_request_only:
            error = ConfigError(
                f"The call to {waiting.tool.name!r} cannot wait for a decision: a layer put that "
                "tool in the request, so no later run could find it. Offer it from `get_tools`."
            )
            waiting.control.fail(error)
            raise error


def still_waits(name: str, why: str) -> DecisionError:
    """The error for an approval that cannot work."""
    return DecisionError(f"The call to {name!r} still waits, because {why}; or deny the call.")


async def take_back_unused_approvals(
    log: RunLog, record: CallRecord, brought: Container[str], *, tool_is_missing: bool
) -> bool:
    """If a call fails before it gets to approvals that this run has `brought`, ask for them again.

    Only now does it show that a subagent lacks a tool, say.
    """
    unused = [
        (agent.key, ask)
        for agent, member in log.tree.family(log.state, record)
        if member.result is None
        and not member.started
        and (tool_is_missing or member is not record)
        for ask in member.asks.values()
        if ask.pending.id in brought and isinstance(log.tree.decisions.get(ask.pending.id), Approve)
    ]
    for key, ask in unused:
        log.writer.stage(log.run_id, key, [ask])
    await log.flush()
    return bool(unused)


def logged_denial(tree: Tree, record: CallRecord) -> ToolError | None:
    """What the model is told of a call, if a person has refused it."""
    decisions = (tree.decisions.get(ask.pending.id) for ask in record.asks.values() if ask.gate)
    return next((denial(record.call.name, it) for it in decisions if isinstance(it, Deny)), None)


def denial(name: str, deny: Deny, *, ran: bool = False) -> ToolError:
    """What the model is told of a refused call."""
    by = f" by {deny.by}" if deny.by else ""
    fate = f"ran, but its result was denied{by}" if ran else f"was denied{by}, and did not run"
    return ToolError(f"The call to {name!r} {fate}. {deny.reason}".strip())


def enforce_decisions(tree: Tree, active: ActiveCall, seen: str) -> Pending | None:
    """Hold a call to what a person said of it, even if no gate asks any more.

    `seen` is the fingerprint of what is about to run. A call that was refused raises `ToolError`.
    """
    for asked in active.record.asks.values():
        if not asked.gate or asked.pending.kind != "approval":
            continue
        call = asked.pending.call
        match tree.decisions.get(asked.pending.id):
            case None if asked.pending.id in tree.waiting and not active.seals:
                return asked.pending
            case Deny() as deny:
                raise denial(call.name, deny)
            case Approve(arguments=dict(edited)) as approval if approval not in active.approvals:
                if seen == fingerprint(call.name, call.arguments) and edited != call.arguments:
                    raise ToolError(f"The call did not run: it was approved only with {edited}.")
    return None
