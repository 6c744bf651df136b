"""Messages that wait for their moment: steers until the next model call, follow-ups until rest."""

from __future__ import annotations

from dataclasses import replace

from lite_agent.core.context import Context
from lite_agent.core.events import Diagnostic, Steer
from lite_agent.core.log.entries import Delivered
from lite_agent.core.messages import UserMessage, as_user_message
from lite_agent.core.run.active_run import ActiveRun
from lite_agent.foundation.tasks import resolved


class Inbox:
    """Takes a run's messages from their senders to the log, and from there to the conversation."""

    def __init__(self, run: ActiveRun) -> None:
        self._ctx: Context = Context(run)
        self._run = run
        self._control = run.control
        self._log = run.log

    async def apply_prompt_hooks(self, message: UserMessage) -> UserMessage:
        """A caller's message, as the `on_prompt` hooks want it logged."""
        for hook in self._run.hooks.on_prompt:
            changed = await resolved(hook(self._ctx, message))
            message = message if changed is None else as_user_message(changed)
        return message

    async def collect(self) -> None:
        """Move what the caller and the layers have said into the log. Nothing is left on return."""
        steers, log = self._control.steers, self._log
        while steers or (log.writer.staged and log.staged):
            if not steers:
                await log.flush()
                continue
            try:
                was_stopping = self._run.stopping
                message = await self.apply_prompt_hooks(steers[0].message)
                if self._run.stopping == was_stopping:  # or else a hook has refused it
                    log.stage(replace(steers[0], message=message))
            except Exception as error:  # its sender has moved on, so there is nobody to raise to
                self._ctx.publish(Diagnostic("steer_refused", f"{type(error).__name__}: {error}"))
            del steers[0]

    async def deliver(self) -> None:
        """Add the steers to the conversation; or, if the model has answered, the next follow-up."""
        await self.collect()
        state = self._log.state
        if not state.inbox:
            return
        due = [number for number, queued in state.inbox.items() if not queued.follow_up]
        if not due and (state.ending or not state.messages):
            due = [next(iter(state.inbox))]
        messages = [state.inbox[number].message for number in due]
        await self._log.append(*map(Delivered, due))
        for message in messages:
            self._ctx.publish(Steer(message))
