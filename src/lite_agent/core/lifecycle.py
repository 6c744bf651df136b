"""A run from end to end: hold the session, admit the order, work, wind up, let go."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import anyio
from anyio.lowlevel import checkpoint

from lite_agent.core import closing, inbox
from lite_agent.core.admission import admit, answered_before
from lite_agent.core.config import Config, Order
from lite_agent.core.context import Context
from lite_agent.core.entries import RunEnded, RunStarted
from lite_agent.core.errors import LiteAgentError, SessionBusyError, SessionNotFoundError
from lite_agent.core.events import Event
from lite_agent.core.holding import hold
from lite_agent.core.hooks import onion, resolved
from lite_agent.core.loop import run_turns
from lite_agent.core.model import StopReason
from lite_agent.core.output import check_output
from lite_agent.core.replica import Replica, Replicas
from lite_agent.core.results import RunResult, result_of
from lite_agent.core.runtime import Control, Runtime
from lite_agent.core.tasks import is_cancellation


async def conduct(
    config: Config, order: Order, control: Control, replicas: Replicas
) -> RunResult[Any]:
    """Carry out an order. `control.scope` is always the part that an abort may cut."""

    def lose(error: Exception) -> None:
        control.lease_lost = True
        control.fail(error)
        control.abort()

    store, session_id = config.checkpointer, order.session_id
    with control.scope:
        async with hold(store, session_id, lose) as exclusive:
            control.scope = anyio.CancelScope()
            unstored = nullcontext(Replica(session_id))
            with unstored if store is None else replicas.borrow(session_id) as held:
                with _abortable(control):
                    if store is not None:
                        await held.refresh(store)
                if not control.aborted:
                    rt = Runtime(config, order, control, held)
                    return await _run(rt, held, exclusive=exclusive)
    raise control.failure or LiteAgentError("The run was aborted before it began.")


def _abortable(control: Control) -> anyio.CancelScope:
    control.scope = anyio.CancelScope()
    if control.aborted:
        control.scope.cancel()
    return control.scope


async def _run(rt: Runtime, replica: Replica, *, exclusive: bool) -> RunResult[Any]:
    control = rt.control
    if rt.config.hooks.on_event:
        control.bus.listener = partial(_tell_layers, Context(rt))
    if rt.config.hooks.after_run:
        control.epilogue = partial(_after_run, Context(rt))
    if earlier := answered_before(rt):
        return result_of(rt, earlier.ending or "aborted", earlier)
    if rt.state.running not in (None, *replica.dead_runs) and not (exclusive or rt.order.take_over):
        raise SessionBusyError(
            f"Session {replica.session_id!r} has a run that has not ended, and this checkpointer "
            "cannot tell whether it is alive. If it is dead, pass take_over=True."
        )
    replica.dead_runs = rt.state.running, rt.log.writer
    if rt.order.visitor:
        return await _visit(rt, rt.order.visitor)

    result = None
    try:
        with _abortable(control):
            await admit(rt)
            control.begun.set()
            while control.starters:  # what they do first, such as a steer, comes before any turn
                await checkpoint()
            result = await _work(rt)
        if control.failure or not control.begun.is_set():
            raise control.failure or LiteAgentError("The run was aborted before it began.")
        result = result or await _aborted(rt)
    except BaseException as error:
        if is_cancellation(error):  # the event loop is shutting down
            control.grace.hurry()
        if rt.state.running == rt.log.writer and not control.lease_lost:
            await _close_after(rt, error)
        raise
    await rt.log.close(RunEnded(result.stop_reason))
    return result


async def _visit(rt: Runtime, visitor: Callable[[Context[Any]], object]) -> RunResult[Any]:
    """Hold the session for a function. Open calls and waiting messages stay as they are."""
    control = rt.control
    control.arrivals = None
    if not rt.state.head:
        raise SessionNotFoundError(f"There is no session {rt.order.session_id!r}.")
    await rt.log.append(RunStarted(rt.log.writer))
    control.begun.set()
    reason: StopReason = "aborted"
    try:
        with _abortable(control):
            await resolved(visitor(Context(rt)))
            reason = "suspended" if rt.state.pending else "stop"
        if control.failure:
            raise control.failure
    except BaseException:
        if not control.lease_lost:
            with suppress(Exception):
                await rt.log.close(RunEnded("error"))
        raise
    await rt.log.close(RunEnded(reason))
    return result_of(rt, reason)


async def _work(rt: Runtime) -> RunResult[Any]:
    ctx, hooks = Context(rt), rt.config.hooks
    for hook in hooks.before_agent:
        await resolved(hook(ctx))
    check_output(rt)
    while True:
        reason: StopReason = await onion(hooks.wrap_run, lambda _: ctx, partial(run_turns, rt))()
        if reason != "suspended":  # a layer may have cut the loop short
            await closing.keep_partial_reply(rt)
            await closing.close_calls(rt, closing.STOPPED)
        for hook in hooks.after_agent:
            await resolved(hook(ctx, result_of(rt, reason)))
        await inbox.collect(rt)
        if reason != "stop" or rt.stopping or not rt.state.inbox or not rt.state.ending:
            rt.control.arrivals = None
            return result_of(rt, reason)


async def _aborted(rt: Runtime) -> RunResult[Any]:
    await closing.keep_partial_reply(rt)
    await _last_messages(rt)
    await closing.close_calls(rt, closing.CANCELLED)
    with suppress(TimeoutError), rt.control.grace.shield():
        for hook in rt.config.hooks.after_agent:
            await resolved(hook(Context(rt), result_of(rt, "aborted")))
    return result_of(rt, "aborted")


async def _last_messages(rt: Runtime) -> None:
    try:
        with suppress(TimeoutError), rt.control.grace.shield():
            await inbox.collect(rt)
    finally:
        rt.control.arrivals = None


async def _close_after(rt: Runtime, error: BaseException) -> None:
    """Leave the log as tidy as it can be left. The caller is to see `error`, not these."""
    with suppress(Exception):
        if is_cancellation(error):
            await closing.keep_partial_reply(rt)
        await _last_messages(rt)
        if rt.turn or rt.has_executed:  # else they are an earlier run's, and can still be made
            await closing.close_calls(rt, closing.CANCELLED)
    with suppress(Exception):
        await rt.log.close(RunEnded("error"))


def _tell_layers(ctx: Context[Any], event: Event) -> None:
    for hook in ctx._rt.config.hooks.on_event:
        try:
            hook(ctx, event)
        except Exception:  # events only observe
            _log_failure(hook)


async def _after_run(ctx: Context[Any]) -> None:
    for hook in ctx._rt.config.hooks.after_run:
        try:
            with ctx._rt.control.grace.shield():
                await resolved(hook(ctx))
        except Exception:  # the outcome has been told
            _log_failure(hook)


def _log_failure(hook: object) -> None:
    import logging

    logging.getLogger("lite_agent").exception("%r failed", hook)
