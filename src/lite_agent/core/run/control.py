"""The ways to stop a run, and to reach it from another task or thread."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio
from anyio.lowlevel import current_token

from lite_agent.core.errors import LiteAgentError
from lite_agent.core.log.entries import Queued
from lite_agent.core.run.bus import Bus
from lite_agent.core.run.shield import Shield
from lite_agent.foundation.tasks import mention, running_loop

T = TypeVar("T")


class RunControl:
    """What both a run's handle and its task hold, from before the session is open."""

    def __init__(self, *, readable: bool = False) -> None:
        self.bus = Bus(readable=readable)
        self.shield = Shield()
        self.started = anyio.Event()  # the caller's request is in the log, or has been refused
        self.start_waiters = 0
        self.aborted = False
        self.failure: BaseException | None = None
        # The caller's steers, until `on_prompt` has seen them. None once no more are taken.
        self.steers: list[Queued] | None = []
        self.after_last_event: Callable[[], Awaitable[None]] | None = None
        self._token = current_token()
        self.loop = self._token.native_token
        self._scope: anyio.CancelScope | None = None

    def abortable(self) -> anyio.CancelScope:
        """A scope for what an abort may cancel. It takes the place of the one before."""
        self._scope = anyio.CancelScope()
        if self.aborted:
            self._scope.cancel()
        return self._scope

    def abort(self) -> None:
        """Cancel the work. The clean-up is shielded, for a time."""
        self.aborted = True
        if self._scope:
            self._scope.cancel()
        self.shield.set_deadline()

    def fail(self, error: BaseException) -> None:
        """Have the run raise this, once the calls that are running have finished."""
        if self.failure is None:
            self.failure = error
        elif isinstance(self.failure, Exception) and not isinstance(error, Exception):
            mention(error, self.failure)  # an order to exit comes first
            self.failure = error
        else:
            mention(self.failure, error)

    def why_not_started(self) -> BaseException:
        """The error of a run that was cancelled before its request was in the log."""
        return self.failure or LiteAgentError("The run was aborted before it began.")

    def on_loop(self, function: Callable[..., T], *arguments: object) -> T:
        """Call a function on the run's event loop, from whichever thread this is."""
        if running_loop() is self.loop:
            return function(*arguments)
        return anyio.from_thread.run_sync(function, *arguments, token=self._token)
