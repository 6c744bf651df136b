"""What a run does between its start and its end: take turns, or call a visitor."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from lite_agent.core.context import Context
from lite_agent.core.errors import SessionNotFoundError
from lite_agent.core.events import Diagnostic, HandoffEvent
from lite_agent.core.hook_types import NextRun
from lite_agent.core.lifecycle.start import log_start, start
from lite_agent.core.lifecycle.views import result_of
from lite_agent.core.log import reader
from lite_agent.core.loop import Loop
from lite_agent.core.middleware import Hooks, onion
from lite_agent.core.model import StopReason
from lite_agent.core.results import RunResult
from lite_agent.core.run.active_run import ActiveRun
from lite_agent.core.tools import interrupted
from lite_agent.foundation.tasks import resolved


class Work(Protocol):
    """The steps that `execute_run` takes, in this order."""

    async def earlier_result(self) -> RunResult[Any] | None:
        """The answer that the request has had already, if any. Then no other step is taken."""

    async def start(self) -> None:
        """Log the run's start, or raise."""

    async def proceed(self) -> StopReason:
        """Do the work. An abort cancels this."""

    async def after_abort(self) -> None:
        """Leave the log tidy after an abort."""

    async def after_error(self, *, cancelled: bool) -> None:
        """Leave the log tidy after an error. What this raises is ignored."""


class Turns:
    """An ordinary run: the loop, inside the layers."""

    def __init__(self, run: ActiveRun) -> None:
        self._run = run
        self._loop = Loop(run)

    async def earlier_result(self) -> RunResult[Any] | None:
        """If the request was taken before and the session has moved on, what it led to."""
        request, log = self._run.request, self._run.log
        state, decided_at = log.state, log.tree.decided_at
        taken_at = None
        if request.request_id in state.requests:
            taken_at, digest = state.requests[request.request_id]
            request.require_same_prompt(digest)
        if (
            not request.prompt
            and request.decisions
            and request.decisions.keys() <= decided_at.keys()
        ):
            taken_at = max(decided_at[id] for id in request.decisions)
        later = len(state.prompts) if taken_at is None else bisect_right(state.prompts, taken_at)
        if later == len(state.prompts) or log.writer.stored is None:
            return None
        tree = (await reader.load(log.writer.stored, state.prompts[later] - 1)).state.tree
        return result_of(self._run, tree.agents[state.key].ending or "aborted", tree)

    async def start(self) -> None:
        """Log the caller's request."""
        await start(self._run, self._loop)

    async def proceed(self) -> StopReason:
        """Take turns, and more if a layer sends the answer back."""
        run, state = self._run, self._run.log.state
        ctx: Context = Context(run)
        await self._begin_layers(ctx, run.hooks)
        while True:
            reason = await self._wrapped_loop(ctx)()
            if reason != "suspended":  # a layer may have cut the loop short
                await self._loop.keep_partial_reply()
                await interrupted.close_calls(run.log, run.emit, interrupted.STOPPED)
            for hook in run.hooks.after_agent:
                await resolved(hook(ctx, result_of(run, reason)))
            await self._loop.inbox.collect()
            if reason != "stop" or run.stopping or not state.inbox or not state.ending:
                run.control.steers = None
                return reason

    async def _begin_layers(self, ctx: Context, hooks: Hooks) -> None:
        run = self._run
        if run.speaker not in (None, run.config.name):
            gone = f"The conversation was with {run.speaker!r}, which is no longer a handoff."
            run.emit(Diagnostic("handoff_gone", f"{gone} The entry agent has it again."))
        for hook in hooks.before_agent:
            await resolved(hook(ctx))

    def _wrapped_loop(self, ctx: Context) -> NextRun:
        run = below = self._run
        step = onion(run.entry.hooks.wrap_run, lambda _: ctx, partial(self._take_turns, ctx))
        while run.parent and below.parent:
            context = partial(_ancestors_context, below.parent.run, run.parent.agent_id)
            step = onion(below.parent.hooks.wrap_subagent, context, step)
            below = below.parent.run
        return step

    async def _take_turns(self, ctx: Context) -> StopReason:
        """Run the loop of each agent that gets the conversation, inside that agent's layers."""
        run, state = self._run, self._run.log.state
        while True:
            own = run.config.hooks.wrap_run[len(run.entry.hooks.wrap_run) :]
            reason = await onion(own, lambda _: ctx, self._loop.run_turns)()
            has_answered = state.ending and not state.inbox
            if reason != "stop" or run.stopping or has_answered or state.speaker == run.speaker:
                return reason
            begun = len(run.layers)
            run.follow_handoff()
            self._loop = Loop(run)
            run.emit(HandoffEvent(state.speaker or ""))
            await self._begin_layers(ctx, Hooks.of(run.layers[begun:]))

    async def after_abort(self) -> None:
        """Keep what was said and done, and tell the layers."""
        run = self._run
        await self._loop.keep_partial_reply()
        await self._keep_last_steers()
        await interrupted.close_calls(run.log, run.emit, interrupted.CANCELLED)
        with suppress(TimeoutError), run.control.shield.block():
            for hook in run.hooks.after_agent:
                await resolved(hook(Context(run), result_of(run, "aborted")))

    async def after_error(self, *, cancelled: bool) -> None:
        """Keep what was said and done."""
        if cancelled:
            await self._loop.keep_partial_reply()
        await self._keep_last_steers()
        if self._loop.has_begun:  # else the open calls are an earlier run's, and can still be made
            await interrupted.close_calls(self._run.log, self._run.emit, interrupted.CANCELLED)

    async def _keep_last_steers(self) -> None:
        control = self._run.control
        try:
            with suppress(TimeoutError), control.shield.block():
                await self._loop.inbox.collect()
        finally:
            control.steers = None


def _ancestors_context(run: ActiveRun, agent_id: str, position: int) -> Context:
    return Context(run, agent_id)


class Visit:
    """A run that calls a function and takes no turn. Open calls and steers stay as they are."""

    def __init__(self, visitor: Callable[[Context[Any]], object], run: ActiveRun) -> None:
        self._visitor = visitor
        self._run = run
        run.control.steers = None

    async def earlier_result(self) -> None:
        """A visit is never a repeat."""

    async def start(self) -> None:
        """Log the start, if the session exists."""
        if not self._run.log.session_state.head:
            raise SessionNotFoundError(f"There is no session {self._run.request.session_id!r}.")
        await log_start(self._run)

    async def proceed(self) -> StopReason:
        """Call the function."""
        log = self._run.log
        await resolved(self._visitor(Context(self._run)))
        await log.flush()
        return "suspended" if log.tree.pending(log.state) else "stop"

    async def after_abort(self) -> None:
        """Nothing was left half done."""

    async def after_error(self, *, cancelled: bool) -> None:
        """Nothing was left half done."""
