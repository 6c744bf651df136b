"""One run's working parts, which the kernel's modules share."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, TypeVar

import anyio
from anyio.lowlevel import current_token

from lite_agent.core.bus import Bus
from lite_agent.core.config import Config, Order
from lite_agent.core.entries import Queued, Spent
from lite_agent.core.grace import Grace
from lite_agent.core.log import Log
from lite_agent.core.model import NO_USAGE, StopReason, Usage
from lite_agent.core.replica import Replica
from lite_agent.core.slots import Slots
from lite_agent.core.turn import Turn

T = TypeVar("T")


class Control:
    """What both a run's handle and its task hold, from before the session is open."""

    def __init__(self, *, readable: bool) -> None:
        self.bus = Bus(readable=readable)
        self.grace = Grace()
        self.begun = anyio.Event()
        self.starters = 0  # callers who wait for `begun`
        self.aborted = False
        self.lease_lost = False
        self.epilogue: Callable[[], Awaitable[None]] | None = None  # follows the last event
        self.scope = anyio.CancelScope()
        self.failure: BaseException | None = None
        # The caller's messages, until `on_prompt` has seen them. None once no more are taken.
        self.arrivals: list[Queued] | None = []
        self._token = current_token()

    def abort(self) -> None:
        """Cancel the work. What winds the run up is shielded."""
        self.aborted = True
        self.scope.cancel()
        self.grace.hurry()

    def fail(self, error: BaseException) -> None:
        """Have the run raise this, once the calls that are running have finished."""
        self.failure = self.failure or error

    def on_loop(self, function: Callable[..., T], *arguments: object) -> T:
        """Call a function on the run's loop, from whichever thread this is."""
        if _running_loop() is self._token.native_token:
            return function(*arguments)
        return anyio.from_thread.run_sync(function, *arguments, token=self._token)


def _running_loop() -> object:
    """asyncio is asked first, since anyio may find no loop in a callback that is in no task."""
    if (asyncio := sys.modules.get("asyncio")) and (loop := asyncio._get_running_loop()):
        return loop
    try:
        return current_token().native_token
    except RuntimeError:
        return None


class Runtime:
    """One run, on an open session. All that outlives the run is in `state`."""

    def __init__(self, config: Config, order: Order, control: Control, replica: Replica) -> None:
        self.config = config
        self.order = order
        self.control = control
        self.log = Log(replica, config.checkpointer, control.grace, control.abort)
        self.state = replica.state
        self.emit = control.bus.publish
        self.slots = Slots(config.max_parallel_calls)
        self.scratch: dict[Any, Any] = {"handler_lock": anyio.Lock(fast_acquire=True)}
        self.usage: dict[str, Usage] = {}
        self.stopping: StopReason | None = None
        self.system: str | None = None
        self.output_failures = 0
        self.adjustments: set[str] = set()  # those that have been announced
        self.rehearsing = False
        self.has_executed = False

        # The turn at hand.
        self.turn = 0
        self.asking = Turn(self.emit)
        self.offered = config.toolbox

    def spend(self, model: str, usage: Usage) -> None:
        """Count usage for the run and for the session."""
        self.log.stage(Spent(model, usage))
        self.usage[model] = self.usage.get(model, NO_USAGE) + usage

    def reply_id(self) -> str:
        """An id for this turn's reply that no other reply anywhere has."""
        return f"{self.log.writer}.{self.turn}"


def unstored(config: Config, order: Order, replica: Replica) -> Runtime:
    """A runtime for hooks to work in, which stores and emits nothing."""
    return Runtime(replace(config, checkpointer=None), order, Control(readable=False), replica)
