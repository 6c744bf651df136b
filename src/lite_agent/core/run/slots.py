"""How many tools run at once.

A slot is held only while a tool's own code runs: not in the layers, and not while it waits for
nested calls or subagents. A subagent's call takes a slot of its own run, and then one of each
ancestor's that waits for it. So no holder ever waits for another in a circle.
"""

from __future__ import annotations

from lite_agent.core.run.active_call import ActiveCall
from lite_agent.foundation.semaphore import Semaphore


class Slots:
    """A run's slots. A sequential tool takes them all."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._slots = Semaphore(capacity)
        self._held: dict[ActiveCall, int] = {}
        self._line = Semaphore(capacity)
        self._in_line: set[str] = set()

    async def line_up(self, call_id: str) -> None:
        """Wait until a call of the model's may set out, so that calls start in their order."""
        await self._line.acquire()
        self._in_line.add(call_id)

    def leave_line(self, call_id: str) -> None:
        """Let the next call set out."""
        if call_id in self._in_line:
            self._in_line.remove(call_id)
            self._line.release()

    async def acquire(self, call: ActiveCall) -> None:
        """Wait until a call's tool may run."""
        weight = self._capacity if call.tool.traits.sequential else 1
        await self._slots.acquire(weight)
        self.release(call)
        self._held[call] = weight

    def release(self, call: ActiveCall) -> None:
        """Give back what a call holds, if anything."""
        self._slots.release(self._held.pop(call, 0))
