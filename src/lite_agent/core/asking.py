"""Putting a question to a person: now through a handler, or later by suspending the run."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import anyio

from lite_agent.core.decisions import Approve, Decision, Deny, Pending, as_decision
from lite_agent.core.entries import Asked, Decided
from lite_agent.core.errors import DecisionError, ToolError
from lite_agent.core.events import (
    ApprovalRequest,
    ApprovalResolved,
    Event,
    InputRequest,
    InputResolved,
)
from lite_agent.core.frame import Frame, fingerprint
from lite_agent.core.hooks import resolved
from lite_agent.core.state import State

if TYPE_CHECKING:
    from lite_agent.core.tool_context import ToolContext

Handler = Callable[["ToolContext[Any]", Pending], Awaitable[object]]

EXPIRED = Deny(reason="The request expired before it was decided.")


async def ask(
    ctx: ToolContext[Any],
    key: str,
    pending: Pending,
    handler: Handler | None,
    *,
    quiet: bool = False,
) -> Decision | Pending:
    """Return the decision that the log has, or get one, or log that the call waits for one."""
    rt, frame = ctx._rt, ctx._frame
    earlier = frame.record.asks.get(key)
    if earlier is not None:
        pending = earlier.pending
        if decided := rt.state.decisions.get(pending.id):
            return decided
    is_gate = ctx._layer is not None and frame.outcome is None
    asked = [] if earlier else [Asked(frame.record.call.id, key, pending, is_gate)]
    request = ApprovalRequest(pending) if pending.kind == "approval" else InputRequest(pending)

    decision = None
    if handler is not None:
        async with rt.scratch["handler_lock"]:
            ctx.publish(request)
            decision = await _consult(handler, ctx, pending)
    if decision is None and ctx.can_suspend:
        await rt.log.append(*asked)
    if handler is None and not quiet:
        ctx.publish(request)
    if decision is None:
        if ctx.can_suspend:
            return pending
        decision = Deny(reason=_why_no_wait(ctx))
    await rt.log.append(*asked, Decided(pending.id, decision))
    ctx.publish(resolution(pending, decision))
    return decision


async def _consult(handler: Handler, ctx: ToolContext[Any], pending: Pending) -> Decision | None:
    left = None if pending.expires_at is None else pending.expires_at - time.time()
    with anyio.move_on_after(left):
        value: object = await resolved(handler(ctx, pending))
        try:
            return None if value is None else as_decision(value, pending)
        except DecisionError as error:
            return Deny(reason=f"The handler gave no decision: {error}")
    return EXPIRED


def _why_no_wait(ctx: ToolContext[Any]) -> str:
    if ctx._rt.config.checkpointer is None:
        return "No handler decided it, and without a checkpointer the run cannot wait."
    if ctx._frame.outcome is not None:
        return "No handler decided it, and a call cannot wait once its tool has run."
    return "No handler decided it, and it comes from a tool that is not resumable, so cannot wait."


def resolution(pending: Pending, decision: Decision) -> Event:
    """The event for a decision."""
    kind = ApprovalResolved if pending.kind == "approval" else InputResolved
    return kind(pending, decision)


def denial(name: str, deny: Deny, *, ran: bool = False) -> ToolError:
    """What the model is told of a refused call."""
    by = f" by {deny.by}" if deny.by else ""
    fate = f"ran, but its result was denied{by}" if ran else f"was denied{by}, and did not run"
    return ToolError(f"The call to {name!r} {fate}. {deny.reason}".strip())


def held_back(state: State, frame: Frame, seen: str) -> Pending | None:
    """Hold a call to what a person said of it, even if no gate asks any more.

    `seen` is the fingerprint of what is about to run. A call that was refused raises `ToolError`.
    """
    for asked in frame.record.asks.values():
        if not asked.gate or asked.pending.kind != "approval":
            continue
        call = asked.pending.call
        match state.decisions.get(asked.pending.id):
            case None if not frame.seals:
                return asked.pending
            case Deny() as deny:
                raise denial(call.name, deny)
            case Approve(arguments=dict(edited)) if seen == fingerprint(call.name, call.arguments):
                if any(call.arguments.get(name) != value for name, value in edited.items()):
                    raise ToolError(f"The call did not run: it was approved only with {edited}.")
    return None
