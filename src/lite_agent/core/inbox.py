"""Messages that wait for their moment: steers until the next model call, follow-ups until rest."""

from __future__ import annotations

from dataclasses import replace

from lite_agent.core.context import Context, spoken
from lite_agent.core.entries import Delivered
from lite_agent.core.events import Diagnostic, Steer
from lite_agent.core.hooks import resolved
from lite_agent.core.messages import UserMessage
from lite_agent.core.runtime import Runtime


async def screened(rt: Runtime, message: UserMessage) -> UserMessage:
    """A caller's message, as the `on_prompt` hooks want it logged."""
    for hook in rt.config.hooks.on_prompt:
        changed = await resolved(hook(Context(rt), message))
        message = message if changed is None else spoken(changed)
    return message


async def collect(rt: Runtime) -> None:
    """Move what the caller and the layers have said into the log. Nothing is left on return."""
    arrivals = rt.control.arrivals
    while arrivals or rt.log.staged:
        if arrivals:
            try:
                rt.log.stage(replace(arrivals[0], message=await screened(rt, arrivals[0].message)))
            except Exception as error:  # its sender has moved on, so there is nobody to raise to
                rt.emit(Diagnostic("steer_refused", f"{type(error).__name__}: {error}"))
            del arrivals[0]
        else:
            await rt.log.append()


async def deliver(rt: Runtime) -> None:
    """Add the steers to the conversation; or, if the model has answered, the next follow-up."""
    await collect(rt)
    inbox = rt.state.inbox
    if not inbox:
        return
    due = [number for number, queued in inbox.items() if not queued.follow_up]
    if not due and (rt.state.ending or not rt.state.messages):
        due = [next(iter(inbox))]
    messages = [inbox[number].message for number in due]
    await rt.log.append(*map(Delivered, due))
    for message in messages:
        rt.emit(Steer(message))
