"""One attempt at an order, as the agent meets it: through a layer and through its checkpointer.

An abort closes a run's open calls for good. A run that is only to move to another worker is cut
off from its log first, which leaves the log as a crash would, and the kernel recovers from that.
"""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from temporalio import activity

from lite_agent.core import (
    Checkpointer,
    ConflictError,
    Context,
    NextRun,
    Run,
    RunResult,
    StopReason,
    ToolCall,
)
from lite_agent.integrations.temporal import outcome
from lite_agent.integrations.temporal.payloads import Step

WOKEN = "temporal.woken"


@dataclass
class Attempt:
    """`id` is the same for all the attempts at one order."""

    id: str
    step: Step
    run: Run[Any] | None = None
    calls_open: bool = False
    noted: bool = False
    aborted: bool = False
    cut_off: bool = False

    @property
    def waking(self) -> dict[str, object]:
        """The entry which says that this order found something to wake the session for."""
        return {"v": 1, "id": self.id}

    def abort(self) -> None:
        """End the run, and log that."""
        self.aborted = True
        if self.run is not None:
            self.run.abort()

    def hand_over(self) -> None:
        """End the run, and log nothing more."""
        self.cut_off = True
        self.abort()


current: ContextVar[Attempt] = ContextVar("attempt")


def _attempt_at(session_id: str) -> Attempt | None:
    """Not just any: an agent in the background inherits its parent's layers and context."""
    attempt = current.get(None)
    return attempt if attempt and attempt.step.session_id == session_id else None


class AttemptLayer:
    """The outermost layer on a worker."""

    outlasts_handoff = True

    async def wrap_run(self, ctx: Context[Any], call_next: NextRun) -> StopReason:
        """Take no turn if the order is only to log an abort."""
        if attempt := _attempt_at(ctx.session_id):
            if attempt.step.order.kind == "close":
                return "aborted"
            if attempt.step.order.kind == "wake":  # a retry may find the reason for it used up
                ctx.append(WOKEN, attempt.waking)
        return await call_next()

    async def before_model(self, ctx: Context[Any]) -> None:
        """Between turns every result is logged, so a worker that shuts down lets go here."""
        if attempt := _attempt_at(ctx.session_id):
            attempt.calls_open = False
            if activity.is_worker_shutdown():
                attempt.hand_over()
                await asyncio.Event().wait()

    def before_tool(self, ctx: Context[Any], call: ToolCall) -> None:
        """From here to the next turn, letting go could lose a result."""
        if attempt := _attempt_at(ctx.session_id):
            attempt.calls_open = True

    def after_agent(self, ctx: Context[Any], result: RunResult[Any]) -> None:
        """Log the outcome for the client."""
        if attempt := _attempt_at(ctx.session_id):
            ctx.append(outcome.KIND, outcome.note_of(attempt.id, result))
            attempt.noted = True


class Severable:
    """A checkpointer that takes nothing from an attempt that has been cut off."""

    def __init__(self, checkpointer: Checkpointer) -> None:
        self._checkpointer = checkpointer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._checkpointer, name)

    async def append(self, session_id: str, entries: Sequence[bytes], expected_head: int, /) -> int:
        """Append, or raise what a run gets that has been replaced."""
        if (attempt := _attempt_at(session_id)) and attempt.cut_off:
            raise ConflictError(f"Session {session_id!r} goes on with another worker.")
        return await self._checkpointer.append(session_id, entries, expected_head)
